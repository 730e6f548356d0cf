"""Suites that were written for pytest-benchmark, and know nothing of us."""

import json
import subprocess
import sys

import pytest

from projects import failure, passes

pytestmark = pytest.mark.with_all_plugins

QUICK = ("--benchmark-max-time=0.01", "--benchmark-min-rounds=2")
SUITE = """
    image = np.ones(256, np.float32)

    def pipeline(image):
        data = cl_array.to_device(queue, image)
        device.fast()
        {extra}
        return data.get()

    def test_call(benchmark):
        assert benchmark(pipeline, image=image).sum() == 256
        assert benchmark.disabled or benchmark.stats["median"] > 0

    @pytest.mark.benchmark(group="mine", min_rounds=3, disable_gc=True)
    def test_decorator(benchmark):
        @benchmark
        def result():
            return pipeline(image)
        assert result.sum() == 256
        assert benchmark.disabled or benchmark.stats.group == "mine"

    @pytest.mark.parametrize("size", [4])
    def test_pedantic(benchmark, size):
        log = []
        def setup():
            log.append("setup")
            return [np.ones(size)], {{}}
        def teardown(image):
            log.append("teardown")
        assert benchmark.pedantic(pipeline, setup=setup, teardown=teardown, rounds=3).sum() == 4
        assert log == ["setup", "teardown"] * (len(log) // 2)
        assert benchmark.disabled or benchmark.stats.stats.rounds == 3

    def test_iterations(benchmark):
        benchmark.pedantic(pipeline, args=[image], iterations=2, rounds=2, warmup_rounds=1)
"""


@pytest.mark.parametrize("options", [QUICK, ("--benchmark-disable",)], ids=["on", "disabled"])
def test_an_unedited_suite_is_gated(scripted, options):
    scripted.write(SUITE.format(extra=""))
    passes(scripted.update(*options), 4)
    passes(scripted.check("--halprof-strict", "--halprof-json=out.json", *options), 4)
    tests = json.loads((scripted.root / "out.json").read_text())["tests"]
    expected = {
        ("func", "pipeline"),
        ("to_device", "image"),
        ("kernel", "bump"),
        ("to_host", "data"),
    }
    assert [expected <= {(s["kind"], s["name"]) for s in t["slots"]} for t in tests] == [True] * 4

    scripted.write(SUITE.format(extra="data[:1].get()"))
    result = scripted.check(*options)
    result.assert_outcomes(failed=4)
    for report in result.reprec.getfailures():
        assert "More copying to host" in report.longreprtext
        assert scripted.line_of("data[:1]") in report.longreprtext


def test_a_budget_marker_applies_unless_the_ini_key_is_off(scripted):
    scripted.write("""
        pytestmark = pytest.mark.halprof_budget(kernel="bump", max_count=0)
        def test_it(benchmark):
            benchmark(lambda: device.fast().wait())
    """)
    assert "max_count 0: exceeded" in failure(scripted.check(*QUICK))
    assert "0 tests profiled" in passes(scripted.check(*QUICK, "-o", "halprof_benchmark=false"))
    passes(scripted.run(*QUICK))


@pytest.mark.parametrize("options", [(), ("--benchmark-disable",)])
def test_a_pedantic_single_call_stays_a_single_call(scripted, options):
    scripted.write("""
        def test_it(benchmark):
            images = [np.ones(4)]
            def consume():
                spend(7)
                return cl_array.to_device(queue, images.pop())
            assert benchmark.pedantic(consume).size == 4
            assert benchmark.disabled or benchmark.stats["max"] == 0.007
    """)
    (test,) = scripted.results(*options)["tests"]
    assert (test["test_passed"], test["totals"][0]["bytes"]) == (True, 32)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("benchmark(int); benchmark(int)", "Fixture can only be used once"),
        ("benchmark.pedantic(int, rounds=0)", "positive int for `rounds`"),
        ("benchmark.pedantic(int, setup=list, iterations=2)", "more than 1 `iterations`"),
        ("benchmark(lambda: 1 / 0)", "ZeroDivisionError"),
    ],
)
@pytest.mark.parametrize("options", [QUICK, ("--benchmark-disable",)], ids=["on", "disabled"])
def test_its_own_errors_stay(scripted, body, error, options):
    scripted.write(f"def test_it(benchmark): {body}")
    assert error in failure(scripted.check(*options))


