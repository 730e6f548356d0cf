"""`halprof update --from`."""

import json
import shutil
from pathlib import Path

import pytest

from projects import passes

CI = "--halprof-machine=ci"


def edit(project, change, name="results.json"):
    results = json.loads((project.root / name).read_text())
    change(results)
    (project.root / name).write_text(json.dumps(results))


def test_a_red_run_gives_the_baseline_that_an_update_there_would(scripted, halprof_command):
    scripted.pipeline()
    scripted.update(CI)
    scripted.update("--halprof-machine=laptop")
    before = scripted.baseline.read_bytes()
    scripted.pipeline(stage_ms=20, extra="data.get()")
    assert scripted.results(CI)["tests"][0]["failures"]

    status, output = halprof_command("update", "--from", "results.json")
    assert status == 0
    assert "func stage: 10.0 ms -> 20.0 ms" in output
    accepted = halprof_command("show")
    passes(scripted.check(CI, "--halprof-strict"))
    assert "No baseline was changed" in halprof_command("update", "--from=results.json")[1]
    scripted.baseline.write_bytes(before)
    scripted.update(CI)
    assert halprof_command("show") == accepted


def test_a_run_that_fails_for_want_of_a_baseline_is_measured_as_long_as_an_update(
    scripted, halprof_command
):
    scripted.pipeline()
    rounds = scripted.results("--halprof-update", "--halprof-dir=other")["tests"][0]["rounds"]
    scripted.results(name="brief.json")
    assert scripted.results("--halprof-strict")["tests"][0]["rounds"] == rounds
    assert "weak baseline" in halprof_command("update", "--from", "brief.json")[1]
    scripted.baseline.unlink()
    assert "weak baseline" not in halprof_command("update", "--from", "results.json")[1]


def test_shards_and_machines_add_up_and_a_failed_test_is_left_out(scripted, halprof_command):
    scripted.pipeline()
    scripted.pipeline("test_other.py")
    scripted.pipeline("test_wrong.py", after="assert False")
    scripted.results("test_it.py", CI, name="a.json")
    scripted.results("test_it.py", "--halprof-machine=big", name="b.json")
    scripted.results("test_other.py", "test_wrong.py", CI, name="c.json")
    status, output = halprof_command("update", "--from", "a.json", "b.json", "c.json")
    assert status == 1
    assert "not recorded, because the test did not pass: test_wrong.py::test_it" in output
    assert [times["machine"] for times in scripted.entries()[0]["machines"]] == ["big", "ci"]
    assert sorted(p.name for p in scripted.baseline.parent.glob("*.json")) == [
        "test_it.py.json",
        "test_other.py.json",
    ]


@pytest.mark.parametrize("where", ["there", "here"])
def test_copies_only_stores_no_times(scripted, halprof_command, where):
    flag = ["--halprof-copies-only"]
    scripted.pipeline()
    scripted.results(*flag * (where == "there"))
    halprof_command("update", "--from", "results.json", *flag * (where == "here"))
    assert "machines" not in scripted.entries()[0]


def test_it_reads_the_projects_settings_and_loads_none_of_its_code(
    scripted, halprof_command, monkeypatch
):
    scripted.pipeline("tests/test_it.py")
    scripted.results()
    scripted.pytester.makeconftest("import a_library_that_only_ci_has")
    scripted.pytester.makeini("[pytest]\nhalprof_dir = perf\naddopts = --device cuda -n2 --cov")
    monkeypatch.chdir("tests")
    assert halprof_command("update", "--from", "../results.json")[0] == 0
    assert (scripted.root / "perf/tests/test_it.py.json").exists()


@pytest.mark.parametrize(
    "test_id",
    [
        "../outside.py::t",
        "a/../../outside.py::t",
        "{root}/outside.py::t",
        "..\\outside.py::t",
        "link/outside.py::t",
        "::t",
        "./a.py::t",
        "a\0.py::t",
        ".lock::t",
        "script.py",
    ],
)
def test_nothing_is_written_outside_the_folder(scripted, halprof_command, test_id):
    scripted.pipeline()
    scripted.results(name="good.json")
    shutil.copy("good.json", "results.json")
    edit(
        scripted, lambda results: results["tests"][0].update(id=test_id.format(root=scripted.root))
    )
    (scripted.root / ".halprof").mkdir()
    (scripted.root / ".halprof/link").symlink_to(scripted.root)
    before = set(scripted.root.iterdir())
    status, output = halprof_command("update", "--from", "good.json", "results.json")
    assert (status, "is not that of a test" in output) == (2, True)
    assert set(scripted.root.iterdir()) == before
    assert not scripted.baseline.exists()


def huge(results):
    wall = results["tests"][0]["totals"][-1]
    wall["samples_s"] = [1e18] * len(wall["samples_s"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda results: results.update(tests=[]), "measured anything"),
        (lambda results: results.update(format=9), "Upgrade pytest-halprof"),
        (huge, "could not be read again"),
    ],
)
def test_bad_results_change_nothing(scripted, halprof_command, change, message):
    scripted.pipeline()
    scripted.update()
    scripted.results()
    before = scripted.stored()
    edit(scripted, change)
    status, output = halprof_command("update", "--from", "results.json")
    assert (status, message in output, scripted.stored()) == (2, True, before)


def test_an_interrupted_run_is_refused(scripted, halprof_command):
    scripted.pipeline()
    scripted.write("def test_stop(): pytest.exit('stop', 2)", "test_stop.py")
    scripted.results()
    status, output = halprof_command("update", "--from", "results.json")
    assert (status, "did not finish" in output, scripted.baseline.exists()) == (2, True, False)


def test_options_that_would_seem_to_choose_tests_are_refused(halprof_command):
    with pytest.raises(SystemExit, match="2"):
        halprof_command("update", "--from", "results.json", "-k", "blur")


def test_the_first_releases_results_are_accepted(project, halprof_command):
    results = Path(__file__).parent / "data/results-format-1.json"
    assert "recorded" in halprof_command("update", "--from", results)[1]
    assert "times on" in halprof_command("show")[1]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("def test_it(halprof): halprof(lambda: 1 / 0)", "test_lost.py::test_it"),
        ("1 / 0", "test_lost.py"),
    ],
)
def test_a_failure_without_a_profile_is_named_everywhere(scripted, halprof_command, source, name):
    scripted.pipeline()
    scripted.write("def test_it(halprof): pytest.skip()", "test_skipped.py")
    scripted.update()
    scripted.write(source, "test_lost.py")
    files = "--halprof-markdown=out.md", "--halprof-html=out.html"
    results = scripted.results("--continue-on-collection-errors", *files)
    assert results["failed_unmeasured"] == [name]
    pages = [(scripted.root / file).read_text("utf-8") for file in ("out.md", "out.html")]
    assert pages[0].startswith("## halprof: 1 failed without a profile")
    assert all(f"{name} failed without a profile" in page for page in pages)
    status, output = halprof_command("update", "--from", "results.json")
    assert status == 1
    assert f"not recorded, because it has no profile: {name}" in output
    assert halprof_command("compare", ".halprof", "results.json")[0] == 1


def test_a_run_that_x_cut_short_did_not_finish(scripted):
    scripted.pipeline("test_a.py")
    scripted.pipeline("test_b.py", after="assert False")
    assert scripted.results("-x")["finished"]
    scripted.pipeline("test_c.py")
    assert not scripted.results("-x")["finished"]
