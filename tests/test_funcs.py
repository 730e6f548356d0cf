"""Host funcs, by a scripted clock."""

import contextlib
import cProfile
import dataclasses
import functools
import pstats
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from profiling import budget, funcs, measure, paths, slot, spend

scripted = functools.partial(measure, scripted=True)


def leaf():
    spend(2)


def middle():
    spend(3)
    leaf()


def outer():
    spend(5)
    middle()
    leaf()


def test_time_includes_nested_funcs_and_is_summed_over_callers():
    profile = scripted(outer)
    assert funcs(profile) == {"outer": (1, 12), "middle": (1, 5), "leaf": (2, 4)}
    assert paths(profile) == ["outer", "outer/middle", "outer/middle/leaf", "outer/leaf"]
    assert (profile.wall_s, profile.synced_s) == (0.012, 0.012)


def test_a_numpy_pipeline_has_funcs_and_no_observed_copies():
    def normalize(x):
        return (x - np.mean(x)) / np.std(x)

    profile = measure(lambda: np.sort(normalize(np.arange(1000.0))))
    assert paths(profile) == ["<lambda>", "<lambda>/normalize"]
    assert slot(profile, "func", "normalize").time_s > 0
    assert (profile.backends, [total.kind for total in profile.totals]) == ((), ["wall"])


def test_recursion_is_counted_but_timed_once():
    def even(n):
        spend(1)
        return odd(n - 1) if n else leaf()

    def odd(n):
        spend(1)
        return even(n - 1)

    profile = scripted(even, 4)
    assert funcs(profile) == {"even": (3, 7), "odd": (2, 6), "leaf": (1, 2)}
    assert paths(profile) == ["even", "even/odd", "even/odd/leaf"]


def test_a_generator_is_one_call_and_is_not_attributed_while_suspended():
    def batches():
        for _ in range(3):
            spend(1)
            yield

    def consume():
        for _ in batches():
            spend(10)

    assert funcs(scripted(consume)) == {"consume": (1, 33), "batches": (1, 3)}


def test_exceptions_that_are_caught_leave_the_stack_right():
    @contextlib.contextmanager
    def forgiving():
        try:
            yield
        except KeyError:
            spend(4)

    def fails():
        spend(1)
        raise KeyError

    def pipeline():
        with forgiving():
            fails()
        leaf()

    profile = scripted(pipeline)
    expected = {"pipeline": (1, 7), "forgiving": (1, 4), "fails": (1, 1), "leaf": (1, 2)}
    assert funcs(profile) == expected
    assert "pipeline/leaf" in paths(profile)


def test_methods_partials_and_generated_code():
    @dataclasses.dataclass
    class Net:
        depth: int

        def forward(self, scale):
            spend(scale)
            return Net(0), [leaf() for _ in range(2)], list(map(lambda _: leaf(), "a"))  # noqa: C417

    profile = scripted(functools.partial(Net(1).forward, 3))
    assert paths(profile) == ["Net.forward", "Net.forward/leaf"]
    assert funcs(profile) == {"Net.forward": (1, 9), "leaf": (3, 6)}


def test_names_are_qualified_only_where_two_collide():
    def make():
        def leaf():
            spend(1)

        return leaf

    other = make()

    def both():
        leaf()
        other()

    names = list(funcs(scripted(both)))
    assert names[0] == "both"
    assert names[1] == "test_funcs.leaf"
    assert names[2].endswith(".<locals>.make.<locals>.leaf")


def tiny():
    spend(0.001)


def loop(calls):
    for _ in range(calls):
        tiny()


@pytest.mark.parametrize("warmup", [0, 2])
def test_a_hot_helper_is_attributed_to_its_caller(warmup):
    profile = scripted(loop, 2000, warmup=warmup)
    assert funcs(profile) == {"loop": (1, 2)}
    assert "tiny is called 2,000 times, so its time goes to loop." in profile.warnings[0]
    assert ("inflates the time of loop" in profile.warnings[0]) == (sys.version_info < (3, 12))
    assert funcs(scripted(loop, 1000))["tiny"] == (1000, 1)


def test_a_hot_helper_is_kept_if_it_is_pinned_or_uses_the_device(device):
    assert funcs(scripted(loop, 2000, keeps_slot=lambda _: True))["tiny"] == (2000, 2)

    def step():
        device.fast()

    assert funcs(scripted(lambda: [step() for _ in range(1001)], rounds=1))["step"][0] == 1001


def test_warm_up_is_left_out_and_a_rare_func_keeps_its_row():
    calls = iter(range(100))

    def pipeline():
        number = next(calls)
        if number < 2:
            middle()
        if number == 4:
            leaf()

    profile = scripted(pipeline)
    assert funcs(profile) == {"pipeline": (1, 0), "leaf": (1, 0)}
    assert slot(profile, "func", "leaf").min_count == 0


