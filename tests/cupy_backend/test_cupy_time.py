"""Time lands on the func that caused it. Kernels here take a known time."""

import contextlib
import ctypes
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import cupy as cp
import pytest

from cuda_device import pause, pause_kernel
from profiling import budget, copies, measure, paths, slot
from pytest_halprof import HalprofError
from pytest_halprof.backends.cupy import hooks

STREAMS = {
    "null": contextlib.nullcontext,
    "blocking": cp.cuda.Stream,
    "non-blocking": lambda: cp.cuda.Stream(non_blocking=True),
    "per-thread": lambda: cp.cuda.Stream.ptds,
}


def slow():
    pause(40)


def fast():
    pause(10)


def download(data):
    return data.get()


def milliseconds(profile, kind, name):
    return slot(profile, kind, name).time_s * 1e3


def assert_attributed_apart(profile):
    """A kernel cannot finish early, and a misplaced 40 ms would make the 10 ms one 5x as long."""
    assert milliseconds(profile, "func", "slow") >= 39.5
    assert 9.5 <= milliseconds(profile, "func", "fast") < 45
    assert milliseconds(profile, "to_host", "data") < 9


@pytest.mark.parametrize("stream", STREAMS)
def test_slow_fast_get(stream):
    def pipeline(data):
        with STREAMS[stream]():
            slow()
            fast()
            return download(data)

    profile = measure(pipeline, cp.ones(4))
    assert_attributed_apart(profile)
    assert "pipeline/slow/pause_kernel" in paths(profile)
    assert profile.wall_s >= 0.0495


@pytest.mark.parametrize("stream", STREAMS)
def test_wall_time_waits_for_a_function_that_does_not(stream):
    still_running = []

    def pipeline():
        with STREAMS[stream]():
            slow()
            still_running.append(not cp.cuda.get_current_stream().done)

    assert measure(pipeline).wall_s >= 0.0395
    assert not any(still_running[:7])
    assert any(still_running[7:])


@pytest.mark.parametrize("stream", ["null", "non-blocking", "per-thread"])
def test_worker_threads(stream):
    def work(data):
        with STREAMS[stream]():
            slow()
            fast()
            download(data)

    with ThreadPoolExecutor(1) as pool:
        assert_attributed_apart(measure(lambda data: pool.submit(work, data).result(), cp.ones(4)))


def unseen_pause(milliseconds):
    """As cuBLAS does: allocate a result, then launch without passing the hook."""
    cp.empty(1)
    argument = ctypes.c_longlong(int(milliseconds * 1e6))
    arguments = ctypes.c_void_p(ctypes.addressof(argument))
    stream = cp.cuda.get_current_stream().ptr
    launch = hooks.installed().real["launchKernel"]
    launch(pause_kernel().kernel.ptr, *[1] * 6, 0, stream, ctypes.addressof(arguments), 0)


@pytest.mark.parametrize("stream", STREAMS)
def test_work_that_bypasses_the_hook_is_attributed_to_its_func(stream):
    def slow():
        unseen_pause(40)

    def pipeline(data):
        with STREAMS[stream]():
            slow()
            fast()
            unseen_pause(40)
            return data.get()

    profile = measure(pipeline, cp.ones(4))
    assert_attributed_apart(profile)
    assert milliseconds(profile, "func", "pipeline") >= 89
    assert slot(profile, "kernel", "pause_kernel").count == 1
    assert "cannot see copies inside cuBLAS" in profile.blind_spots[0]


def test_a_pipeline_of_only_unseen_work_is_still_filed_under_its_device():
    profile = measure(unseen_pause, 10)
    assert (profile.backends, len(profile.devices)) == (("cupy",), 1)
    assert profile.wall_s >= 0.0095


@pytest.mark.parametrize("asks_for_the_stream", [True, False], ids=["as cuFFT", "handed one"])
def test_a_librarys_work_that_allocates_nothing_is_waited_for(asks_for_the_stream):
    pause(0)
    kernel, launch = pause_kernel().kernel.ptr, hooks.installed().real["launchKernel"]
    nanoseconds = ctypes.c_longlong(40_000_000)
    arguments = ctypes.c_void_p(ctypes.addressof(nanoseconds))

    def in_place():
        stream = cp.cuda.stream.get_current_stream().ptr if asks_for_the_stream else 0
        launch(kernel, *[1] * 6, 0, stream, ctypes.addressof(arguments), 0)

    profile = measure(in_place, rounds=2)
    assert min(profile.wall_s, slot(profile, "func", "in_place").time_s) >= 0.0395
    assert profile.backends == ("cupy",) * asks_for_the_stream


def test_a_kernel_budget_is_not_met_at_zero_by_a_librarys_launch():
    def library():
        unseen_pause(1)

    def on_the_host():
        pass

    profile = measure(lambda: (library(), on_the_host(), fast()))
    scopes = "library", "on_the_host", "fast"
    outcomes = [budget(profile, kernel="*", within=name, max_count=1).outcome for name in scopes]
    assert outcomes == ["unobservable", "passed", "passed"]


