"""Where PyOpenCL's buffers, images, arrays and SVM lie."""

import sys
from typing import Any

import numpy
import pyopencl as cl

from pytest_halprof.backend_api import ADDRESSES, MemoryRange, strided_range

_SVM_ALLOCATIONS = tuple(
    getattr(cl._cl, name) for name in ("SVMAllocation", "PooledSVM") if hasattr(cl._cl, name)
)
_SVM_POINTER = getattr(cl._cl, "SVMPointer", ())


def memory_of(value: Any) -> MemoryRange | None:
    """The memory of a PyOpenCL object; None for anything else, or once it has been released."""
    arrays = sys.modules.get("pyopencl.array")
    try:
        if issubclass(type(value), cl.MemoryObjectHolder):
            return memory_range(value)
        if issubclass(type(value), _SVM_POINTER):
            return svm_range(value, value.size or 0)
        if issubclass(type(value), getattr(arrays, "Array", ())):
            base = memory_of(value.base_data)
            layout = value.shape, value.strides, value.dtype.itemsize
            return base and strided_range(base.space, base.start + value.offset, *layout)
    except (cl.Error, AttributeError):
        pass
    return None


def memory_range(memory: Any, offset: int = 0, size: int | None = None) -> MemoryRange:
    """A part of a buffer or image, by default all of it.

    A variable may hold a buffer that has been released and whose handle is in use again. So the
    driver is asked nothing, and the Python object is part of the identity.
    """
    stop = sys.maxsize if size is None else offset + size
    return MemoryRange((id(memory), memory.int_ptr), offset, stop)


def svm_range(pointer: Any, size: int) -> MemoryRange:
    return MemoryRange(ADDRESSES, pointer.svm_ptr, pointer.svm_ptr + size)


def is_svm_allocation(pointer: Any) -> bool:
    """PyOpenCL wraps both ends of an SVM copy alike, so look at who owns the memory."""
    owner = getattr(pointer, "mem", pointer)
    while isinstance(owner, numpy.ndarray | memoryview):
        owner = owner.base if isinstance(owner, numpy.ndarray) else owner.obj
    return isinstance(owner, _SVM_ALLOCATIONS)
