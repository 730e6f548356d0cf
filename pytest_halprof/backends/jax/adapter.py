"""What the rest of the package may use of the JAX back end."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy

from pytest_halprof.backend_api import SelfTest
from pytest_halprof.backends.jax.arrays import memory_of
from pytest_halprof.backends.jax.backend import JaxBackend as create

__all__ = ["create", "memory_of", "self_tests"]

_LENGTH = 1024


def self_tests() -> Iterator[SelfTest]:
    double = jax.jit(lambda numbers: 2 * numbers)
    for device in jax.local_devices():
        name = f"{device.device_kind} (jax {jax.__version__})"
        yield SelfTest(name, 4 * _LENGTH, partial(_run, double, device))


def _run(double: Any, device: Any) -> None:
    numbers = numpy.arange(_LENGTH, dtype=numpy.int32)
    if not (numpy.asarray(double(jax.device_put(numbers, device))) == 2 * numbers).all():
        raise RuntimeError("a test kernel gave wrong results")
