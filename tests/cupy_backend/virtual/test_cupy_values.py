"""CuPy's functions and libraries give NumPy's values. benchmarks/virtual_gpu.py tries them all."""

import random

import cupy as cp
import numpy as np
import pytest

from cupy_sweep import EXPRESSIONS, compare
from pytest_halprof.errors import VirtualGpuError
from pytest_halprof.virtual_gpu import refusals

LIBRARIES = [
    each for each in EXPRESSIONS if any(w in each for w in ("linalg.", "fft.", "sort", "@"))
]
REFUSED = [each for each in EXPRESSIONS if each.startswith("sparse")]
SAMPLE = {*random.Random(0).sample(EXPRESSIONS, 15), *LIBRARIES} - set(REFUSED)


@pytest.mark.parametrize("expression", sorted(SAMPLE))
def test_it_gives_numpys_values(expression):
    assert compare(expression) == "same"


@pytest.mark.parametrize("expression", REFUSED)
def test_sparse_products_are_refused(expression):
    assert compare(expression) == "refused"


def test_a_librarys_missing_function_is_named():
    with pytest.raises(VirtualGpuError, match=r"a call of cupy_backends.*\.dsbmv\. Run this test"):
        cp.cuda.cublas.dsbmv()
    assert len(refusals.take()) == 1


@pytest.mark.parametrize("make", [cp.random.RandomState, cp.random.default_rng])
def test_random_numbers_follow_their_seed_and_their_distribution(make):
    def draw(seed):
        source = make(seed)
        arrays = source.standard_normal(5000), source.uniform(2, 4, 5000), source.poisson(3, 5000)
        return np.stack([array.get() for array in arrays])

    first = draw(1)
    assert (first == draw(1)).all()
    assert (first[:2] != draw(2)[:2]).all()
    assert first.mean(1) == pytest.approx([0, 3, 3], abs=0.1)
    assert first.var(1) == pytest.approx([1, 1 / 3, 3], rel=0.1)


def test_a_descending_sort_is_stable_and_puts_nan_last():
    values, order = cp.array([1, np.nan, 3, 1]), cp.empty(4, np.intp)
    cp.cuda.thrust.argsort(values.dtype, order.data.ptr, values.data.ptr, 0, (4,), True)
    assert order.tolist() == [2, 0, 3, 1]


def test_shuffles_and_choices():
    for drawn in cp.random.permutation(50), cp.random.choice(50, 50, replace=False):
        assert sorted(drawn.tolist()) == list(range(50)) != drawn.tolist()


def test_a_graph_runs_only_when_it_is_launched():
    x, stream = cp.ones(4), cp.cuda.Stream(non_blocking=True)
    cp.fft.fft(x)
    with stream:
        stream.begin_capture()
        x += 1
        spectrum = cp.fft.fft(x)
        graph = stream.end_capture()
    assert x.tolist() == [1] * 4
    graph.launch()
    graph.launch()
    assert spectrum.tolist() == [12, 0, 0, 0]


def test_an_absurd_allocation_is_an_error():
    with pytest.raises(cp.cuda.memory.OutOfMemoryError):
        cp.ones(1 << 45)
