import json
import re
import shutil
from itertools import permutations

import pytest

from projects import failure, passes


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--halprof-tolerance=20"], "--halprof-tolerance='20' is ambiguous"),
        (["-o", "halprof_tolerance=fast"], "halprof_tolerance must be a percentage"),
        (["--halprof-fail-on=copy"], "unknown check, 'copy'. Did you mean"),
        (["--halprof-fail-on=none,wall"], "Use one or the other"),
        (["--halprof-fail-on="], "is empty"),
        (["--halprof-fail-on=+stael"], "unknown check, 'stael'. Did you mean 'stale'"),
        (["--halprof-fail-on=-none"], "unknown check, 'none'"),
        (["--halprof-fail-on=+wall,-wall"], "switches 'wall' both on and off"),
        (["--halprof-machine= "], "is empty"),
        (["-o", "halprof_strict=perhaps"], "halprof_strict has a wrong value"),
        (["--halprof-dir=test_it.py"], "is not a folder"),
        (["--halprof-json=.halprof/test_it.py.json"], "is a baseline's name"),
        (["--halprof-json=."], "cannot be written"),
        (["--halprof-json=test_it.py/out.json"], "cannot be written"),
        (["--halprof-html=/proc/report.html"], "cannot be written"),
        ([f"--halprof-markdown={'x' * 300}"], "cannot be written"),
        (["--halprof-trace=/dev/null"], "not a regular file"),
        (["--halprof-html=out", "--halprof-trace=./out"], "is already the html report"),
        (["--halprof-gpus=all"], "must list GPUs by number or UUID"),
        (["-o", "halprof_benchmark=perhaps"], "halprof_benchmark has a wrong value"),
    ],
)
def test_a_bad_setting_stops_the_run_before_it_starts(project, args, message):
    project.pipeline()
    result = project.check(*args)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr.str()


def test_ini_keys_are_relative_to_the_root_and_flags_win(scripted, monkeypatch):
    scripted.pytester.makeini("""
        [pytest]
        halprof_dir = perf
        halprof_machine = rig
        halprof_json = out/results.json
        halprof_fail_on = copies, missing
    """)
    monkeypatch.chdir(scripted.pipeline("tests/test_it.py").parent)
    passes(scripted.update())
    (times,) = (scripted.root / "perf/tests/test_it.py.times").iterdir()
    assert '"machine": "rig"' in times.read_text()
    assert (scripted.root / "out/results.json").exists()
    passes(scripted.check())
    assert "--halprof-machine=other" in failure(scripted.check("--halprof-machine=other"))
    passes(scripted.check("--halprof-dir=../perf"))


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="native TOML came with pytest 9")
def test_native_toml(scripted):
    (scripted.root / "tox.ini").unlink()
    scripted.pytester.makepyprojecttoml("""
        [tool.pytest]
        halprof_strict = true
        halprof_tolerance = "5%"
        halprof_modules = ["scipy"]
    """)
    scripted.pipeline()
    assert "no baseline" in failure(scripted.check())


@pytest.mark.parametrize("has_ini", [True, False])
@pytest.mark.parametrize(("folder", "target"), [("tests", "."), ("docs", "../tests"), ("..", None)])
def test_the_baseline_is_found_from_any_folder(scripted, monkeypatch, has_ini, folder, target):
    if not has_ini:
        (scripted.root / "tox.ini").unlink()
    (scripted.root / "docs").mkdir()
    scripted.pipeline("tests/test_it.py")
    passes(scripted.update())
    monkeypatch.chdir(scripted.root / folder)
    target = target or scripted.root / "tests/test_it.py"
    passes(scripted.check("--halprof-strict", target))
    scripted.pipeline("tests/test_it.py", extra="data.get()")
    assert "at tests/test_it.py:" in failure(scripted.check(target))


def test_a_results_path_that_pytest_mistakes_for_a_test_does_not_lose_the_baseline(
    scripted, tmp_path_factory
):
    elsewhere = tmp_path_factory.mktemp("elsewhere") / "results.json"
    elsewhere.touch()
    scripted.pipeline()
    scripted.update()
    passes(scripted.check("--halprof-strict", "--halprof-json", elsewhere))


def test_a_test_outside_the_root_is_stored_inside_the_folder(scripted):
    scripted.pipeline()
    scripted.pytester.mkdir("root")
    passes(scripted.update("--rootdir=root", "test_it.py"))
    assert (scripted.root / "root/.halprof/_external/test_it.py.json").exists()


