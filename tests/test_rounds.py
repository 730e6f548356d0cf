import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from profiling import CLOCK, NOWHERE, copies, measure, slot, spend
from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.workload import Workload


def run(workload, plan):
    with Measurement(workload, plan, NOWHERE, clock=CLOCK, calibrates=False) as measurement:
        return measurement.sample(), measurement.result


@pytest.mark.parametrize(
    ("milliseconds", "seconds", "rounds"),
    [(1000, 0.5, 5), (10, 0.5, 25), (10, 2, 100), (0.001, 0.5, 200), (0, 0.5, 200)],
)
def test_rounds_adapt_to_the_time_limit(milliseconds, seconds, rounds):
    profile, _ = run(Workload(spend, (milliseconds,)), Plan(measure_for=seconds))
    assert profile.rounds == rounds


def passes(milliseconds, plan, count):
    """The profile, the seconds and the number of calls after that many passes."""
    calls = []

    def call():
        calls.append(None)
        spend(milliseconds(len(calls)))

    with Measurement(Workload(call), plan, NOWHERE, clock=CLOCK, calibrates=False) as running:
        profile = [running.sample() for _ in range(count)][-1]
        return profile, running.seconds, len(calls)


def test_the_rounds_of_a_short_call_are_spread_over_the_time_that_was_set():
    """The machine turns slow after 400 calls, which is all that 200 rounds need."""
    plan = Plan(warmup_rounds=1, measure_for=1)
    profile, seconds, _ = passes(lambda call: 0.1 if call <= 401 else 0.2, plan, 1)
    assert (profile.rounds, seconds) == (200, pytest.approx(1, rel=0.01))
    assert (profile.slots[0].time_s, profile.wall_s) == (0.0002, 0.0002)
    assert (profile.slots[0].count, profile.slots[0].min_count) == (1, 1)


def test_a_first_pass_does_not_wait_and_later_ones_last_their_time():
    _, seconds, calls = passes(lambda _: 0.1, Plan(warmup_rounds=1), 1)
    assert (seconds, calls) == (pytest.approx(0.04), 1 + 20 + 401)
    profile, seconds, _ = passes(lambda _: 0.1, Plan(warmup_rounds=1), 9)
    assert seconds == pytest.approx(0.24 * 1.5**6, rel=0.02)
    assert max(profile.passes) == 200


@pytest.mark.parametrize(
    ("milliseconds", "plan", "calls"),
    [
        (0.1, Plan(rounds=7, warmup_rounds=1), 15),
        (0.0001, Plan(warmup_rounds=1, measure_for=60), 1 + 20 + 2 + 399 * 101),
        (0, Plan(warmup_rounds=1, measure_for=60), 1 + 20 + 2 + 399 * 2),
    ],
)
def test_the_calls_between_rounds_are_bounded(milliseconds, plan, calls):
    assert passes(lambda _: milliseconds, plan, 1)[2] == calls


@pytest.mark.parametrize(
    "falling", [[], [900], [900, 200, 100, 80, 60, 50], [40 - 0.5 * n for n in range(40)][::6]]
)
def test_the_warm_up_lasts_until_times_settle(falling):
    times = iter(falling)
    profile, _ = run(Workload(lambda: spend(next(times, 20))), Plan())
    assert set(profile.slots[0].samples_s) == {0.02}
    assert profile.warnings == ()


def test_a_warm_up_that_does_not_settle_ends_and_says_so():
    times = (1000 * 0.9 ** max(number - 23, 0) for number in range(999))
    profile, _ = run(Workload(lambda: spend(next(times))), Plan())
    assert "still falling" in profile.warnings[0]


@pytest.mark.parametrize(
    ("rounds", "warmup", "calls"), [(1, 0, 1), (1, 1, 3), (4, 3, 11), (4, None, 11)]
)
def test_the_last_calls_result_is_returned(rounds, warmup, calls):
    counter = iter(range(1, 100))
    profile, result = run(Workload(lambda: next(counter)), Plan(rounds, warmup))
    assert result == calls
    assert (profile.wall_s is None) == (calls == 1)


