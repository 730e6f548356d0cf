"""On a Halide that we do not know, its report serves."""

import json

import pytest

from halide_pipelines import OPENCL, SIZE, Chain, empty
from profiling import copies, measure, slot
from projects import failure, passes
from pytest_halprof import HalprofError
from pytest_halprof.backends.halide import runtime

TEST = """
def test_it(halprof):
    {budget}
    halprof.pedantic(Chain(steps=1).output.realize, (SIZE, OPENCL), rounds=3)
"""


@pytest.mark.usefixtures("unknown_halide")
def test_times_are_sampled_and_counts_are_not_available(chain):
    profile = measure(chain.output.realize, empty(), OPENCL)
    assert slot(profile, "func", "A").time_s > 5 * slot(profile, "to_host", "B").time_s
    assert {figures[2:] for figures in copies(profile)} == {(None, None)}
    assert {(total.count, total.bytes) for total in profile.totals} == {(None, None)}
    assert profile.warnings == (
        "Halide's own report is used, because this is Halide 99.0.0, and we know 19.0.0 and "
        "21.0.0. Counts and bytes of copies are not available, and times are sampled.",
    )


@pytest.mark.usefixtures("unknown_halide")
@pytest.mark.parametrize("limit", ["to_host='*', max_count=9", "to_host='nothing', max_bytes=0"])
def test_a_count_budget_is_unobservable(project, write, limit):
    write(TEST.format(budget=f"halprof.budget({limit})"))
    message = failure(project.check("--halprof-copies-only"))
    assert "cannot be checked. Counts and bytes are not available" in message


def test_counted_and_uncounted_copies_are_recorded_side_by_side(project, write, request):
    strict = "--halprof-strict", "--halprof-copies-only", "--halprof-fail-on=copies,stale"
    write(TEST.format(budget=""))
    passes(project.update("--halprof-copies-only"))
    counted = project.entries()[0]["copies"]
    request.getfixturevalue("unknown_halide")
    assert "no baseline" in failure(project.check(*strict))
    passes(project.update("--halprof-copies-only"))
    passes(project.check(*strict))
    assert project.entries()[0]["copies"] == counted
    assert {"kind": "to_host", "name": "B"} in project.entries()[0]["uncounted"]


def test_a_baseline_without_counts_is_missing_where_they_can_be_counted(project, write):
    write(TEST.format(budget=""))
    entry = {"test": "test_it", "backends": ["halide"], "copies": [], "uncounted": []}
    project.baseline.parent.mkdir()
    project.baseline.write_text(json.dumps({"format": 3, "baselines": [entry]}))
    assert "no baseline" in failure(project.check("--halprof-strict", "--halprof-copies-only"))


@pytest.mark.usefixtures("unknown_halide")
def test_a_default_target_that_cannot_be_known_is_asked_for():
    output = Chain(steps=1).output
    output.compile_jit(OPENCL)
    with pytest.raises(HalprofError, match=r"pass that to realize\(\)"):
        measure(output.realize, SIZE)
    assert output.realize(SIZE).width() == SIZE[0]


def test_another_platform_is_not_hooked(monkeypatch):
    monkeypatch.setattr(runtime.platform, "machine", lambda: "aarch64")
    assert "only on x86-64 Linux" in runtime.open_runtime.__wrapped__()


def test_a_module_that_is_no_usable_halide_fails_only_the_tests_that_use_it(project):
    project.write("def realize(): pass", "halide.py", header="")
    source = """
    import halide
    def stage(): pass
    def test_other(halprof): halprof(stage)
    def test_using(halprof): halprof(lambda: halide.realize())
    """
    project.write(source, header="")
    result = project.pytester.runpytest_subprocess("--halprof")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["This Halide cannot be profiled * Install Halide 19 or later."])
