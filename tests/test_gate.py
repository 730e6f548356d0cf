"""A baseline is recorded, the code changes, and the gate decides."""

import shlex

import pyopencl as cl
import pytest

from projects import failure, passes
from pytest_halprof.cli.main import main


@pytest.fixture
def recorded(scripted):
    scripted.pipeline()
    passes(scripted.update())
    return scripted


def verdicts(project, field, *args):
    slots = project.results(*args)["tests"][0]["slots"]
    return {(s["kind"], s["name"], s["func"]): s[field] for s in slots if s[field]}


def test_unchanged_code_passes_strictly(recorded):
    assert "1 test profiled, 0 failed a check, 0 not time-gated" in passes(
        recorded.check("--halprof-strict", "--halprof-fail-on=stale,inconclusive,wall")
    )


@pytest.mark.parametrize("machine", [(), ("--halprof-machine=another",)])
def test_one_more_copy_fails_on_any_machine_and_the_printed_command_accepts_it(recorded, machine):
    recorded.pipeline(extra="data[:1].get()  # stray")
    *cause, remedy = failure(recorded.check(*machine)).splitlines()
    assert cause == [
        "More copying to host than the baseline: 2 copies and 1,028 B, against 1 and 1,024 B, "
        f"in stage ({recorded.line_of('stray')})",
        f"  data in stage: new, 1 copy of 4 B, at {recorded.line_of('stray')}",
        "  Keep the data on the device, or gather it there and copy once.",
        "More waits than the baseline: 3, against 2, from the same code",
    ]
    assert main(shlex.split(remedy.partition(": halprof ")[2])) == 0
    passes(recorded.check("--halprof-strict", *machine))


def test_more_bytes_fail(recorded):
    recorded.pipeline(length=257)
    assert "image in pipeline: 1 copy of 1.00 KiB, against 1 copy of 1 KiB" in failure(
        recorded.check()
    )
    passes(recorded.check("--halprof-fail-on=wall"))


def test_more_copies_fail_even_with_fewer_bytes(recorded):
    recorded.pipeline(length=2, extra="data.get()")
    assert "More copying to host" in failure(recorded.check())


def test_a_count_that_varies_is_shown_and_gated_on_its_maximum(recorded):
    recorded.pipeline(extra="next(N) % 5 or data.get()", before="global N; N = iter(range(999))")
    result = recorded.check("-v")
    assert "More copying to host" in failure(result)
    result.stdout.re_match_lines([r"  stage\.data .* 0 to 1 "])


@pytest.mark.parametrize(
    "edits",
    [
        {"data": "on_device", "image": "pixels"},
        {"def stage": "\n\n\ndef stage"},
        {"stage": "renamed"},
        {"return data.get()": "return fetch(data)\ndef fetch(array):\n    return array.get()"},
        {"    device.fast()": "    launch()\ndef launch():\n    device.fast()"},
    ],
)
def test_refactoring_is_no_regression(recorded, edits):
    path = recorded.root / "test_it.py"
    source = path.read_text()
    for old, new in edits.items():
        assert old in source
        source = source.replace(old, new)
    path.write_text(source)
    passes(recorded.check("--halprof-strict"))


TWO_BUFFERS = """
def pipeline():
    {}, {} = cl_array.empty(queue, 10_000, np.uint8), cl_array.empty(queue, 1000, np.uint8)
    a.get(), b.get()
def test_it(halprof):
    halprof(pipeline)
"""


def test_swapping_the_names_of_two_buffers_is_no_regression(scripted, copy_cost):
    scripted.write(TWO_BUFFERS.format("a", "b"))
    scripted.update()
    scripted.write(TWO_BUFFERS.format("b", "a"))
    passes(scripted.check("--halprof-fail-on=copies,copy-time,stale"))


def test_a_renamed_and_slower_copy_is_caught_by_the_total(scripted, copy_cost):
    path = scripted.pipeline()
    scripted.update()
    copy_cost[0] *= 2
    assert "data to host in pipeline is slower" in failure(scripted.check())
    path.write_text(path.read_text().replace("data", "renamed"))
    text = failure(scripted.check())
    assert "all copies to host are slower than the baseline: 2.05 ms against 1.02 ms" in text
    assert "renamed to host in pipeline: 2.05 ms" in text


