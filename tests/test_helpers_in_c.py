"""The C helpers only make things cheaper: a profile is the same with them and without."""

import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pyopencl as cl
import pytest

from profiling import budget, funcs, measure, paths, slot, spend
from pytest_halprof.profiler import recorder
from pytest_halprof.profiler.tracing import trackers


@pytest.fixture(params=[True, False], ids=["compiled", "not compiled"])
def is_compiled(request, monkeypatch):
    if not request.param:
        for name in ("_relaunch", "tracing._profile_filter"):
            monkeypatch.setitem(sys.modules, f"pytest_halprof.profiler.{name}", None)
    trackers._helper.cache_clear()
    yield request.param
    trackers._helper.cache_clear()


@pytest.fixture
def launch_cost(monkeypatch):
    """Each launch takes a scripted 10 us."""
    real = cl._cl.enqueue_nd_range_kernel

    def launch(*args, **options):
        spend(0.01)
        return real(*args, **options)

    monkeypatch.setattr(cl._cl, "enqueue_nd_range_kernel", launch)


def test_repeated_launches_are_attributed_to_their_own_funcs(
    device, is_compiled, launch_cost, monkeypatch
):
    general, calls = recorder.Recorder.kernel, []
    monkeypatch.setattr(recorder.Recorder, "kernel", lambda *a: calls.append(1) or general(*a))

    def step():
        spend(1)
        device.fast()

    def pipeline():
        for _ in range(10):
            step()
            device.fast()
            device.fast()

    profile = measure(pipeline, scripted=True, rounds=2, warmup=0)
    assert funcs(profile) == {"pipeline": (1, 10.3), "step": (10, 10.1)}
    kernels = {s.func: (s.count, s.time_s) for s in profile.slots if s.kind == "kernel"}
    assert kernels == {"step": (10, 0.0001), "pipeline": (20, 0.0002)}
    assert paths(profile) == ["pipeline", "pipeline/step", "pipeline/step/bump", "pipeline/bump"]
    on_the_timeline = 30
    assert (sum(calls) - on_the_timeline <= 3) == is_compiled


def test_a_repeated_launch_that_raises_leaves_the_turn_free(device, queue, is_compiled):
    def pipeline():
        device.fast()
        device.fast()
        with pytest.raises(cl.LogicError, match="INVALID_WORK"):
            device.bump(queue, (3,), (2,), device.state)
        worker = threading.Thread(target=device.fast, daemon=True)
        worker.start()
        worker.join(60)
        device.fast()

    assert slot(measure(pipeline), "kernel", "bump").count == 4


def test_a_repeated_launch_behind_a_gate_is_not_waited_for(device, is_compiled):
    def pipeline():
        device.fast()
        device.fast()
        gate = cl.UserEvent(device.context)
        device.fast(wait_for=[gate])
        device.fast()
        gate.set_status(cl.command_execution_status.COMPLETE)

    assert slot(measure(pipeline), "kernel", "bump").count == 4


def test_a_hook_that_was_kept_is_idle_afterwards_and_works_in_the_next_measurement(
    device, is_compiled
):
    kept = []
    measure(lambda: kept.append((cl.enqueue_nd_range_kernel,)) or device.fast(), rounds=1, warmup=0)

    def launch_twice():
        for _ in range(2):
            kept[0][0](device.queue, device.bump, (1,), None).wait()

    launch_twice()
    assert slot(measure(launch_twice), "kernel", "bump").count == 2


def test_repeated_launches_leak_nothing(device):
    def pipeline():
        for _ in range(2000):
            device.fast()

    measure(pipeline, rounds=1, warmup=0)
    gc.collect()
    before = sys.getrefcount(device.bump), sys.getallocatedblocks()
    measure(pipeline, rounds=3, warmup=0)
    gc.collect()
    after = sys.getrefcount(device.bump), sys.getallocatedblocks()
    assert after[0] == before[0]
    assert after[1] < before[1] + 1000


def test_no_budget_passes_on_a_func_that_ran_on_a_running_pool(is_compiled):
    def job():
        pass

    with ThreadPoolExecutor(1) as pool:
        result = budget(measure(lambda: pool.submit(job).result()), func="job", max_count=0)
    is_seen = is_compiled or sys.version_info >= (3, 12)
    assert result.outcome == ("exceeded" if is_seen else "unobservable")


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="only Python 3.11 has room for just one")
def test_another_profiler_is_noticed_though_it_puts_ours_back(is_compiled):
    def pipeline():
        ours = sys.getprofile()
        sys.setprofile(None)
        sys.setprofile(ours)

    assert measure(pipeline).warnings[0].startswith("Another profiler ran")
    assert not measure(spend, 1).warnings


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="only Python 3.11 uses this helper")
def test_reaching_other_threads_runs_no_audit_hook_during_which_one_could_end():
    script = """if True:
        import sys, threading
        from pytest_halprof.profiler.tracing._profile_filter import replace_on_other_threads
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        events = []
        sys.addaudithook(lambda event, _: events.append(event))
        replace_on_other_threads(None, ignore := lambda *_: None)
        replace_on_other_threads(ignore, None)
        assert "sys.setprofile" not in events
    """
    subprocess.run([sys.executable, "-c", script], check=True)
