"""Halide's waits, launches, memory and compiles, against the driver's figures."""

import random
from functools import partial

import halide as hl
import numpy as np
import pytest

from halide_pipelines import BYTES, OPENCL, SIZE, Chain, empty, on_gpu, x, xi, y, yi
from opencl_layer import both_ways, under_the_layer
from profiling import budget, count


def random_pipeline(seed):
    rng, func, kept = random.Random(seed), hl.Func(), []
    func[x, y] = hl.f32(x + y)
    for stage in range(4):
        on_gpu(func) if not stage or rng.random() < 0.6 else func.compute_root()
        previous, func = func, hl.Func()
        func[x, y] = previous[x, y] + previous[x + 8 * rng.randrange(2), y]
    func[x, y] += 1
    on_gpu(func).update().gpu_tile(x, y, xi, yi, 8, 8)
    return lambda: kept.extend([func.realize(SIZE, OPENCL)] * (seed % 2))


def pipelines_both_ways():
    return [both_ways(random_pipeline(seed)) for seed in range(2)]


def test_counts_equal_the_drivers_on_random_pipelines(tmp_path):
    pairs = under_the_layer(pipelines_both_ways, tmp_path)
    for theirs, ours in pairs:
        # Halide makes a copy block by a finish after it, and also finishes before some.
        assert ours.pop("waits") == ours["copies_to_device"] + ours["copies_to_host"]
        assert ours == {name: theirs[name] for name in ours}
    assert [ours["kept_bytes"] for _, ours in pairs] == [0, BYTES]


def test_launches_and_memory_belong_to_their_funcs(gpu):
    chain = Chain(steps=2)

    def pipeline():
        chain.output.realize(output := empty(), gpu)
        output.device_sync()

    profile = count(pipeline)
    counts = profile.counts
    assert [counts[name] for name in ("launches", "waits", "kept_bytes", "compiles")] == [
        3,
        3,
        0,
        0,
    ]
    assert counts["peak_bytes"] == 2 * BYTES
    assert counts["allocations"] == (4 if gpu == OPENCL else None)
    assert budget(profile, max_launches=0, within="B").actual == 1
    assert budget(profile, max_peak_bytes=0, within="B").outcome == "unobservable"


def test_only_the_users_compiles_count():
    counts = count(partial(Chain("A", steps=2).output.realize, SIZE, OPENCL)).counts
    assert (counts["first_compiles"], counts["compiles"]) == (1, 0)


@pytest.mark.parametrize("how", ["realize", "compile_jit"])
def test_a_pipeline_that_is_built_in_each_call_counts(how):
    def pipeline():
        hl.Buffer(np.ones(4)).copy_to_device(OPENCL)
        func = hl.Func()
        func[x] = x
        func.realize([1]) if how == "realize" else (func.compile_jit(), func.compile_jit())

    assert count(pipeline, rounds=1, warmup=1).counts["compiles"] == 1


def test_from_halides_own_report_every_count_is_null(unknown_halide):
    profile = count(partial(Chain(steps=2).output.realize, SIZE, OPENCL))
    assert (profile.backends, set(profile.counts.values())) == (("halide",), {None})
