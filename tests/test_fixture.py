import subprocess
import sys

import pytest

from projects import failure, passes


def test_without_the_flag_the_callable_runs_once_and_nothing_is_hooked(project):
    project.write("""
        import sys
        def test_it(halprof):
            real, calls = cl._cl.enqueue_nd_range_kernel, []
            def call(x, fn):
                calls.append((cl._cl.enqueue_nd_range_kernel is real, sys.getprofile()))
                return x + fn
            halprof.budget(func="absent", max_time="1ns")
            assert halprof.name(array := np.ones(1), "anything") is array
            assert halprof(call, 1, fn=2) == 3
            assert (calls, halprof.profile) == ([(True, None)], None)
    """)
    assert "= halprof =" not in passes(project.run())


@pytest.mark.with_all_plugins
def test_without_the_flag_nothing_heavy_is_imported(project):
    source = """
        import sys
        def ours():
            return {name for name in sys.modules if name.startswith("pytest_halprof")}
        def test_start_up():
            assert ours() == {"pytest_halprof", "pytest_halprof.plugin"}
        def test_fixture(halprof):
            halprof.budget(max_time="1s")
            halprof(list)
            heavy = {"numpy", "pyopencl", "cupy", "torch", "msgspec", "tabulate", "filelock"}
            assert not heavy & set(sys.modules)
    """
    project.write(source, header="")
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "halprof"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert "2 passed" in run.stdout, run.stdout


def test_flags_without_the_flag_are_pointed_out(project):
    project.pipeline()
    assert "--halprof-strict had no effect" in passes(project.run("--halprof-strict"))


def test_the_profile_is_typed_and_read_only(scripted):
    scripted.pipeline(after="check(halprof.profile)")
    with open("test_it.py", "a") as file:
        file.write("""
def check(profile):
    from pytest_halprof import Profile, Slot
    assert isinstance(profile, Profile) and isinstance(profile.slots[0], Slot)
    assert (profile.id, profile.wall_s) == ("test_it.py::test_it", 0.02)
    with pytest.raises(AttributeError):
        profile.wall_s = 0
""")
    passes(scripted.check())


def test_a_budget_fails_after_the_body_with_the_cause_and_no_traceback(scripted):
    scripted.pipeline(
        extra="data.get()  # stray",
        before="halprof.budget(to_host='*', max_count=1)",
        after="print('body finished')",
    )
    result = scripted.check("--halprof-fail-on=none")
    assert failure(result).splitlines() == [
        f"budget to_host='*', max_count 1: exceeded, at 2, in stage ({scripted.line_of('stray')})",
        f"  data to host in stage: 1 copy of 1 KiB, at {scripted.line_of('stray')}",
        f"  data to host in pipeline: 1 copy of 1 KiB, at {scripted.line_of('return data')}",
    ]
    assert "body finished" in result.stdout.str()


def test_the_tests_own_assertion_comes_first(scripted):
    scripted.pipeline(before="halprof.budget(max_time='1ms')", after="assert 1 == 2")
    assert "assert 1 == 2" in failure(scripted.check())


def test_xfail_and_junit_see_an_ordinary_failure(scripted):
    scripted.pipeline(before="halprof.budget(max_time='1ms')")
    failure(scripted.check("--junitxml=junit.xml"))
    assert '<failure message="Failed: budget wall time' in (scripted.root / "junit.xml").read_text()
    scripted.pipeline(before="halprof.budget(max_time='1ms')", marker="@pytest.mark.xfail")
    scripted.check().assert_outcomes(xfailed=1)


def test_a_time_budget_can_be_switched_off(scripted):
    scripted.pipeline(before="halprof.budget(func='stage', max_time='9ms')")
    assert "max_time 9.00 ms: exceeded, at 10.0 ms" in failure(scripted.check())
    passes(scripted.check("--halprof-fail-on=copies"))


@pytest.mark.parametrize(
    ("slow_calls", "calls", "fails"), [(0, 10, 0), (10, 20, 0), (30, 40, 0), (99, 60, 1)]
)
def test_a_time_budget_fails_only_if_measuring_again_confirms_it(
    scripted, slow_calls, calls, fails
):
    scripted.write(f"""
        def test_it(halprof):
            calls = []
            def call():
                calls.append(1)
                spend(50 if len(calls) <= {slow_calls} else 1)
            halprof.budget(max_time="5ms")
            halprof.pedantic(call, rounds=5, warmup_rounds=0)
            assert len(calls) == {calls}
    """)
    scripted.check().assert_outcomes(passed=1 - fails, failed=fails)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"after": "halprof.budget(max_time='1s')"}, "No measurement used the budget wall time"),
        ({"before": "halprof.budget(max_time='1s', label='x')"}, "its label must be"),
        ({"before": "halprof.budget(func='stag', max_count=1)"}, "Did you mean 'stage'"),
        (
            {"before": "halprof.budget(max_time='1s'); return"},
            "No measurement used the budget",
        ),
    ],
)
def test_a_budget_that_checks_nothing_fails(scripted, parts, message):
    scripted.pipeline(**parts)
    assert message in failure(scripted.check("--halprof-fail-on=none"))