def test_what_cannot_be_profiled_still_passes_and_is_listed(scripted):
    scripted.write("""
        def numbers(): yield 1
        def test_it(benchmark): assert list(benchmark(numbers)) == [1]
    """)
    assert "1 more skipped, failed or ended without measuring" in passes(scripted.check(*QUICK))
    assert "Nothing was profiled" in failure(scripted.check(*QUICK, "--halprof-strict"))


def test_a_test_that_has_measured_with_our_fixture_keeps_its_meaning(scripted):
    scripted.write("""
        def first(): spend(1)
        def second(): spend(1)
        def test_after(halprof, benchmark):
            halprof.budget(func="first", max_count=1)
            halprof(first)
            benchmark(second)
        def test_before(halprof, benchmark):
            benchmark(second)
            halprof(first)
    """)
    tests = scripted.results(*QUICK)["tests"]
    assert [(t["label"], t["slots"][0]["name"], t["test_passed"]) for t in tests] == [
        (None, "first", True),
        ("benchmark", "second", True),
        (None, "first", True),
    ]


@pytest.mark.parametrize(("wait", "is_warned"), [("", True), (".wait()", False)])
def test_a_call_that_returns_before_the_device_has_finished_is_named(project, wait, is_warned):
    project.write(f"""
        def test_it(benchmark):
            benchmark.pedantic(lambda: device.slow(){wait}, rounds=2)
    """)
    assert ("only the time to launch" in passes(project.check())) == is_warned


OURS = """
    def pipeline(image):
        spend(3)
        return cl_array.to_device(queue, image).get()
    @pytest.mark.parametrize("size", [4])
    def test_{0}({0}, size): {0}(pipeline, np.ones(size))
"""


@pytest.mark.parametrize("fixture", ["halprof", "benchmark"])
def test_our_rows_are_saved_and_listed_by_its_compare_command(scripted, fixture):
    scripted.write(OURS.format(fixture))
    passes(scripted.check(*QUICK, "--benchmark-json=out.json", "--benchmark-save=one"))
    saved = json.loads((scripted.root / "out.json").read_text())["benchmarks"]
    rows = {row["name"].removeprefix(f"test_{fixture}[4]"): row for row in saved}
    assert rows[": wall time"]["stats"]["median"] == 0.003
    assert set(rows[": func pipeline"]["stats"]["data"]) == {0.003}
    assert rows[": image to device"]["extra_info"]["halprof"]["bytes"] == 32
    assert ("" in rows) == (fixture == "benchmark")

    for options in ((), ("--group-by=param:size",)):
        command = [sys.executable, "-m", "pytest_benchmark", "compare", *options]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert all(f"test_{fixture}[4]{name}" in listing for name in rows)


def test_our_rows_stay_out_of_its_own_gate(scripted):
    scripted.write(OURS.format("halprof"))
    passes(scripted.check("--benchmark-save=one"))
    scripted.write(OURS.format("halprof").replace("spend(3)", "spend(30)"))
    passes(scripted.check("--benchmark-compare", "--benchmark-compare-fail=median:10%"))


@pytest.mark.parametrize("options", [QUICK, ("--benchmark-disable",)], ids=["on", "disabled"])
def test_a_call_that_runs_out_of_input_is_told_the_remedy_and_that_works(scripted, options):
    source = """
        {marker}
        def test_it(benchmark):
            batches = [np.ones(4)] * 3
            benchmark.pedantic(
                cl_array.to_device, setup=lambda: ((queue, batches.pop()), {{}}), rounds=3
            )
            assert benchmark.disabled or benchmark.stats.stats.rounds == 3
    """
    marker = "@pytest.mark.halprof(rounds=1, warmup_rounds=0)"
    scripted.write(source.format(marker=""))
    assert f"mark the test with {marker}" in failure(scripted.check(*options))
    scripted.write(source.format(marker=marker))
    (test,) = scripted.results(*options)["tests"]
    assert (test["test_passed"], test["totals"][0]["bytes"]) == (True, 32)


def test_a_marker_for_a_single_call_adds_none_to_the_plain_form(scripted):
    source = """
        @pytest.mark.halprof(rounds=1, warmup_rounds=0)
        def test_it(benchmark):
            assert benchmark(iter(range(9)).__next__) == 0
    """
    scripted.write(source)
    assert "1 test profiled" in passes(scripted.check("--benchmark-disable"))


def test_the_first_call_is_pytest_benchmarks_so_its_budget_cannot_pass(project):
    project.write("""
        @pytest.mark.halprof_budget(max_first_call="1min")
        def test_it(benchmark): benchmark(device.fast)
        """)
    assert "Only a function that is given to the halprof" in failure(project.check(*QUICK))
