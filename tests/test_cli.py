import os
import subprocess
import sys

import pytest

from projects import passes


def test_show_draws_the_same_report_from_the_results_file(scripted, halprof_command):
    scripted.pipeline()
    scripted.update()
    scripted.pipeline(stage_ms=20, extra="data.get()", before="halprof.budget(max_time='1s')")
    terminal = scripted.check("--halprof-json=results.json").stdout.str()
    status, shown = halprof_command("show", "results.json")
    assert status == 0
    assert "regressed" in shown
    report, _, causes = shown.rpartition("\n\ntest_it.py::test_it\n")
    assert (report in terminal, causes in terminal) == (True, True)


@pytest.mark.parametrize("args", [(), (".halprof",), (".halprof/test_it.py.json",)])
def test_show_lists_baselines(scripted, halprof_command, args):
    scripted.pipeline()
    scripted.update()
    status, shown = halprof_command("show", *args)
    assert status == 0
    assert "test_it.py::test_it   opencl" in shown
    assert "image to device in pipeline: 1 copy, 1 KiB" in shown
    assert "func stage: 10.0 ms" in shown


@pytest.mark.parametrize(
    ("parts", "options", "status", "text"),
    [
        ({}, (), 0, "0 failed a check, 0 not time-gated"),
        ({"stage_ms": 1}, (), 0, "improved"),
        ({"extra": "data.get()"}, (), 1, "More copying to host"),
        ({"stage_ms": 20}, (), 1, "func stage is slower"),
        ({"stage_ms": 20}, ("--tolerance=200%",), 0, "0 failed"),
        ({"stage_ms": 20}, ("--fail-on=copies",), 0, "time checks are switched off"),
        ({"after": "assert False"}, (), 1, "The test failed."),
        ({"before": "halprof.budget(to_host='*', max_count=0)"}, (), 1, "exceeded, at 1"),
        ({}, ("--tolerance=5",), 2, "ambiguous"),
    ],
)
@pytest.mark.parametrize("before", ["a.json", ".halprof"])
def test_compare(scripted, halprof_command, before, parts, options, status, text):
    scripted.pipeline()
    scripted.update("--halprof-json=a.json")
    scripted.pipeline(**parts)
    scripted.results(name="b.json")
    actual_status, output = halprof_command("compare", before, "b.json", *options)
    assert actual_status == status
    assert text in output


def test_compare_never_passes_on_nothing(scripted, halprof_command):
    scripted.pipeline("test_a.py")
    scripted.pipeline("test_b.py")
    scripted.results("test_a.py", name="a.json")
    scripted.results("test_b.py", name="b.json")
    status, output = halprof_command("compare", "a.json", "b.json")
    assert (status, "no measurement in common" in output) == (2, True)
    status, output = halprof_command("compare", "a.json", "absent.json")
    assert (status, "absent.json: No such file" in output) == (2, True)


@pytest.mark.parametrize("before", ["a.json", ".halprof"])
@pytest.mark.parametrize(
    ("parts", "flags", "options", "status"),
    [
        ({"marker": "@pytest.mark.halprof(tolerance='200%')"}, (), (), 0),
        ({"marker": "@pytest.mark.halprof(tolerance='200%')"}, (), ("--tolerance=10%",), 0),
        ({"marker": "@pytest.mark.halprof(tolerance='10%')"}, (), ("--tolerance=200%",), 1),
        ({}, ("--halprof-tolerance=200%",), (), 0),
        ({}, ("--halprof-copies-only",), (), 0),
        ({}, ("--halprof-copies-only", "--halprof-strict"), ("--fail-on=+missing",), 0),
        ({"extra": "data.get()"}, ("--halprof-copies-only",), (), 1),
        ({"marker": "@pytest.mark.xfail"}, (), (), 0),
        ({"after": "pytest.skip()"}, (), (), 0),
    ],
)
def test_compare_gives_pytests_verdict(
    scripted, halprof_command, before, parts, flags, options, status
):
    scripted.pipeline()
    scripted.update("--halprof-json=a.json")
    scripted.pipeline(stage_ms=20, **parts)
    assert scripted.check("--halprof-json=b.json", *flags).ret == status
    assert halprof_command("compare", before, "b.json", *options)[0] == status


@pytest.mark.parametrize(("raises", "status"), [(None, 0), ("KeyError", 1)])
def test_compare_excuses_only_the_failures_that_xfail_would(
    scripted, halprof_command, raises, status
):
    scripted.pipeline()
    scripted.update()
    scripted.pipeline(stage_ms=20, marker=f"@pytest.mark.xfail(raises={raises})")
    assert scripted.check().ret == status
    scripted.results("--halprof-dir=none")
    assert halprof_command("compare", ".halprof", "results.json")[0] == status


def test_compare_takes_no_times_from_a_run_for_copies_only(scripted, halprof_command):
    scripted.pipeline()
    scripted.results("--halprof-copies-only", name="a.json")
    scripted.pipeline(stage_ms=20)
    scripted.results(name="b.json")
    status, output = halprof_command("compare", "a.json", "b.json")
    assert (status, "no times recorded" in output) == (0, True)