def test_warnings_and_unapplied_budgets_are_listed(scripted):
    scripted.pipeline(
        before="halprof.budget(to_host='dat', max_count=0); "
        "halprof.budget(max_time='1ns', device='*Z9000*')"
    )
    output = passes(scripted.check())
    assert "warning: budget to_host='dat', max_count 0: met, at 0. No buffer matches" in output
    assert "device='*Z9000*', max_time 1 ns: not applied" in output


def test_a_budget_keeps_a_hot_helper_tracked(scripted):
    scripted.write("""
        def tiny():
            pass
        def test_it(halprof):
            halprof.budget(func="tiny", max_count=1500)
            halprof.pedantic(lambda: [tiny() for _ in range(2000)], rounds=1)
    """)
    assert "exceeded, at 2,000" in failure(scripted.check())


def test_markers_on_a_module_a_class_and_a_test(scripted):
    scripted.write("""
        pytestmark = [pytest.mark.halprof(rounds=7, warmup_rounds=0),
                      pytest.mark.halprof_budget(max_time="1s")]
        @pytest.mark.halprof(rounds=3)
        @pytest.mark.halprof_budget(max_time="2s")
        class TestIt:
            @pytest.mark.halprof_budget(max_time="3s")
            def test_closest_wins(self, halprof):
                calls = []
                halprof(calls.append, 1)
                assert len(calls) == 6
                assert [budget.limit for budget in halprof.profile.budgets] == [1, 2, 3]
        def test_argument_wins(halprof):
            halprof.pedantic(list, rounds=2)
            assert halprof.profile.rounds == 2
        def test_does_not_measure():
            pass
    """)
    passes(scripted.check(), 3)


@pytest.mark.most_rounds(200)
def test_measure_for(scripted):
    scripted.pipeline(marker="@pytest.mark.halprof(measure_for='2s')")
    assert scripted.results()["tests"][0]["rounds"] == 50


def test_a_budget_marker_without_the_fixture_fails(project):
    project.write("@pytest.mark.halprof_budget(max_time='1s')\ndef test_it(): pass")
    assert "Use the halprof fixture" in failure(project.check())


def test_labels_pick_measurements(scripted):
    scripted.write("""
        def test_it(halprof):
            halprof.budget(max_time="5ms", label="fast")
            halprof.budget(max_time="6ms", label="slow")
            halprof.pedantic(spend, (1,), label="fast")
            halprof.pedantic(spend, (9,), label="slow")
    """)
    assert failure(scripted.check()).startswith("[slow] budget wall time label='slow'")


def test_an_explicit_name(scripted):
    scripted.pipeline(extra="H.name(data, 'scores')", before="global H; H = halprof")
    slots = scripted.results()["tests"][0]["slots"]
    assert [slot["name"] for slot in slots if slot["kind"] == "to_host"] == ["scores"]


@pytest.mark.parametrize("flags", [(), ("--halprof",)])
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("halprof(coroutine)", "is an `async def`"),
        ("halprof(functools.partial(coroutine))", "is an `async def`"),
        ("halprof(lambda: coroutine())", "only returned a coroutine"),
        ("halprof(generator)", "is a generator function"),
        ("halprof(Generates())", "is a generator function"),
        ("halprof(np.ones(3))", "needs a callable, not a ndarray"),
        ("halprof(lambda: halprof(list))", "cannot be nested"),
        ("halprof(list); halprof(list)", "needs a label of its own"),
        ("halprof.pedantic(list, rounds=0)", "rounds must be 1 or more"),
        ("halprof.pedantic(list, round=1)", "Did you mean 'rounds'"),
        ("halprof.pedantic(len, np.ones(3))", "args must be a tuple"),
        ("halprof.pedantic(len, setup=lambda: np.ones(2))", "setup returned a ndarray"),
        ("halprof.pedantic(len, ('a',), setup=lambda: (('b',), {}))", "Use one"),
        ("halprof.pedantic(list, setup=generator)", "setup is a generator function"),
        ("halprof.budget(fun='a', max_count=1)", "Did you mean 'func'"),
        ("halprof.name([1, 2], 'x')", "got a list, which has no memory to follow"),
        ("halprof.name(np.ones(1), '')", "must be a string that is not empty"),
    ],
)
def test_misuse_is_a_clear_error_in_every_run(scripted, flags, statement, message):
    scripted.write(f"""
        import functools
        async def coroutine(): pass
        def generator(): yield
        class Generates:
            def __call__(self): yield
        def test_it(halprof):
            {statement}
    """)
    text = failure(scripted.run(*flags))
    assert message in text
    assert "pytest_halprof/" not in text


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("halprof(round=3)", "has no 'round'. Did you mean 'rounds'"),
        ("halprof(host_only='no')", "host_only must be True or False"),
        ("halprof(3)", "takes keywords only"),
        ("halprof(tolerance=20)", "ambiguous"),
        ("halprof_budget(max_time=5)", "a time with a unit"),
    ],
)
def test_bad_markers(project, marker, message):
    project.pipeline(marker=f"@pytest.mark.{marker}")
    result = project.run()
    result.assert_outcomes(errors=1)
    assert message in result.stdout.str()