def test_setup_and_teardown_surround_every_call_unmeasured(device):
    log = []

    def setup():
        spend(100)
        log.append("setup")
        return (cl_array.to_device(device.queue, np.ones(4)),), {"scale": 2}

    def call(data, scale):
        spend(scale)
        log.append("call")

    def teardown(data, scale):
        spend(100)
        data.get()
        log.append("teardown")

    profile, _ = run(Workload(call, setup=setup, teardown=teardown), Plan(2, 1))
    assert log == ["setup", "call", "teardown"] * 5
    assert [(s.name, s.time_s) for s in profile.slots] == [("call", 0.002)]
    assert (profile.wall_s, profile.backends) == (0.002, ())


@pytest.mark.parametrize("period", [2, 3, 10])
def test_a_copy_on_every_nth_call_is_seen(device, period):
    data, calls = cl_array.zeros(device.queue, 1, np.int32), iter(range(1000))

    def sometimes():
        spend(2)
        if next(calls) % period == 0:
            data.get()

    profile, _ = run(Workload(sometimes), Plan())
    assert copies(profile) == [("to_host", "data", 1, 4)]
    assert slot(profile, "to_host", "data").min_count == 0


def test_no_array_lives_longer_than_it_would_unprofiled(queue):
    alive_too_long, results = [], []

    def pipeline():
        alive_too_long.extend(ref for ref in results if ref() is not None)
        host = np.ones(4)
        data = cl_array.to_device(queue, host)
        result = data.get()
        watched = weakref.ref(host), weakref.ref(data)
        len(result)  # Python 3.11 refreshes a frame's snapshot at each profile event.
        del host, data
        alive_too_long.extend(ref for ref in watched if ref() is not None)
        results.append(weakref.ref(result))
        return result

    gc.disable()
    try:
        assert len(copies(measure(pipeline))) == 2
    finally:
        gc.enable()
    assert alive_too_long == []
    assert results[-1]() is None


def test_the_users_own_locals_survive(queue):
    kept = []

    def pipeline(size=4):
        settings = locals()
        cl_array.to_device(queue, np.ones(size))
        kept.append((settings["size"], "settings" in settings))

    measure(pipeline, rounds=2, warmup=0)
    assert kept == [(4, False)] * 4


def hook_state():
    classes = cl.Buffer, cl.Image, cl.MemoryMap, cl.UserEvent
    tools = [sys.monitoring.get_tool(i) for i in range(6)] if hasattr(sys, "monitoring") else []
    return (
        {name: value for name, value in vars(cl).items() if "enqueue" in name},
        dict(vars(cl._cl)),
        [dict(vars(cls)) for cls in classes],
        (sys.getprofile(), threading.getprofile(), sys.gettrace(), list(sys.meta_path), tools),
    )


@pytest.mark.parametrize("failing_call", [0, 1, 3, 8])
@pytest.mark.parametrize(
    "error", [KeyError("mine"), KeyboardInterrupt(), SystemExit(3), pytest.skip.Exception("skip")]
)
def test_an_exception_surfaces_as_itself_with_every_hook_removed(device, error, failing_call):
    before, calls = hook_state(), iter(range(100))

    def pipeline():
        device.fast()
        if next(calls) == failing_call:
            raise error

    with pytest.raises(type(error)) as caught:
        measure(pipeline)
    assert caught.value is error
    assert hook_state() == before
    assert slot(measure(device.fast), "kernel", "bump").count == 1


def test_teardown_runs_after_an_exception_and_does_not_mask_it():
    log = []

    def teardown():
        log.append("teardown")
        raise OSError

    with pytest.raises(ZeroDivisionError):
        run(Workload(lambda: 1 / 0, teardown=teardown), Plan())
    assert log == ["teardown"]


def test_a_workers_copy_after_the_call_is_pointed_out(queue):
    data = cl_array.zeros(queue, 1, np.int32)
    with ThreadPoolExecutor(1) as pool:
        workload = Workload(list, teardown=lambda: pool.submit(data.get).result())
        profile, _ = run(workload, Plan(2, 0))
    assert "between two calls" in profile.warnings[0]
