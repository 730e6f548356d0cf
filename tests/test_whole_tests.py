"""`--halprof-all`: an ordinary suite, with no fixture of ours."""

import pytest

from projects import failure, passes

ALL = "--halprof-all"
SUITE = """
import functools, unittest
@functools.cache
def table():
    return cl_array.to_device(queue, np.ones(64, np.float32))
@pytest.fixture
def fresh():
    print("set up")
    yield [cl_array.zeros(queue, 4, np.float32)]
    print("torn down")
def test_a(fresh):
    table().get()
    {a}
def test_b(fresh):
    print("ran", fresh.pop().size)
    table().get()
    {b}
def test_only_fills():
    table()
def test_host():
    assert sum(range(4)) == 6
class Case(unittest.TestCase):
    def test_case(self):
        self.assertFalse(hasattr(self, "data"))
        self.data = table().get()
        {case}
"""


@pytest.fixture
def suite(project):
    def write(a="", b="", case=""):
        project.write(SUITE.format(a=a, b=b, case=case))

    write()
    passes(project.update(ALL), 5)
    return write


def test_tests_that_use_a_device_are_gated_in_their_one_run(project, suite):
    assert [entry["test"] for entry in project.entries()] == ["Case::test_case", "test_a", "test_b"]
    output = passes(project.run(ALL, "--halprof-strict", "-s"), 5)
    assert (output.count("ran 4"), "3 tests profiled, 0 failed" in output) == (1, True)
    suite(b="queue.finish()")
    message = failure(project.run(ALL))
    line = project.line_of("queue.finish()")
    assert f"More waits than the baseline: 2, against 1, in test_b ({line})\n" in message
    assert "halprof update --halprof-all test_it.py::test_b" in message


def test_the_ini_key_needs_no_flag(project, suite):
    suite(case="queue.finish()")
    project.pytester.makeini("[pytest]\nhalprof_all = true")
    assert "More waits" in failure(project.run())


@pytest.mark.parametrize("first", ["test_b", "test_only_fills", "Case"])
def test_any_test_may_come_first_or_alone(project, suite, first):
    stored, order = project.stored(), (f"test_it.py::{first}", "test_it.py::test_a")
    passes(project.run(ALL, "--halprof-strict", *order), 2)
    if first != "test_only_fills":
        passes(project.update(ALL, order[0]))
        assert project.stored() == stored


def test_a_second_run_has_fresh_fixtures_and_one_report(project, suite):
    output = passes(project.run(ALL, "-k", "test_b", "-s"))
    assert "set up\nran 4\ntorn down\nset up\nran 4\n.torn down" in output


def test_a_cache_fill_in_the_baseline_does_not_hide_a_regression(project, suite):
    suite(a="queue.finish()")
    assert "More waits than the baseline: 3, against 2" in failure(project.run(ALL))


def test_a_test_whose_only_work_was_a_cache_fill_has_not_fallen_back(project, suite):
    fills = "test_it.py::test_only_fills"
    passes(project.update(ALL, fills))
    passes(project.run(ALL, "test_it.py::test_b", fills), 2)
    project.write("def test_only_fills(): pass")
    assert "Has it fallen back to the CPU?" in failure(project.run(ALL))


def test_a_test_that_fails_or_cannot_be_repeated_keeps_its_own_outcome(project, suite):
    suite(b="queue.finish(); assert not table.cache_info().hits, 'mine'")
    message = failure(project.run(ALL, "-k", "test_b"))
    assert (
        "More waits" in message,
        'was cold, raised AssertionError("mine' in message.replace("'", '"'),
    ) == (True, True)
    assert "AssertionError: mine" in failure(project.run(ALL))
    suite(case="queue.finish(); self.fail('mine')")
    assert "mine" in failure(project.run(ALL))


def test_a_teardown_may_read_the_calls_report_and_subtests_are_reported_once(project, suite):
    conftest = """
        import pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport(item, call):
            report = yield
            vars(item).setdefault("reports", {})[call.when] = report
            return report
        @pytest.fixture(autouse=True)
        def outcome(request):
            yield
            assert request.node.reports["call"].passed
    """
    project.write(conftest, "conftest.py", header="")
    suite(case="with self.subTest(): self.assertTrue(self.data.all())")
    output = passes(project.run(ALL, "-k", "Case"))
    assert ("cold cache" in output, "2 subtests" in output) == (True, False)


def test_a_marker_leaves_a_test_out_and_so_does_hypothesis(project):
    project.write("""
        from hypothesis import given, settings, strategies
        @pytest.mark.halprof(counted=False)
        def test_marked(): device.fast()
        counted = pytest.param("in", marks=pytest.mark.halprof(counted=True))
        @pytest.mark.parametrize("case", ["out", counted])
        @settings(max_examples=1)
        @given(strategies.none())
        def test_drawn(case, value): device.fast()
    """)
    passes(project.update(ALL), 3)
    assert [entry["test"] for entry in project.entries()] == ["test_drawn[in]"]


@pytest.mark.with_all_plugins
def test_under_xdist_in_a_random_order(project, suite):
    suite(b="queue.finish()")
    result = project.spawn(ALL, "-n2", "--random-order", "--random-order-seed=1", "--reruns=1")
    assert {key: result.parseoutcomes()[key] for key in ("passed", "failed")} == {
        "passed": 4,
        "failed": 1,
    }
    result.stdout.fnmatch_lines(["FAILED test_it.py::test_b*"])


def test_budgets_the_fixture_and_a_profiler_work_beside_it(project):
    project.write("""
        from pytest_halprof import Profiler
        def stage(): device.fast().wait()
        @pytest.mark.halprof_budget(max_waits=0, within="stage")
        def test_budget(): stage()
        def test_host(): pass
        def test_fixture(halprof): halprof(stage)
        def test_late(request): request.getfixturevalue("halprof")(stage)
        def test_profiler():
            with Profiler() as profiler: stage()
            assert profiler.profile.counts["waits"] == 1
    """)
    result = project.run(ALL, "--halprof-counts-only")
    assert "within='stage', max_waits 0: exceeded, at 1" in failure(result)
    assert "3 tests profiled" in result.stdout.str()


def test_a_fixtures_patch_of_a_hooked_function_neither_hides_nor_doubles_later_counts(project):
    project.write("""
        @pytest.fixture
        def spy(monkeypatch):
            real = cl.CommandQueue.finish
            monkeypatch.setattr(cl.CommandQueue, "finish", lambda queue: real(queue))
        def wait(): device.fast(), queue.finish()
        def test_a(spy): pass
        def test_b(): wait()
        def test_c(): pass
        def test_d(spy): wait()
        def test_e(): wait()
    """)
    passes(project.update(ALL), 5)
    assert [entry["counts"]["waits"] for entry in project.entries()] == [1, 1, 1]