def test_the_pipelines_exception_or_skip_surfaces_as_itself(project):
    project.pipeline(extra="raise KeyError('mine')")
    text = failure(project.check())
    assert "KeyError: 'mine'" in text
    assert "pytest_halprof/" not in text
    project.pipeline(extra="pytest.skip('not today')")
    project.check().assert_outcomes(skipped=1)


def test_a_measurement_in_a_fixture_is_judged_unless_it_comes_too_late(scripted):
    scripted.write("""
        @pytest.fixture
        def measured(halprof):
            halprof.budget(max_time="1ms")
            halprof(spend, 5)
            yield
            halprof.pedantic(spend, (5,), label="late")
        def test_it(measured):
            pass
    """)
    result = scripted.check()
    result.assert_outcomes(failed=1, errors=1)
    assert "after the test's body ended" in result.stdout.str()
    result = scripted.run()
    result.assert_outcomes(passed=1, errors=1)
    assert "after the test's body ended" in result.stdout.str()


@pytest.mark.parametrize(
    ("module", "test", "call", "rounds"),
    [
        ("rounds=2", "measure_for='200ms'", "", 10),
        ("measure_for='200ms'", "rounds=2", "", 2),
        ("rounds=2", "measure_for='200ms'", "rounds=3", 3),
    ],
)
def test_the_closest_of_rounds_and_measure_for_wins(scripted, module, test, call, rounds):
    scripted.write(f"""
        pytestmark = pytest.mark.halprof({module})
        @pytest.mark.halprof({test})
        def test_it(halprof):
            halprof.pedantic(spend, (10,), {call})
    """)
    assert scripted.results()["tests"][0]["rounds"] == rounds


def test_a_library_that_is_imported_inside_the_call_is_hooked(project):
    source = """
        import sys
        def pipeline():
            import numpy, pyopencl, pyopencl.array
            queue = pyopencl.CommandQueue(pyopencl.create_some_context(False))
            image = numpy.ones(4)
            pyopencl.array.to_device(queue, image)
        def test_it(halprof):
            assert "pyopencl" not in sys.modules
            halprof.pedantic(pipeline, rounds=1, warmup_rounds=0)
            assert [s.bytes for s in halprof.profile.slots if s.name == "image"] == [32]
            assert type(sys.modules["pyopencl"].__loader__).__name__ == "SourceFileLoader"
    """
    project.write(source, header="")
    passes(project.pytester.runpytest_subprocess("--halprof"))


@pytest.mark.parametrize("fake", ["MagicMock()", "types.ModuleType(name)"])
def test_a_mock_is_not_the_library(project, fake):
    project.write(
        f"""
        import sys, types
        from unittest.mock import MagicMock
        for name in ("torch", "cupy", "halide", "jax"):
            sys.modules[name] = {fake}
        """,
        "conftest.py",
        header="",
    )
    # With more rounds, the real clock may show a slow start, which is a warning too.
    marker = "@pytest.mark.halprof(rounds=2)"
    project.pipeline(marker=marker, before="halprof.budget(to_host='data', max_count=1)")
    assert "warning:" not in passes(project.spawn("--halprof"))


@pytest.mark.parametrize("file", ["{}.py", "{}/__init__.py", "{}/data.txt"])
def test_a_stub_on_the_path_fails_no_call_that_does_not_use_it(project, file):
    for name in ("torch", "cupy", "halide"):
        project.write("", file.format(name), header="")
    project.pipeline(before="import torch, cupy, halide")
    passes(project.spawn("--halprof"))
