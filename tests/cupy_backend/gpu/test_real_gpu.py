"""What only a real GPU can show. `make test-gpu` collects these."""

import statistics

import cupy as cp
import cupyx
import numpy as np
import pytest

from cuda_device import pause
from gpu_choice import IS_REHEARSAL
from profiling import copies, measure, slot

SIDE = 512 if IS_REHEARSAL else 8192
LIBRARIES = {
    "cuBLAS": lambda x: x @ x,
    "cuFFT": lambda x: cp.fft.fft2(x),
    "CUB": lambda x: x.sum(),
}


def seconds_by_events(function, *args):
    def once():
        start, stop = cp.cuda.Event(), cp.cuda.Event()
        start.record()
        function(*args)
        stop.record()
        stop.synchronize()
        return cp.cuda.get_elapsed_time(start, stop) / 1e3

    return statistics.median(once() for _ in range(7))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_librarys_work_is_attributed_to_its_func_and_not_to_the_next_copy(library):
    matrix, small = cp.ones((SIDE, SIDE), cp.float32), cp.ones(1)

    def stage():
        for _ in range(50 if library == "CUB" else 5):
            LIBRARIES[library](matrix)

    def pipeline():
        stage()
        return small.get()

    profile = measure(pipeline)
    attributed = slot(profile, "func", "stage").time_s
    assert 1 / 5 < attributed / seconds_by_events(stage) < 5
    assert slot(profile, "to_host", "small").time_s < attributed / 10
    assert copies(profile) == [("to_host", "small", 1, 8)]


def test_attribution_agrees_with_cuda_events():
    def first():
        pause(40)

    def second():
        pause(4)

    profile = measure(lambda: (first(), second()))
    for stage in (first, second):
        attributed = slot(profile, "func", stage.__name__).time_s
        assert 0.9 < attributed / seconds_by_events(stage) < 5


def test_pinned_and_pageable_copies_are_timed_whole():
    """A copy to pinned memory returns at once, so without a sync it would seem to take no time."""
    length = 2**24 if IS_REHEARSAL else 2**28
    data = cp.ones(length, cp.uint8)
    hosts = {"pinned": cupyx.zeros_pinned(length, np.uint8), "pageable": np.ones(length, np.uint8)}
    seconds = {}
    for kind, out in hosts.items():
        profile = measure(lambda out: data.get(out=out, blocking=False), out)
        assert copies(profile) == [("to_host", "data", 1, length)]
        seconds[kind] = slot(profile, "to_host", "data").time_s
        assert 1 / 5 < seconds[kind] / seconds_by_events(data.get, None, "C", out, False) < 5
    assert seconds["pinned"] < 5 * seconds["pageable"]