def test_a_copy_change_accepted_on_one_machine_holds_on_another(scripted, copy_cost):
    scripted.pipeline()
    scripted.update("--halprof-machine=ci")
    scripted.pipeline(extra="data.get()")
    scripted.update("--halprof-machine=laptop")
    passes(scripted.check("--halprof-machine=ci", "--halprof-strict"))


def test_a_copy_that_really_takes_much_longer(project):
    """The same bytes, in one piece or into every other byte."""
    source = """
        SIZE = 2**22
        def test_it(halprof):
            buffer, out = device.buffer(SIZE), np.zeros(2 * SIZE, np.uint8)
            halprof(lambda: cl.enqueue_copy(
                queue, out, buffer, buffer_origin=(0, 0), host_origin=(0, 0), region={region},
                buffer_pitches={region}[:1], host_pitches=({pitch},)))
    """
    project.write(source.format(region=(2**22, 1), pitch=2**22))
    passes(project.update())
    project.write(source.format(region=(1, 2**22), pitch=2))
    assert "buffer to host in <lambda> is slower" in failure(project.check())
    assert main(["update"]) == 0
    passes(project.check("--halprof-tolerance=400%"))


def test_a_slower_func_is_blamed_innermost_first(recorded):
    recorded.pipeline(stage_ms=20)
    assert failure(recorded.check()).splitlines()[:2] == [
        "func stage is slower than the baseline: 20.0 ms against 10.0 ms (+100%), "
        f"at {recorded.line_of('def stage')}",
        "wall time is slower than the baseline: 30.0 ms against 20.0 ms (+50%)",
    ]
    assert "func stage" not in failure(recorded.check("--halprof-fail-on=wall"))
    assert "wall time" not in failure(recorded.check("--halprof-fail-on=func-time"))
    assert "time checks are switched off" in passes(recorded.check("--halprof-fail-on=copies"))


def test_tolerance_from_the_ini_the_flag_and_the_marker(recorded):
    recorded.pipeline(stage_ms=11.5)
    passes(recorded.check())
    recorded.pytester.makeini("[pytest]\nhalprof_tolerance = 5%")
    failure(recorded.check())
    passes(recorded.check("--halprof-tolerance=20%"))
    recorded.pipeline(stage_ms=11.5, marker="@pytest.mark.halprof(tolerance='5%')")
    failure(recorded.check("--halprof-tolerance=20%"))


FLAKY = {
    "stage_ms": "50 if next(N) < 13 else 10",
    "before": "global N; N = iter(range(999))",
    "marker": "@pytest.mark.halprof(rounds=5)",
}


def test_a_slowdown_that_a_second_measurement_does_not_show_is_inconclusive(recorded):
    recorded.pipeline(**FLAKY)
    assert "1 with inconclusive times" in passes(recorded.check())
    assert verdicts(recorded, "time_verdict")["func", "stage", "stage"] == "inconclusive"


@pytest.mark.parametrize("rest_ms", [0, 10])
def test_a_second_call_to_a_helper_is_a_regression_only_if_it_adds_work(scripted, rest_ms):
    source = """
        def smooth(): spend({})
        def pipeline(): {}
        def test_it(halprof): halprof(pipeline)
    """
    scripted.write(source.format(10, "smooth(); spend(10)"))
    scripted.update()
    scripted.write(source.format(10, f"smooth(); smooth(); spend({rest_ms})"))
    if rest_ms:
        assert "(+100%), run 2 times against 1" in failure(scripted.check())
    else:
        passes(scripted.check())


def test_inconclusive_fails_on_request(recorded):
    recorded.pipeline(**FLAKY | {"stage_ms": "50 if next(N) % 2 else 10"})
    assert "func stage is inconclusive" in failure(recorded.check("--halprof-fail-on=inconclusive"))


@pytest.mark.parametrize("parts", [{"stage_ms": 2}, {"length": 2}])
def test_stale_fails_on_request(recorded, parts):
    recorded.pipeline(**parts)
    assert "improved" in passes(recorded.check())
    assert "The baseline is stale" in failure(recorded.check("--halprof-fail-on=stale"))


def test_times_from_another_machine_are_not_compared(recorded):
    recorded.pipeline(stage_ms=100)
    output = passes(recorded.check("--halprof-machine=big iron"))
    assert "1 not time-gated: no times recorded for big iron" in output
    assert set(verdicts(recorded, "time_verdict", "--halprof-machine=x").values()) == {"new"}
    assert "no times from x" in failure(recorded.check("--halprof-machine=x", "--halprof-strict"))