def test_funcs_on_a_new_thread_hang_under_the_func_that_waits():
    def spawn():
        thread = threading.Thread(target=middle)
        thread.start()
        thread.join()

    profile = scripted(spawn)
    assert paths(profile) == ["spawn", "spawn/middle", "spawn/middle/leaf"]
    assert funcs(profile)["middle"] == (1, 5)


def test_a_running_cprofile_goes_on_afterwards():
    def afterwards():
        pass

    with cProfile.Profile() as profiler:
        profile = scripted(outer)
        afterwards()
    assert funcs(profile)["outer"] == (1, 12)
    assert "afterwards" in pstats.Stats(profiler).get_stats_profile().func_profiles


def test_a_profile_function_is_put_back():
    def mine(*_):
        pass

    sys.setprofile(mine)
    try:
        scripted(outer)
        assert sys.getprofile() is mine
    finally:
        sys.setprofile(None)


def test_a_returned_generator_is_pointed_out():
    assert "returned a generator" in scripted(lambda: (leaf() for _ in "ab")).warnings[0]


def test_the_outermost_func_is_never_taken_for_a_hot_helper():
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    assert funcs(scripted(fibonacci, 15))["fibonacci"][0] == 1973


def test_calls_on_a_running_thread_are_counted_and_it_is_left_as_it_was():
    with ThreadPoolExecutor(1) as pool:
        profile = scripted(lambda: (leaf(), pool.submit(leaf).result()))
        assert pool.submit(sys.getprofile).result() is None
    assert (funcs(profile)["leaf"], profile.blind_spots) == ((2, 4), ())
    assert budget(profile, func="leaf", max_count=1).outcome == "exceeded"


def test_a_running_thread_keeps_its_own_profiler():
    def mine(*_):
        pass

    with ThreadPoolExecutor(1) as pool:
        pool.submit(sys.setprofile, mine).result()
        profile = scripted(lambda: pool.submit(leaf).result())
        assert pool.submit(sys.getprofile).result() is mine
    outcome = "exceeded" if sys.version_info >= (3, 12) else "unobservable"
    assert budget(profile, func="leaf", max_count=0).outcome == outcome


@contextlib.contextmanager
def polite_profiler():
    previous = sys.getprofile()
    sys.setprofile(lambda *_: None)
    yield
    sys.setprofile(previous)


@pytest.mark.parametrize("other", [cProfile.Profile, polite_profiler])
@pytest.mark.parametrize("on_a_worker", [False, True])
def test_another_profiler_inside_the_call_lets_no_budget_pass(other, on_a_worker):
    def stage():
        with other():
            leaf()

    def on_a_thread():
        (thread := threading.Thread(target=stage)).start()
        thread.join()

    profile = scripted(on_a_thread if on_a_worker else stage)
    if sys.version_info >= (3, 12):
        assert (funcs(profile)["leaf"], profile.warnings) == ((1, 2), ())
        return
    (warning,) = profile.warnings
    assert warning.startswith("Another profiler ran inside the call")
    assert slot(profile, "func", "stage").time_s is None
    for keywords in ({"func": "leaf", "max_count": 0}, {"func": "stage", "max_time": "1s"}):
        assert budget(profile, **keywords).reason == warning
    assert budget(profile, max_time="1s").outcome == "passed"


def test_nor_does_one_that_runs_a_whole_job_or_is_set_for_new_threads():
    def for_new_threads():
        threading.setprofile(lambda *_: None)
        (thread := threading.Thread(target=leaf)).start()
        thread.join()

    with ThreadPoolExecutor(1) as pool:
        job = scripted(lambda: pool.submit(cProfile.Profile().runcall, leaf).result())
    try:
        profiles = job, scripted(for_new_threads)
    finally:
        threading.setprofile(None)
    outcome = "exceeded" if sys.version_info >= (3, 12) else "unobservable"
    assert [budget(p, func="leaf", max_count=0).outcome for p in profiles] == [outcome] * 2


@functools.singledispatch
def convert(value):
    pass


@convert.register
def _(value: int):
    spend(1)


@convert.register
def _(value: str):
    spend(5)


@pytest.mark.parametrize("values", [(1, "a"), ("a", 1)])
def test_functions_that_share_a_name_have_a_slot_each_in_the_order_of_the_source(values):
    profile = scripted(lambda: list(map(convert, values)))
    assert funcs(profile) == {"<lambda>": (1, 6), "_": (1, 1), "_#2": (1, 5)}
    assert budget(profile, func="_", max_time="1s").actual == pytest.approx(0.006)
    assert budget(profile, func="_#2", max_time="1s").actual == pytest.approx(0.005)


def test_a_look_at_other_threads_survives_a_garbage_collection():
    script = """if True:
        import gc, threading
        from pytest_halprof.profiler.tracing.thread_stacks import other_stacks
        for threshold in range(1, 30):
            for _ in range(8):
                threading.Thread(target=threading.Event().wait, daemon=True).start()
            gc.collect()
            cycle = [threading.local()]
            cycle.append(cycle)
            del cycle
            gc.set_threshold(gc.get_count()[0] + threshold)
            other_stacks()
            assert gc.isenabled()
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
