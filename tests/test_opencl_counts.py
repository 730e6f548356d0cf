"""PyOpenCL's waits, launches, memory and builds, against the driver's and the pools' figures."""

import gc
import random
import sys
from functools import partial

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from pyopencl import tools

from devices import OpenCL
from opencl_layer import at_the_driver, both_ways, under_the_layer
from profiling import budget, count, measure

KIB = 1024
FLAGS = cl.mem_flags.READ_WRITE


def random_program(seed):
    from pyopencl import wait_for_events

    device, host, leaked = OpenCL.shared(), np.zeros(KIB, np.uint8), []
    queue, allocator = device.queue, tools.ImmediateAllocator(device.queue)
    scratch, source = device.buffer(KIB), "kernel void nothing() {}"
    steps = [
        lambda held, n: held.append(device.buffer(n)),
        lambda held, n: held.append(allocator(n)),
        lambda held, n: held.append(
            cl.Buffer(device.context, FLAGS | cl.mem_flags.COPY_HOST_PTR, hostbuf=host[:n])
        ),
        lambda held, n: held and held.pop(n % len(held)),
        lambda held, n: held and held.pop().release(),
        lambda held, n: leaked.append(device.buffer(n)),
        lambda held, n: device.fast(),
        lambda held, n: device.fast().wait(),
        lambda held, n: wait_for_events([device.fast(), device.fast()]),
        lambda held, n: queue.finish(),
        lambda held, n: cl.enqueue_copy(queue, host[:n], scratch, is_blocking=n % 2 > 0),
        lambda held, n: cl.enqueue_copy(queue, scratch, host[:n], is_blocking=n % 2 > 0),
        lambda held, n: cl.enqueue_copy(queue, scratch, device.state, byte_count=16),
        lambda held, n: cl.enqueue_fill_buffer(queue, scratch, np.uint8(0), 0, n),
        lambda held, n: (cl_array.to_device(queue, host[:n]) * 2).get(),
        lambda held, n: n % 16 or cl.Program(device.context, source).build(),
    ]
    rng = random.Random(seed)
    chosen = [(rng.choice(steps), rng.randrange(1, KIB)) for _ in range(25)]

    def program():
        held = []
        for step, number in chosen:
            step(held, number)

    return program


def programs_both_ways():
    from sample_pipelines.opencl import blur, solver

    queue, pixels = OpenCL.shared().queue, np.ones((32, 32), np.float32)
    samples = [
        partial(blur.blur, queue, blur.build(queue.context), pixels),
        partial(solver.solve, queue, solver.build(queue.context), pixels, steps=5),
    ]
    inside = []
    count(lambda: inside.append(at_the_driver(samples[1])))
    return inside[-1], [both_ways(f) for f in (*samples, *map(random_program, range(25)))]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a loader that has layers")
def test_counts_equal_the_drivers_on_the_samples_and_on_random_programs(tmp_path):
    while_counted, pairs = under_the_layer(programs_both_ways, tmp_path)
    for theirs, ours in pairs:
        assert ours == theirs
    assert all(any(theirs[name] for theirs, _ in pairs) for name in pairs[0][0])
    assert while_counted == pairs[1][0], "a counted call has an injected sync"


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["buffers", "svm"])
def test_memory_from_a_pool_equals_the_pools_own_figures(queue, kind, seed):
    if kind == "svm":
        pool = tools.SVMPool(tools.SVMAllocator(queue.context, 0, FLAGS, queue))
    else:
        pool = tools.MemoryPool(tools.ImmediateAllocator(queue))
    rng, leaked, seen = random.Random(seed), [], {}
    sizes = [rng.choice([0, rng.randrange(1, 10_000)]) for _ in range(30)]

    def program():
        start, held, most = pool.active_bytes, [OpenCL.shared().fast()], 0
        for size in sizes:
            held.append(pool(size)) if size else held[1:] and held.pop()
            most = max(most, pool.active_bytes - start)
        del held
        leaked.append(pool(seed + 1))
        seen.update(peak_bytes=most, kept_bytes=pool.active_bytes - start)

    counts = count(program).counts
    assert {name: counts[name] for name in seen} == seen


