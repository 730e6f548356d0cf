"""CuPy's waits, launches, memory and compiles, against the runtime's and the pool's figures."""

import random
import threading
from functools import partial

import cupy as cp
import cupyx
import numpy as np
import pytest
from cupyx.profiler import time_range

from cuda_device import ON_GPU
from profiling import budget, count, measure
from pytest_halprof.virtual_gpu import runtime
from sample_pipelines.with_cupy import blur, solver

EMPTY_MODULE = b'{"text": "", "options": [], "names": []}'
on_the_virtual_gpu = pytest.mark.skipif(ON_GPU, reason="it reads the virtual GPU's log")
SOURCE = 'extern "C" __global__ void nothing() {}'


class PoolWatch(cp.cuda.MemoryHook):
    name, most = "PoolWatch", 0

    def malloc_postprocess(self, **details):
        self.most = max(self.most, cp.get_default_memory_pool().used_bytes())


def at_the_runtime(function):
    pool = cp.get_default_memory_pool()
    start = pool.used_bytes()
    before = runtime.log()
    with PoolWatch() as watch:
        function()
    peak, kept = max(watch.most - start, 0), pool.used_bytes() - start
    logged = {name: total - before[name] for name, total in runtime.log().items()}
    return {**logged, "peak_bytes": peak, "kept_bytes": kept}


def random_program(seed):
    x, host, leaked = cp.zeros(256, np.float32), np.zeros(256, np.float32), []
    pinned, stream = cupyx.zeros_pinned(256, np.float32), cp.cuda.get_current_stream()
    steps = [
        lambda held, n: held.append(x[:n] * 2),
        lambda held, n: held.append(cp.zeros(n, np.float32)),
        lambda held, n: held.append(x.copy()),
        lambda held, n: held.append(cp.asarray(host[:n])),
        lambda held, n: held and held.pop(n % len(held)),
        lambda held, n: leaked.append(cp.empty(n)),
        lambda held, n: float(x.sum()),
        lambda held, n: x.get(out=pinned, blocking=n % 2),
        lambda held, n: x.set(pinned if n % 2 else host),
        lambda held, n: x.data.copy_to_host(host.ctypes.data, n),
        lambda held, n: cp.cuda.Device().synchronize(),
        lambda held, n: cp.cuda.runtime.deviceSynchronize(),
        lambda held, n: stream.record().synchronize(),
        lambda held, n: stream.synchronize(),
        lambda held, n: cp.cuda.function.Module().load(EMPTY_MODULE),
    ]
    if seed % 2:
        steps.append(lambda held, n: cp.get_default_memory_pool().free_all_blocks())
    rng = random.Random(seed)
    chosen = [(rng.choice(steps), rng.randrange(1, 256)) for _ in range(25)]

    def program():
        held = []
        for step, number in chosen:
            step(held, number)

    return program


def samples():
    pixels = np.ones((8, 8), np.float32)
    return [partial(blur.blur, pixels), partial(solver.solve, pixels, steps=3)]


@on_the_virtual_gpu
def test_counts_equal_the_runtimes_on_the_samples_and_on_random_programs():
    seen = set()
    for program in (*samples(), *map(random_program, range(20))):
        calls = []
        program()
        plain = at_the_runtime(program)
        ours = count(lambda p=program, c=calls: c.append(at_the_runtime(p))).count_series
        # A program that leaks needs a new block in one call and not in the next.
        assert ours["allocations"] == tuple(call.pop("allocations") for call in calls[3:])
        del plain["allocations"]
        assert {name: set(ours[name]) for name in plain} == {n: {v} for n, v in plain.items()}
        assert calls[-1] == plain, "a counted call has an injected sync"
        seen |= {name for name, series in ours.items() if any(series)}
    assert seen >= {*plain, "allocations"}


@pytest.mark.parametrize("run", [count, measure])
def test_a_read_is_one_wait_and_our_own_syncs_are_none(run):
    x = cp.zeros(4)
    counts = run(lambda: (x + 1).get()).counts
    names = "waits", "pageable_copies", "launches", "allocations", "compiles", "kept_bytes"
    assert [counts[name] for name in names] == [1, 1, 1, 0, 0, 0]


def test_memory_is_followed_on_other_threads_and_without_a_pool():
    def on_a_thread():
        (thread := threading.Thread(target=cp.ones, args=(1024, np.uint8))).start()
        thread.join()

    assert count(on_a_thread).counts["peak_bytes"] == 1024
    with cp.cuda.using_allocator(None):
        counts = count(cp.ones, 1000, np.uint8).counts
    assert [counts[name] for name in ("peak_bytes", "kept_bytes", "allocations")] == [1000, 0, 1]


def test_memory_from_a_foreign_allocator_is_null():
    arena = cp.empty(1024, np.uint8)
    foreign = cp.cuda.PythonFunctionAllocator(lambda *_: arena.data.ptr, lambda *_: None)
    with cp.cuda.using_allocator(foreign.malloc):
        profile = count(cp.ones, 1000, np.uint8)
    assert (profile.counts["launches"], profile.counts["peak_bytes"]) == (1, None)
    assert "another library's allocator" in budget(profile, max_peak_bytes=0).reason


def test_a_kernel_is_compiled_in_the_first_calls_only():
    counts = count(cp.RawKernel(f"{SOURCE} // first", "nothing"), (1,), (1,), ()).counts
    assert (counts["first_compiles"], counts["compiles"]) == (1, 0)


def test_a_call_of_a_cuda_library_is_one_launch():
    x = cp.zeros(4, np.float32)
    square = x.reshape(2, 2)
    assert count(x.sort).counts["launches"] == 1
    assert count(lambda: square.dot(square)).counts["launches"] == 1


def test_a_graphs_replay_is_one_launch_and_its_capture_none():
    x, stream = cp.zeros(4), cp.cuda.Stream(non_blocking=True)
    x += 1

    def capture_and_replay():
        with stream:
            stream.begin_capture()
            for _ in range(3):
                cp.add(x, 1, out=x)
            stream.end_capture().launch()

    assert count(capture_and_replay).counts["launches"] == 1


def test_nvtx_ranges_are_regions():
    @time_range()
    def decode(x):
        return float(x[0])

    def pipeline(x):
        cp.cuda.nvtx.RangePush("prefill")
        x += 1
        cp.cuda.nvtx.RangePop()
        decode(x)

    regions = count(pipeline, cp.zeros(4)).regions
    figures = {name: (max(c["launches"]), max(c["waits"])) for name, c in regions.items()}
    assert figures == {"decode": (0, 1), "prefill": (1, 0)}
