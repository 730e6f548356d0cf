"""Memory is the caching allocator's own, whatever it happens to have cached."""

import gc
import random

import pytest
import torch

from profiling import budget, count
from pytest_halprof.backends.torch.versions import release

x = torch.ones(300, 300, device="cuda")


@pytest.mark.parametrize("seed", range(5))
def test_the_peak_equals_the_allocators_on_random_programs(seed):
    steps = [torch.sin, torch.sort, torch.sum, lambda t: t.T.reshape(-1), lambda t: t @ t]
    chosen = random.Random(seed).choices(steps, k=12)

    def program():
        held = []
        for step in chosen:
            held = [*held[-2:], step(x)]

    def requested(figure):
        return torch.cuda.memory_stats()[f"requested_bytes.all.{figure}"]

    peak = count(program).counts["peak_bytes"]
    torch.cuda.reset_peak_memory_stats()
    program()
    assert peak == requested("peak") - requested("current") > 0


def test_a_larger_cached_block_does_not_raise_the_peak():
    size = 12 << 20
    torch.cuda.empty_cache()
    torch.empty(size + (2 << 20), dtype=torch.uint8, device="cuda")
    wanted = size + (1 << 20) + 512
    profile = count(lambda: torch.empty(wanted, dtype=torch.uint8, device="cuda"))
    assert profile.counts["peak_bytes"] == wanted


@pytest.mark.parametrize("threshold", [1, 100_000])
def test_the_peak_does_not_depend_on_the_collector(threshold):
    def program():
        for _ in range(4):
            cycle = [x + 1]
            cycle.append(cycle)

    before = gc.get_threshold()
    gc.set_threshold(threshold)
    try:
        counts = count(program).counts
    finally:
        gc.set_threshold(*before)
    assert (counts["peak_bytes"], counts["kept_bytes"]) == (4 * x.nbytes, 0)


def test_a_leak_is_counted():
    kept = []
    assert count(lambda: kept.append(x.sum())).counts["kept_bytes"] == 4


@pytest.mark.filterwarnings("ignore:.*_set_allocator_settings")
@pytest.mark.parametrize("is_expandable", [False, True])
def test_emptying_the_cache_costs_an_allocation(is_expandable):
    if is_expandable and release() < (2, 9):
        pytest.skip("the virtual driver lacks functions that older versions ask for")

    def step():
        torch.cuda.empty_cache()
        torch.empty(64 << 20, dtype=torch.uint8, device="cuda")

    torch.cuda.memory._set_allocator_settings(f"expandable_segments:{is_expandable}")
    try:
        assert count(step).counts["allocations"] == 1
    finally:
        torch.cuda.memory._set_allocator_settings("expandable_segments:False")
        torch.cuda.empty_cache()
    assert count(torch.neg, x).counts["allocations"] == 0


def test_without_the_caching_allocator_memory_is_not_observed(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_allocator_backend", lambda: "cudaMallocAsync")
    profile = count(torch.neg, x)
    assert (profile.counts["peak_bytes"], profile.counts["launches"]) == (None, 1)
    assert "caching allocator" in budget(profile, max_peak_bytes="1GiB").reason
