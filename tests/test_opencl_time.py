"""Time lands on the func that caused it. Every effect here is 5x or more."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

from devices import SLOW_S
from profiling import copies, funcs, measure, paths, slot, spend

OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


def slow_stage(device, queue, **options):
    return device.slow(queue, **options)


def fast_stage(device, queue, **options):
    return device.fast(queue, **options)


def download(device, queue, **options):
    out = np.empty(4, np.uint32)
    return cl.enqueue_copy(queue, out, device.state, **options)


def assert_slow_stage_holds_the_time(profile):
    slow = slot(profile, "func", "slow_stage").time_s
    assert slow > SLOW_S / 5
    assert slow / 2 < slot(profile, "kernel", "spin").time_s <= slow
    for other in profile.slots:
        if other.name == "fast_stage" or other.kind == "to_host":
            assert other.time_s < slow / 10, other.name
    assert profile.wall_s > SLOW_S / 5


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("properties", [0, OUT_OF_ORDER])
def test_slow_fast_copy(device, properties, blocking):
    queue = cl.CommandQueue(device.context, properties=properties)

    def pipeline():
        first = slow_stage(device, queue)
        second = fast_stage(device, queue, wait_for=[first])
        return download(device, queue, wait_for=iter([second]), is_blocking=blocking)

    profile = measure(pipeline)
    assert_slow_stage_holds_the_time(profile)
    assert copies(profile) == [("to_host", "out", 1, 16)]
    assert slot(profile, "kernel", "spin").func == "slow_stage"
    assert profile.backends == ("opencl",)


def test_a_function_that_returns_without_waiting(device, queue):
    def pipeline():
        slow_stage(device, queue)
        fast_stage(device, queue)

    assert_slow_stage_holds_the_time(measure(pipeline))


def test_queues_that_are_created_inside_the_call(device):
    def pipeline():
        slow_stage(device, cl.CommandQueue(device.context))

    assert_slow_stage_holds_the_time(measure(pipeline))


@pytest.mark.filterwarnings("error")
def test_several_queues_one_of_them_in_a_with_block(device, queue):
    def pipeline():
        with cl.CommandQueue(device.context) as other:
            first = slow_stage(device, other)
            fast_stage(device, queue, wait_for=[first])
        download(device, queue)

    assert_slow_stage_holds_the_time(measure(pipeline))


def test_wall_rounds_have_no_injected_sync(device, queue):
    finished = []

    def pipeline():
        finished.append(device.slow().command_execution_status == 0)

    measure(pipeline)
    assert all(finished[:7])
    assert not all(finished[7:])


@pytest.mark.parametrize("in_setup", [False, True])
def test_earlier_work_is_attributed_to_nobody(device, queue, in_setup):
    def queue_work():
        for _ in range(10):
            device.slow()

    if not in_setup:
        queue_work()
    setup = queue_work if in_setup else None
    profile = measure(download, device, queue, rounds=1, warmup=0, setup=setup)
    assert profile.synced_s < 2 * SLOW_S


def test_a_launch_from_a_c_library_is_attributed_to_its_func(device, queue):
    maps = Path("/proc/self/maps")
    if not maps.exists():
        pytest.skip("finds the OpenCL loader through /proc")
    loader = next(word for word in maps.read_text().split() if "/libOpenCL" in word)
    launch = ctypes.CDLL(loader).clEnqueueNDRangeKernel
    pointers = [ctypes.c_void_p(thing.int_ptr) for thing in (queue, device.spin)]
    device.slow().wait()

    def library_stage():
        assert launch(*pointers, 1, None, (ctypes.c_size_t * 1)(1), None, 0, None, None) == 0

    def pipeline():
        library_stage()
        fast_stage(device, queue)
        download(device, queue)

    profile = measure(pipeline)
    slow = slot(profile, "func", "library_stage").time_s
    assert slow > SLOW_S / 5
    assert slot(profile, "func", "fast_stage").time_s < slow / 10
    assert slot(profile, "to_host", "out").time_s < slow / 10


def test_copies_are_excluded_from_funcs(device, queue, monkeypatch):
    real = cl._cl._enqueue_read_buffer
    monkeypatch.setattr(cl._cl, "_enqueue_read_buffer", lambda *a, **k: spend(7) or real(*a, **k))

    def pipeline():
        spend(1)
        download(device, queue)

    profile = measure(pipeline, scripted=True)
    assert funcs(profile) == {"pipeline": (1, 1), "download": (1, 0)}
    assert (slot(profile, "to_host", "out").time_s, profile.synced_s) == (0.007, 0.008)


@pytest.mark.parametrize("pool_exists", [True, False])
def test_launches_from_worker_threads(device, queue, pool_exists):
    def submit(pool):
        pool.submit(slow_stage, device, queue).result()
        pool.submit(download, device, queue).result()

    def pipeline():
        if pool_exists:
            return submit(shared_pool)
        with ThreadPoolExecutor(2) as pool:
            return submit(pool)

    with ThreadPoolExecutor(1) as shared_pool:
        profile = measure(pipeline)
    assert_slow_stage_holds_the_time(profile)
    assert "pipeline/submit/slow_stage/spin" in paths(profile)
    assert slot(profile, "to_host", "out").func == "download"


def test_threads_that_share_a_queue_are_counted_exactly_and_attributed_apart(device, queue):
    def chatter():
        for _ in range(25):
            download(device, queue)

    def pipeline():
        threads = [threading.Thread(target=chatter) for _ in range(4)]
        threads.append(threading.Thread(target=slow_stage, args=(device, queue)))
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    profile = measure(pipeline)
    out = slot(profile, "to_host", "out")
    assert (out.min_count, out.count, out.bytes) == (100, 100, 1600)
    assert slot(profile, "kernel", "spin").time_s > SLOW_S / 5