@pytest.mark.parametrize(("body", "status"), [("pytest.skip()", 0), ("pass", 1)])
def test_compare_tells_a_skipped_test_from_an_empty_one(scripted, halprof_command, body, status):
    scripted.pipeline()
    scripted.write(f"def test_other(halprof): {body}", "test_other.py")
    scripted.update("--halprof-json=a.json")
    assert scripted.check("--halprof-strict").ret == status
    assert halprof_command("compare", "a.json", "a.json", "--fail-on=+empty")[0] == status


@pytest.mark.parametrize("files", [("whole.json", "cut.json"), ("cut.json", "whole.json")])
@pytest.mark.parametrize("code", [None, 0, 1])
def test_compare_does_not_pass_a_run_that_did_not_finish(scripted, halprof_command, files, code):
    scripted.pipeline("test_a.py")
    scripted.pipeline("test_b.py")
    scripted.results(name="whole.json")
    scripted.pipeline("test_b.py", before=f"pytest.exit('cancelled', {code})")
    scripted.results(name="cut.json")
    status, output = halprof_command("compare", *files)
    assert (status, "cut.json is of a run that did not finish" in output) == (2, True)


THREE_TESTS = """
@pytest.mark.parametrize("size", {sizes})
def test_sizes(halprof, size):
    halprof.pedantic(lambda: 1, rounds=1)
class TestClass:
    {mark}
    def test_method(self, halprof):
        halprof.pedantic(lambda: 1, rounds=1)
"""


@pytest.fixture
def suite(scripted):
    for name in ("test_it.py", "sub/test_other.py"):
        scripted.write(THREE_TESTS.format(sizes=[1, 2], mark=""), name)
    passes(scripted.update(), 6)
    return scripted


def test_prune_removes_what_no_longer_exists(suite, halprof_command):
    suite.write(THREE_TESTS.format(sizes=[1], mark=""))
    (suite.root / "sub/test_other.py").unlink()
    before = suite.stored()
    status, output = halprof_command("prune", "--dry-run")
    assert (status, suite.stored()) == (0, before)
    assert "would remove test_it.py::test_sizes[2]" in output
    status, output = halprof_command("prune")
    assert (status, output.count("removed ")) == (0, 4)
    assert [e["test"] for e in suite.entries()] == ["TestClass::test_method", "test_sizes[1]"]
    assert not (suite.root / ".halprof/sub/test_other.py.json").exists()


@pytest.mark.parametrize(
    ("source", "args", "status"),
    [
        ("import no_such_module", (), 2),
        ("import no_such_module", ("--continue-on-collection-errors",), 2),
        ("pytest.importorskip('no_such_module')", (), 0),
        (THREE_TESTS.format(sizes=[], mark="@pytest.mark.skip"), (), 0),
        (None, ("-k", "method"), 0),
        (None, ("--doctest-modules", "-o", "python_files=test_other.py"), 0),
        (None, ("--rootdir=sub", "--halprof-dir=.halprof", "sub"), 2),
        (None, ("--ignore=sub",), 0),
        (None, ("sub",), 0),
        (None, ("test_it.py::TestClass",), 2),
        (None, ("--lf",), 2),
        (None, ("--ignore=sub", "--ignore=test_it.py"), 2),
    ],
)
def test_prune_keeps_whatever_it_cannot_be_sure_of(suite, halprof_command, source, args, status):
    before = suite.stored()
    if source:
        suite.write(source)
    assert halprof_command("prune", *args)[0] == status
    assert suite.stored() == before


@pytest.mark.parametrize("name", ["notes.v2.json", "._test_it.py.json", "old.runs.json/a.txt"])
def test_other_files_in_the_baseline_folder_are_left_alone(suite, halprof_command, name):
    stray = suite.root / ".halprof" / name
    stray.parent.mkdir(exist_ok=True)
    stray.write_text('{"remember": "to update"}')
    before = suite.stored()
    assert [halprof_command(command)[0] for command in ("show", "prune")] == [0, 0]
    assert suite.stored() == before


def test_the_baseline_of_a_module_that_is_not_python_is_found(suite, halprof_command):
    suite.baseline.rename(suite.baseline.with_name("guide.rst.json"))
    assert "guide.rst::test_sizes[1]" in halprof_command("show")[1]


def test_doctor_runs_a_pipeline_on_the_device(halprof_command, device):
    status, output = halprof_command("doctor")
    assert status == 0
    assert f"works: {device.queue.device.name.strip()}" in output
    assert "cannot see:" in output


def test_doctor_names_the_system_package_when_no_device_works(device):
    if "Portable" not in device.queue.device.platform.name:
        pytest.skip("only PoCL's devices can be hidden")
    command = [sys.executable, "-m", "pytest_halprof", "doctor"]
    environment = os.environ | {"POCL_DEVICES": "none", "VK_ICD_FILENAMES": "none"}
    environment["JAX_PLATFORMS"] = "none"
    run = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert run.returncode == 1
    assert "apt-get install pocl-opencl-icd" in run.stdout
