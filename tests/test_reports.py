from projects import passes


def test_the_terminal_report(scripted):
    scripted.pipeline()
    scripted.update()
    scripted.pipeline(stage_ms=20, extra="data.get()")
    lines = scripted.check("-v").outlines
    start = lines.index("test_it.py::test_it")
    assert lines[start + 1].endswith(
        "rounds   wall 30.0 ms (baseline 20.0 ms, regressed: 50% slower)   synced 30.0 ms"
        "   first call 30.0 ms"
    )
    assert lines[start + 2 : start + 21] == [
        "                                                 time  share  count  bytes  baseline",
        "funcs",
        "  pipeline                                    30.0 ms   100%      1          20.0 ms  "
        "regressed: 50% slower",
        "    stage                                     20.0 ms    67%      1          10.0 ms  "
        "regressed: 2.0x slower",
        "      kernel bump                                0 ns     0%      1                -",
        "copies to device",
        "  image                        test_it.py:13     0 ns     0%      1  1 KiB         -",
        "copies to host",
        "  stage.data                   test_it.py:10     0 ns     0%      1  1 KiB         -  new",
        "  pipeline.data                test_it.py:16     0 ns     0%      1  1 KiB         -",
        "  total                                          0 ns     0%      2  2 KiB         -  "
        "regressed: was 1 copy, 1 KiB",
        "counts",
        "  waits                                                           3                   "
        "regressed: was 2",
        "  launches                                                        1",
        "  peak memory                                                        1 KiB",
        "  memory kept by each call                                             0 B",
        "  driver allocations                                              1",
        "  compiles                                                        0",
        "  compiles in the first calls                                     0",
    ]
    assert lines[start + 23].startswith("note: opencl cannot see copies made by C libraries")


def test_without_a_device_copies_are_not_observed_rather_than_zero(scripted):
    scripted.write("def test_it(halprof):\n    halprof(lambda: spend(1))")
    assert "copies to host\n  not observed" in passes(scripted.check("-v"))


def test_names_stay_text(scripted):
    scripted.pipeline(
        extra=r"H.name(data, 'a\x1b[31m\nb')",
        before="global H; H = halprof; halprof.budget(to_host='*', max_count=0)",
    )
    output = scripted.check("-v").stdout.str()
    assert "\x1b" not in output
    assert output.count(r"  a\x1b[31m\nb ") >= 2


def test_the_results_file(scripted):
    scripted.pipeline()
    scripted.update()
    scripted.pipeline(extra="data.get()", before="halprof.budget(func='stage', max_count=1)")
    results = scripted.results()
    (test,) = results["tests"]
    expected = {
        "id": "test_it.py::test_it",
        "label": None,
        "test_passed": True,
        "backends": ["opencl"],
        "wall_s": 0.02,
        "failures": ["copies", "waits"],
    }
    assert results["format"] == 1
    assert {key: test[key] for key in expected} == expected
    assert [budget["outcome"] for budget in test["budgets"]] == ["passed"]
    slots = {(slot["kind"], slot["func"]): slot for slot in test["slots"]}
    assert slots["func", "stage"]["bytes"] is None
    assert slots["func", "stage"]["samples_s"] == [0.01] * test["rounds"]
    expected = {
        "name": "data",
        "count": 1,
        "bytes": 1024,
        "time_verdict": None,  # Too short to be stored.
        "copies_verdict": "unchanged",
        "sites": [{"file": "test_it.py", "line": 16, "count": 1, "bytes": 1024}],
    }
    assert {key: slots["to_host", "pipeline"][key] for key in expected} == expected


def test_test_passed_covers_assertions_and_budgets(scripted):
    for parts in ({"after": "assert False"}, {"before": "halprof.budget(max_time='1ms')"}):
        scripted.pipeline(**parts)
        assert scripted.results()["tests"][0]["test_passed"] is False
