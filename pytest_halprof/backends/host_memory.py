"""Where host arrays lie, so that a copy can be traced to the variable that holds it."""

from array import array
from typing import Any

from pytest_halprof.backends.import_watch import imported_library
from pytest_halprof.backends.protocol import MemoryRange

ADDRESSES = "addresses"
"""This process's address space, which SVM and CUDA memory share with the host."""
_BUILTIN_BUFFERS = (bytes, bytearray, memoryview, array)


def memory_of(value: Any) -> MemoryRange | None:
    """The bytes that a NumPy array or a built-in buffer spans. Runs none of the user's code."""
    numpy = imported_library("numpy")
    if numpy is None or not issubclass(type(value), (numpy.ndarray, *_BUILTIN_BUFFERS)):
        return None
    return buffer_range(value)


def buffer_range(buffer: Any) -> MemoryRange | None:
    """The same for anything that a device library accepts as a host buffer."""
    import numpy

    try:
        is_array = issubclass(type(buffer), numpy.ndarray)
        view = numpy.asarray(buffer if is_array else memoryview(buffer))
    except (TypeError, ValueError, BufferError):
        return None
    address = view.__array_interface__["data"][0]
    return strided_range(ADDRESSES, address, view.shape, view.strides, view.itemsize)


def strided_range(
    space: object, origin: int, shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int
) -> MemoryRange | None:
    start, stop = origin, origin + itemsize
    for length, stride in zip(shape, strides, strict=True):
        if length == 0:
            return None
        if stride < 0:
            start += (length - 1) * stride
        else:
            stop += (length - 1) * stride
    return MemoryRange(space, start, stop)
