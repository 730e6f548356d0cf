import numpy as np
import pytest

pytest.importorskip("cupy", reason="needs CuPy and an NVIDIA GPU")

from .solver import solve


@pytest.mark.halprof_budget(to_host="*", within="step", max_count=0)
def test_solver(halprof):
    heat = np.random.default_rng(0).random((32, 32), np.float32)

    u, change = halprof(solve, heat, steps=50)

    neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    np.testing.assert_allclose(5 * u[1:-1, 1:-1] - neighbours, heat, atol=1e-3)
    assert change < 1e-4
