import numpy as np
import pytest

from .solver import build, solve


@pytest.mark.halprof_budget(func="step", max_count=50)
@pytest.mark.halprof_budget(to_device="*", max_count=1)
def test_solver(halprof, queue):
    heat = np.random.default_rng(0).random((256, 256), np.float32)

    u, change = halprof(solve, queue, build(queue.context), heat, steps=50)

    padded = np.pad(u, 1)
    neighbours = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    np.testing.assert_allclose(5 * u - neighbours, heat, atol=1e-3)
    assert change < 1e-4
