import numpy as np
import pytest

pytest.importorskip("jax", reason="needs JAX")

from .mlp import initial_weights, mean_squared_error, train


def test_train(halprof):
    inputs = np.random.default_rng(0).random((128, 64), np.float32)
    batches = [(inputs, inputs[:, :1].copy())] * 4
    halprof.budget(max_compiles=0)

    # The weights are donated, so each call needs its own.
    _, loss = halprof.pedantic(train, setup=lambda: ((initial_weights(), batches), {}))

    assert loss < mean_squared_error(initial_weights(), *batches[0])
