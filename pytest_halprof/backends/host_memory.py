"""Where host arrays lie, so that a copy can be traced to the variable that holds it."""

from array import array
from typing import Any

from pytest_halprof.backends.import_watch import imported_library
from pytest_halprof.backends.protocol import Region

ADDRESSES = "addresses"
"""This process's address space, which SVM and CUDA memory share with the host."""
_BUILTIN_BUFFERS = (bytes, bytearray, memoryview, array)


def region_of(value: Any) -> Region | None:
    """The bytes that a NumPy array or a built-in buffer spans. Runs none of the user's code."""
    numpy = imported_library("numpy")
    if numpy is None or not issubclass(type(value), (numpy.ndarray, *_BUILTIN_BUFFERS)):
        return None
    return buffer_region(value)


def buffer_region(buffer: Any) -> Region | None:
    """The same for anything that a device library accepts as a host buffer."""
    import numpy

    try:
        is_array = issubclass(type(buffer), numpy.ndarray)
        view = numpy.asarray(buffer if is_array else memoryview(buffer))
    except (TypeError, ValueError, BufferError):
        return None
    address = view.__array_interface__["data"][0]
    return strided_region(ADDRESSES, address, view.shape, view.strides, view.itemsize)


def strided_region(
    space: object, origin: int, shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int
) -> Region | None:
    start, stop = origin, origin + itemsize
    for length, stride in zip(shape, strides, strict=True):
        if length == 0:
            return None
        if stride < 0:
            start += (length - 1) * stride
        else:
            stop += (length - 1) * stride
    return Region(space, start, stop)
