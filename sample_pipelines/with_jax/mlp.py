"""A small network in plain JAX, and its training."""

import os
from functools import partial

import jax
import jax.numpy as jnp

# The switch: log the loss in the inner loop.
# Each entry reads 4 bytes back, and makes the host wait for the device.
LOG_EVERY_STEP = os.environ.get("LOG_EVERY_STEP") == "1"


def initial_weights(sizes=(64, 256, 256, 1)):
    keys = jax.random.split(jax.random.key(0), len(sizes) - 1)
    shapes = zip(keys, sizes, sizes[1:], strict=False)
    return [jax.random.normal(key, (rows, columns)) / rows**0.5 for key, rows, columns in shapes]


def mean_squared_error(weights, inputs, targets):
    for weight in weights[:-1]:
        inputs = jax.nn.relu(inputs @ weight)
    return jnp.mean((inputs @ weights[-1] - targets) ** 2)


@partial(jax.jit, donate_argnums=0)
def step(weights, inputs, targets):
    loss, gradients = jax.value_and_grad(mean_squared_error)(weights, inputs, targets)
    return [w - 0.01 * gradient for w, gradient in zip(weights, gradients, strict=True)], loss


def train(weights, batches):
    """Returns the new weights and the last loss."""
    log = []
    for inputs, targets in batches:
        weights, loss = step(weights, inputs, targets)
        if LOG_EVERY_STEP:
            log.append(float(loss))
    return weights, float(loss)
