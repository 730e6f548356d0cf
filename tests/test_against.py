"""`halprof against`, in real repositories and processes."""

import json
import os
import signal
import textwrap

import pytest

from profiling import measure, paths, spend
from pytest_halprof.checks.evaluate import with_failed_test
from pytest_halprof.checks.policy import Policy
from pytest_halprof.revisions.pooling import evaluate_runs
from repositories import CODE, TEST, Repository

PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "the-product"
version = "1"
[tool.setuptools]
packages = ["product"]
package-dir = {{ {} }}
"""


@pytest.fixture
def empty(tmp_path):
    return Repository(tmp_path / "my checkout")


@pytest.fixture
def repository(empty):
    empty.commit({"pytest.ini": "[pytest]\npythonpath = .", "product.py": CODE.format(10)})
    return empty


@pytest.mark.with_all_plugins
def test_a_slowdown_fails_after_alternating_runs_and_the_checkout_is_untouched(repository):
    repository.write({"product.py": CODE.format(12), ".halprof/tests/test_it.py.json": "damaged"})
    before = repository.snapshot()
    status, output = repository.against(
        "HEAD", "--tolerance=10%", "-n2", "--halprof-strict", pairs=None
    )
    assert status == 1
    assert "func stage is slower than the baseline: 12.0 ms against 10.0 ms (+20%)" in output
    order = [line.split()[2] for line in output.splitlines() if "halprof: measuring" in line]
    assert order == ["the", "HEAD", "HEAD", "the"] * 2
    assert repository.snapshot() == before


def test_the_projects_own_settings_hold_and_the_results_can_be_kept(repository, tmp_path):
    ini = "[pytest]\npythonpath = .\nhalprof_tolerance = 50%"
    repository.write({"product.py": CODE.format(14), "pytest.ini": ini})
    results = tmp_path / "results.json"
    arguments = repository.root / "tests/test_it.py", f"--halprof-json={results}"
    status, output = repository.against("HEAD", *arguments, folder="tests", pairs=2)
    assert (status, "measured in 2 pairs" in output) == (0, True)
    (test,) = json.loads(results.read_text())["tests"]
    assert (len(test["passes"]), test["slots"][0]["baseline_time_s"]) == (2, 0.01)


@pytest.mark.parametrize(
    ("package", "mapping", "options"),
    [
        ("src/product", '"" = "src"', ["--editable"]),  # A .pth file.
        ("lib", 'product = "lib"', ["--editable"]),  # An import hook.
        ("src/product", '"" = "src"', []),  # A copy, which would serve both sides.
        ("src/product", '"" = "src"', ["--config-settings=editable_mode=strict", "--editable"]),
    ],
)
def test_each_revision_imports_its_own_code(empty, package, mapping, options):
    files = {"pyproject.toml": PYPROJECT.format(mapping), f"{package}/old.py": CODE.format(10)}
    empty.commit(files | {f"{package}/__init__.py": "from .old import stage"})
    empty.git("mv", f"{package}/old.py", f"{package}/new.py")
    empty.write({f"{package}/__init__.py": "from .new import stage"})
    empty.install(*options)
    empty.write({f"{package}/new.py": CODE.format(50)})
    status, output = empty.against("HEAD", "tests")
    assert (status, "wall time is slower than the baseline: 50.0 ms against 10.0" in output) == (
        1,
        True,
    ), output


def test_a_copy_of_the_project_from_anywhere_else_is_passed_over(empty, tmp_path):
    """As when it was installed from a wheel, or is an editable install of another checkout."""
    empty.commit({"src/product/__init__.py": CODE.format(10)})
    empty.write({"src/product/__init__.py": CODE.format(50)})
    empty.write({"../elsewhere/product/__init__.py": CODE.format(20)})
    empty.variables["PYTHONPATH"] += f"{os.pathsep}{tmp_path / 'elsewhere'}"
    assert "50.0 ms against 10.0 ms" in empty.against("HEAD", "tests")[1]


def test_settings_and_arguments_that_must_not_hide_a_slowdown(repository):
    repository.commit({"tests/test_a.py": TEST + "    assert 0\n"})
    ini = "[pytest]\npythonpath = .\naddopts = --halprof-machine=ci"
    repository.write({"tests/test_a.py": TEST, "product.py": CODE.format(50), "pytest.ini": ini})
    repository.write({"../outside/test_other.py": "def test_other(): pass"})
    options = "-x", "-p", "no:cacheprovider", "--strict-config", "--ignore=../outside"
    status, output = repository.against("HEAD", *options, pairs=2)
    assert (status, "2 failed a check" in output) == (1, True)


def test_a_test_that_breaks_only_in_the_copy_of_the_ref_is_not_passed_over(repository):
    repository.commit({".gitignore": "made.py", "tests/test_a.py": "import made\n" + TEST})
    repository.write({"made.py": ""})
    status, output = repository.against("HEAD")
    assert (status, "not measured there: tests/test_a.py" in output) == (2, True)
    assert "it is compared with itself" in output


def test_a_pythonpath_into_the_checkout_and_a_submodule(empty, tmp_path):
    library = Repository(tmp_path / "library")
    library.commit({"product.py": CODE.format(10)})
    empty.git("submodule", "add", library.root, "library")
    empty.commit()
    empty.write({"library/product.py": CODE.format(50)})
    empty.variables["PYTHONPATH"] += f"{os.pathsep}{empty.root / 'library'}"
    assert "50.0 ms against 10.0 ms" in empty.against("HEAD", "tests")[1]


def test_code_that_is_loaded_from_the_checkout_by_its_path_is_refused(repository):
    loader = f"""
        import importlib.util as util, sys
        spec = util.spec_from_file_location("product", {str(repository.root / "product.py")!r})
        spec.loader.exec_module(sys.modules.setdefault("product", util.module_from_spec(spec)))
    """
    repository.commit({"tests/test_it.py": textwrap.dedent(loader) + TEST})
    status, output = repository.against("HEAD")
    assert (status, "ran code that is not its own" in output) == (2, True)


def test_what_git_does_not_track_needs_a_build(repository):
    repository.commit({".gitignore": "made.py", "product.py": "import made\n" + CODE.format(10)})
    repository.write({"made.py": ""})
    status, output = repository.against("HEAD")
    assert (status, "No module named 'made'" in output, "--build=" in output) == (2, True, True)
    assert repository.against("--build", "touch made.py", "HEAD")[0] == 0
    status, output = repository.against("HEAD", "--build=echo sorry; exit 3")
    assert (status, "sorry" in output, "status 3" in output) == (2, True, True)


def test_a_new_test_is_listed_and_fails_only_strictly(repository):
    repository.write({"tests/test_new.py": TEST})
    arguments = "HEAD", "tests/test_it.py", "tests/test_new.py::test_it"
    status, output = repository.against(*arguments)
    assert (status, "not measured there: tests/test_new.py::test_it" in output) == (0, True)
    assert repository.against(*arguments, "--fail-on=missing")[0] == 1
    status, output = repository.against("HEAD", "tests/test_new.py")
    assert (status, "nothing was compared" in output) == (2, True)


@pytest.mark.parametrize(("body", "status"), [("pytest.skip()", 0), ("pass", 1)])
def test_strict_passes_over_a_skipped_test_as_pytest_does(repository, body, status):
    repository.commit({"tests/test_other.py": f"import pytest\ndef test_other(halprof): {body}"})
    assert repository.against("HEAD", "--halprof-strict")[0] == status


@pytest.mark.parametrize("name", ["TERM", "HUP", "QUIT"])
def test_it_cleans_up_when_it_is_ended(repository, tmp_path, name):
    (temporary := tmp_path / "temporary").mkdir()
    repository.variables["TMPDIR"] = str(temporary)
    number = signal.Signals[f"SIG{name}"]
    inherited = signal.signal(number, signal.SIG_DFL)  # This run may be under nohup.
    try:
        status, _ = repository.against("HEAD", f"--build=kill -{name} $PPID; exec sleep 60")
    finally:
        signal.signal(number, inherited)
    assert (status, list(temporary.iterdir())) == (128 + number, [])


def test_under_nohup_it_goes_on(repository):
    inherited = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert "status 3" in repository.against("HEAD", "--build=kill -HUP $PPID; exit 3")[1]
    finally:
        signal.signal(signal.SIGHUP, inherited)


def test_a_test_that_fails_in_the_working_tree_fails_the_command(repository):
    repository.write({"tests/test_it.py": TEST + "    assert 1 == 2, '\\x1b[31m'\n"})
    status, output = repository.against("HEAD")
    assert (status, "assert 1 == 2" in output, "\x1b" in output) == (1, True, False)


def test_it_writes_the_reports_of_its_own_verdicts(repository, tmp_path):
    repository.write({"product.py": CODE.format(20)})
    report = tmp_path / "report.md"
    assert repository.against("HEAD", f"--halprof-markdown={report}")[0] == 1
    assert "20.0 ms against 10.0 ms" in report.read_text("utf-8")


def test_one_more_copy_fails(repository):
    code = """
        import numpy, pyopencl as cl
        from devices import OpenCL
        device = OpenCL.shared()
        def stage():
            for _ in range({}): cl.enqueue_copy(device.queue, numpy.empty(1), device.state)
    """
    repository.commit({"product.py": code.format(1)})
    repository.write({"product.py": code.format(2)})
    status, output = repository.against("HEAD", "--halprof-copies-only")
    assert (status, "More copying to host" in output) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (("no-such-branch",), "fetch 'no-such-branch' first"),
        (("HEAD", "-k", "nothing"), "No test of the working tree measured anything"),
        (("HEAD", "--halprof-update"), "Leave out --halprof-update"),
        (("HEAD", "--tolerance=5"), "ambiguous"),
        (("-k", "it", "HEAD"), "needs a GIT_REF, before"),
    ],
)
def test_bad_input(repository, arguments, text):
    status, output = repository.against(*arguments)
    assert (status, text in output) == (2, True), output


def test_outside_a_repository(repository, tmp_path):
    repository.variables["GIT_CEILING_DIRECTORIES"] = str(tmp_path.parent)
    status, output = repository.against("HEAD", folder="..")
    assert (status, "inside a git checkout" in output) == (2, True)


@pytest.mark.parametrize("later", [["slow"], ["slow", "fast"]])
def test_a_later_process_that_fails_with_other_funcs_gives_the_slots_and_the_tree(later):
    def fast():
        spend(1)

    def slow():
        spend(20)

    def run(names):
        for name in names:
            {"fast": fast, "slow": slow}[name]()

    first, second = (measure(run, names, scripted=True) for names in (["fast", "slow"], later))
    profile = evaluate_runs([first, with_failed_test(second)], (), Policy(), machine="here")
    assert (profile.test_passed, paths(profile)) == (False, paths(second))
    assert profile.tree[1].samples_s == (0.02,) * 10


COUNTED = """
import functools, pyopencl as cl
from devices import OpenCL
device = OpenCL.shared()
build = functools.cache(lambda: cl.Program(device.context, "kernel void nothing() {{}}").build())
{}
def test_it(halprof):
    halprof(lambda: (build(), device.fast()))
def test_whole():
    device.fast(){}
"""


def test_counts_are_compared_and_a_cache_that_only_one_revision_filled_is_excused(empty):
    files = {"pytest.ini": "", "tests/test_it.py": COUNTED.format("build()", "")}
    empty.commit(files)
    empty.write({"tests/test_it.py": COUNTED.format("", ".wait()")})
    status, output = empty.against("HEAD", "--halprof-counts-only", "--halprof-all")
    assert (status, "2 tests profiled, 1 failed a check" in output) == (1, True), output
    assert "test_whole\nMore waits than the baseline: 1, against 0" in output