def test_halprof_modules(scripted):
    scripted.write("""
        import tabulate
        def test_it(halprof):
            halprof.budget(func="tabulate", max_count=1)
            halprof.pedantic(lambda: tabulate.tabulate([[1]]), rounds=1)
    """)
    assert "No func matches" in failure(scripted.check())
    passes(scripted.check("-o", "halprof_modules=tabulate"))


COUNT_CHECKS = "copies, waits, launches, memory, compiles, work"


@pytest.mark.parametrize(
    ("flags", "failures", "off"),
    [
        ("+inconclusive", ["copies"], ""),
        ("+missing", ["copies", "missing"], ""),
        ("-copies,+missing", ["missing"], "copies"),
        ("-wall,-copy-time", ["copies"], "copy-time, wall"),
        ("-missing --halprof-strict", ["copies"], ""),
        ("wall,+missing", ["missing"], f"{COUNT_CHECKS}, copy-time, func-time, time-budgets"),
        ("inconclusive", [], f"{COUNT_CHECKS}, copy-time, func-time, wall, time-budgets"),
    ],
)
def test_signed_checks_change_the_default_and_the_summary_names_what_is_off(
    scripted, halprof_command, flags, failures, off
):
    scripted.pipeline()
    scripted.update("--halprof-copies-only")
    scripted.pipeline(extra="cl.enqueue_copy(queue, data.data, np.ones(1), is_blocking=False)")
    checks, *rest = flags.split()
    output = scripted.check(f"--halprof-fail-on={checks}", "--halprof-json=out", *rest).stdout.str()
    assert json.loads((scripted.root / "out").read_text())["tests"][0]["failures"] == failures
    status, compared = halprof_command("compare", ".halprof", "out", f"--fail-on={checks}")
    assert status == bool(failures)
    for text in (output, compared):
        assert re.findall("default checks that are off: (.*)", text) == [off] * bool(off)


KINDS = ("json", "markdown", "html", "trace")


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_never_replaces_the_test_that_follows_its_flag(project, kind):
    path = project.write("def test_it(): open('ran', 'w').close()")
    before = path.read_bytes()
    result = project.check(f"--halprof-{kind}", "test_it.py")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert f"test_it.py exists and is not a halprof {kind} report" in result.stderr.str()
    assert (path.read_bytes(), (project.root / "ran").exists()) == (before, False)


@pytest.mark.parametrize("selection", ["it", "nothing"])
def test_a_report_replaces_only_an_empty_file_or_one_of_its_kind(scripted, selection):
    scripted.pipeline()
    scripted.update()
    (scripted.root / "html").touch()
    flags = [f"--halprof-{kind}={kind}" for kind in KINDS]
    scripted.check(*flags, "-k", selection)
    for kind, other in permutations(KINDS, 2):
        assert scripted.check(f"--halprof-{kind}={other}").ret == pytest.ExitCode.USAGE_ERROR
    shutil.copy(scripted.baseline, "baseline")
    assert scripted.check("--halprof-json=baseline").ret == pytest.ExitCode.USAGE_ERROR
    results = scripted.root / "json"
    results.write_text(json.dumps(json.loads(results.read_text()), sort_keys=True))
    for kind in KINDS:  # As an editor on Windows would save them.
        (scripted.root / kind).write_text(
            (scripted.root / kind).read_text(), "utf-16", None, "\r\n"
        )
    passes(scripted.check(*flags))


def test_a_file_that_appears_during_the_run_is_not_replaced_either(scripted):
    scripted.pipeline(after="with open('out', 'w') as file: file.write('mine')")
    result = scripted.check("--halprof-html=out")
    assert (result.ret, (scripted.root / "out").read_text()) == (1, "mine")


@pytest.mark.parametrize(
    "words", [("show", "a.json"), ("compare", "a.json", "a.json"), ("run", "conftest.py")]
)
def test_no_command_replaces_another_file_with_its_report(scripted, halprof_command, words):
    before = scripted.pipeline().read_bytes()
    scripted.write("", "conftest.py")
    scripted.results(name="a.json")
    assert halprof_command(words[0], "--markdown", "test_it.py", *words[1:])[0] == 2
    assert (scripted.root / "test_it.py").read_bytes() == before