def test_a_pool_reaches_the_driver_only_once_it_is_emptied(device):
    pool = tools.MemoryPool(tools.ImmediateAllocator(device.queue))

    def step(empties):
        device.fast()
        pool.allocate(KIB)
        empties and pool.free_held()

    assert [count(step, empties).counts["allocations"] for empties in (False, True)] == [0, 1]


@pytest.mark.parametrize("timed", [False, True])
def test_our_own_syncs_buffers_and_calibration_never_count(device, timed):
    profile = measure(device.fast) if timed else count(device.fast)
    zeros = "waits", "peak_bytes", "kept_bytes", "allocations", "compiles", "first_compiles"
    assert [profile.counts[name] for name in ("launches", *zeros)] == [1, *[0] * len(zeros)]
    assert [profile.counts[name] for name in ("pageable_copies", "graphs", "op_bytes")] == [
        None
    ] * 3
    assert budget(profile, max_pageable_copies=0).outcome == "unobservable"


def test_launches_that_the_quick_path_times_are_counted_too(device):
    def loop():
        for _ in range(50):
            device.fast()

    assert measure(loop).count_series["launches"] == (50,) * 5


def test_a_map_waits_and_is_no_launch(device):
    def touch(flags):
        array, _ = cl.enqueue_map_buffer(device.queue, device.state, flags, 0, (4,), np.uint32)
        array.base.release()

    for flags in (cl.map_flags.READ, cl.map_flags.WRITE_INVALIDATE_REGION):
        counts = count(touch, flags).counts
        assert (counts["waits"], counts["launches"]) == (1, 0)


def test_an_arrays_pruning_of_old_events_is_no_wait(queue):
    profile = count(cl_array.zeros(queue, 4, np.float32).fill, 1, calls=20)
    assert (profile.counts["waits"], profile.warnings) == (0, ())


def with_a_cycle(device, garbage):
    node = {"buffer": device.buffer(KIB)}
    node["self"] = node
    del node
    [[] for _ in range(garbage)]  # Enough of them start a collection.
    device.fast()
    return device.buffer(KIB)


@pytest.mark.parametrize("garbage", [0, 5000])
@pytest.mark.parametrize("threshold", [0, 1, 700])
def test_memory_does_not_depend_on_when_garbage_is_collected(device, garbage, threshold):
    before = gc.get_threshold()
    gc.set_threshold(threshold)
    try:
        series = count(with_a_cycle, device, garbage).count_series
    finally:
        gc.set_threshold(*before)
    assert (set(series["peak_bytes"]), set(series["kept_bytes"])) == ({2 * KIB}, {0})


def test_a_collection_that_the_code_asks_for_frees_memory(device):
    def collecting():
        with_a_cycle(device, 5000)
        gc.collect()
        return device.buffer(2 * KIB)

    assert count(collecting).counts["peak_bytes"] == 2 * KIB


def test_memory_from_before_the_measurement_does_not_lower_the_peak(device):
    earlier = [device.buffer(KIB) for _ in range(8)]

    def step():
        earlier.pop()
        return device.fast(), device.buffer(KIB)

    assert count(step).counts["peak_bytes"] == KIB


def test_neither_the_result_nor_replaced_state_nor_what_setup_clears_is_kept(device):
    state, cache = {}, []

    def step():
        state["buffer"] = device.buffer(KIB)
        cache.append(device.buffer(KIB))
        return device.fast(), device.buffer(KIB)

    assert count(step, setup=cache.clear).counts["kept_bytes"] == 0
    assert count(step).counts["kept_bytes"] == KIB


def test_the_peak_of_a_func_is_over_what_was_in_use_as_it_began(device):
    def stage():
        return device.fast(), device.buffer(KIB)

    def pipeline():
        large = device.buffer(8 * KIB)
        stage()
        stage()
        return large

    profile = count(pipeline)
    assert budget(profile, max_peak_bytes=0).actual == 9 * KIB
    assert budget(profile, max_peak_bytes=0, within="stage").actual == KIB
