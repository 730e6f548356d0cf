"""What the rest of the package may use of the CuPy back end."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from pytest_halprof.backend_api import ADDRESSES, MemoryRange, SelfTest, strided_range
from pytest_halprof.backends.cupy.backend import CuPyBackend as create

__all__ = ["create", "memory_of", "self_tests"]

_LENGTH = 1024


def memory_of(value: Any) -> MemoryRange | None:
    # getattr, because this may run while CuPy is still being imported.
    if not issubclass(type(value), getattr(sys.modules.get("cupy"), "ndarray", ())):
        return None
    return strided_range(ADDRESSES, value.data.ptr, value.shape, value.strides, value.itemsize)


def self_tests() -> Iterator[SelfTest]:
    import cupy

    for number in range(cupy.cuda.runtime.getDeviceCount()):
        name = cupy.cuda.runtime.getDeviceProperties(number)["name"].decode()
        yield SelfTest(f"{name} (cupy {cupy.__version__})", 4 * _LENGTH, partial(_double, number))


def _double(device: int) -> None:
    import cupy
    import numpy

    numbers = numpy.arange(_LENGTH, dtype=numpy.int32)
    with cupy.cuda.Device(device):
        doubled = (cupy.asarray(numbers) * 2).get()
    if not (doubled == 2 * numbers).all():
        raise RuntimeError("a test kernel gave wrong results")