def test_a_missing_baseline_is_said_and_fails_strictly(scripted):
    scripted.pipeline()
    assert "1 not time-gated: no baseline" in passes(scripted.check())
    assert "This test has no baseline" in failure(scripted.check("--halprof-strict"))
    assert scripted.stored() == {}


def test_slots_that_are_gone_keep_their_rows(scripted):
    scripted.pipeline(extra="data.get()")
    scripted.update()
    scripted.pipeline()
    assert verdicts(scripted, "copies_verdict")["to_host", "data", "stage"] == "gone"


def test_a_single_call_gates_only_counts(scripted):
    source = """
        def test_it(halprof):
            data, calls = cl_array.empty(queue, 4, np.uint8), []
            def call():
                calls.append(spend({}))
                [data.get() for _ in range({})]
            halprof.pedantic(call, rounds=1, warmup_rounds=0)
            assert len(calls) == 1
    """
    scripted.write(source.format(1, 1))
    scripted.update()
    assert "machines" not in scripted.entries()[0]
    scripted.write(source.format(100, 1))
    assert "a single call gates only counts" in passes(scripted.check("--halprof-strict"))
    scripted.write(source.format(1, 2))
    assert "More copying" in failure(scripted.check())


def test_copies_only(scripted):
    scripted.pytester.makeini("[pytest]\nhalprof_copies_only = true\nhalprof_strict = true")
    scripted.pipeline()
    scripted.update()
    assert "machines" not in scripted.entries()[0]
    assert "baselines hold counts only" in passes(scripted.check())


ON_CPU = "def test_it(halprof):\n    halprof(lambda: spend(1))"


def test_a_back_end_that_has_vanished_fails_until_that_is_accepted(recorded):
    recorded.write(ON_CPU)
    assert "The baseline used opencl" in failure(recorded.check("--halprof-fail-on=none"))
    assert "accepted that it runs without opencl" in passes(recorded.update())
    assert "warning: It runs without opencl" in passes(recorded.check())
    assert [entry["backends"] for entry in recorded.entries()] == [[], ["opencl"]]


@pytest.mark.parametrize(("machine", "status"), [((), 1), (("--halprof-machine=another",), 0)])
def test_a_fall_back_fails_again_once_that_machine_has_its_device_back(recorded, machine, status):
    recorded.write(ON_CPU)
    recorded.update()
    recorded.pipeline()
    recorded.update(*machine)
    recorded.write(ON_CPU)
    assert recorded.check().ret == status


def test_copies_that_come_with_a_new_back_end_are_a_regression(scripted):
    scripted.write(ON_CPU)
    scripted.update()
    scripted.pipeline()
    assert "1 copy and 1 KiB, against none" in failure(scripted.check())


def test_a_baseline_from_before_the_port_does_not_excuse_a_fall_back(scripted):
    scripted.write(ON_CPU)
    scripted.update()
    scripted.pipeline()
    scripted.update()
    scripted.write(ON_CPU)
    assert "The baseline used opencl" in failure(scripted.check())


@pytest.mark.parametrize("damage", ["missing", "other signature"])
def test_a_back_end_that_cannot_be_hooked_fails_only_its_users(scripted, monkeypatch, damage):
    if damage == "missing":
        monkeypatch.delattr(cl._cl, "_enqueue_read_image")
    else:
        monkeypatch.setattr(cl._cl, "_enqueue_read_image", cl._cl._enqueue_read_buffer)
    scripted.pipeline()
    assert "cannot be hooked" in failure(scripted.update("--halprof-fail-on=none"))
    assert scripted.stored() == {}
    scripted.write(ON_CPU)
    passes(scripted.check())


@pytest.mark.parametrize("body", ["pass", "halprof(np.ones, 3)"])
def test_a_test_that_profiles_nothing_fails_strictly(scripted, body):
    scripted.write(f"def test_it(halprof): {body}")
    passes(scripted.check())
    assert "Nothing was profiled" in failure(scripted.check("--halprof-fail-on=empty"))


def test_a_run_that_profiles_nothing_fails_strictly(project):
    project.pipeline(marker="@pytest.mark.skip")
    result = project.check()
    assert result.ret == 0
    result.stdout.fnmatch_lines(["0 tests profiled*", "  1 more skipped*"])
    result = project.check("--halprof-strict")
    assert result.ret == 1
    assert "Nothing was profiled" in result.stdout.str()