def test_a_test_that_does_not_use_cupy_is_host_only():
    cp.ones(1)
    assert measure(sorted, [2, 1]).backends == ()


def test_kernels_by_name_and_fills_as_time_of_their_func():
    square = cp.ElementwiseKernel("float32 x", "float32 y", "y = x * x", "square")
    data = cp.ones(4, cp.float32)
    square(data)  # Compiled before the measurement, and still known by name.

    def pipeline():
        cp.zeros(4)
        return square(square(data)) + data

    kernels = [(s.name, s.count, s.func) for s in measure(pipeline).slots if s.kind == "kernel"]
    assert kernels == [
        ("square", 2, "pipeline"),
        ("cupy_add__float32_float32_float32", 1, "pipeline"),
    ]


@pytest.mark.parametrize("non_blocking", [True, False])
@pytest.mark.parametrize("captured_inside", [True, False])
def test_a_graph_is_captured_undisturbed_and_launched_as_one_kernel(non_blocking, captured_inside):
    stream, counter = cp.cuda.Stream(non_blocking=non_blocking), cp.zeros(1, cp.int32)
    with stream:
        pause(0)
        counter += 0
    stream.synchronize()

    def increment():
        cp.add(counter, 1, out=counter)

    def capture():
        with stream:
            stream.begin_capture()
            fast()
            increment()
            fast()
            return stream.end_capture()

    def pipeline(graph):
        (graph or capture()).launch(stream)

    profile = measure(pipeline, None if captured_inside else capture())
    assert [(s.name, s.count) for s in profile.slots if s.kind == "kernel"] == [("<graph>", 1)]
    assert milliseconds(profile, "kernel", "<graph>") >= 19.5
    assert (int(counter[0]), profile.warnings) == (12, ())


def test_a_capture_that_is_left_open_fails_the_measurement():
    stream = cp.cuda.Stream(non_blocking=True)
    pause(0)
    stream.begin_capture()
    try:
        with pytest.raises(HalprofError, match="capture is still open"):
            measure(fast)
    finally:
        stream.end_capture()


def test_work_beside_a_capture_leaves_its_funcs_without_a_time():
    stream = cp.cuda.Stream(non_blocking=True)
    pause(0)

    def pipeline():
        stream.begin_capture()
        fast()
        stream.end_capture()

    profile = measure(pipeline, rounds=2)
    assert [(s.name, s.count, s.time_s) for s in profile.slots] == [
        (name, 1, None) for name in ("pipeline", "fast", "pause_kernel")
    ]


def test_a_host_callback_is_not_made_to_wait_for_the_device():
    called = threading.Semaphore(0)

    def callback(_):
        called.release()

    def pipeline():
        fast()
        cp.cuda.get_current_stream().launch_host_func(callback, 0)
        assert called.acquire(timeout=20)

    assert copies(measure(pipeline)) == []


def test_several_devices():
    if cp.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two devices")

    def slow():
        with cp.cuda.Device(1):
            unseen_pause(40)

    def pipeline(data):
        slow()
        assert cp.cuda.Device().id == 0
        fast()
        with cp.cuda.Device(1):
            return download(data.copy())

    profile = measure(pipeline, cp.ones(4))
    assert_attributed_apart(profile)
    assert copies(profile) == [("to_host", "data", 1, 32)]


def test_unseen_work_stays_with_its_func_while_another_thread_is_busy():
    def slow():
        unseen_pause(40)

    def chatter(stop):
        with cp.cuda.Stream(non_blocking=True):
            while not stop.is_set():
                pause(2)
                stop.wait(0.0002)

    def pipeline(data):
        stop = threading.Event()
        thread = threading.Thread(target=chatter, args=(stop,))
        thread.start()
        slow()
        download(data)
        stop.set()
        thread.join()

    assert milliseconds(measure(pipeline, cp.ones(4)), "func", "slow") >= 39.5


def test_a_host_only_worker_is_counted_and_never_touches_cuda(monkeypatch):
    callers, real = set(), cp.cuda.runtime.getDevice
    spy = lambda: callers.add(threading.get_ident()) or real()  # noqa: E731
    monkeypatch.setattr(hooks.installed().runtime, "getDevice", spy)

    def helper():
        pass

    def pipeline():
        cp.ones(2)
        thread = threading.Thread(target=helper)
        thread.start()
        thread.join()

    assert slot(measure(pipeline), "func", "helper").count == 1
    assert callers == {threading.get_ident()}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_never_touches_cuda(monkeypatch):
    runtime, parent = hooks.installed().runtime, os.getpid()
    real = runtime.getDevice
    monkeypatch.setattr(
        runtime, "getDevice", lambda: real() if os.getpid() == parent else os._exit(3)
    )

    def decode():
        pass

    def pipeline():
        cp.ones(2)
        child = multiprocessing.get_context("fork").Process(target=decode)
        child.start()
        child.join()
        assert child.exitcode == 0

    assert "decode" not in paths(measure(pipeline, rounds=2))
