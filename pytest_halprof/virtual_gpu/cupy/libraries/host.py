"""NumPy's view of device memory, and the bookkeeping of a library call."""

import ctypes
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from pytest_halprof.virtual_gpu import runtime
from pytest_halprof.virtual_gpu.cupy import capsules
from pytest_halprof.virtual_gpu.cupy.calls import call
from pytest_halprof.virtual_gpu.refusals import refuse

__tracebackhide__ = True

Array = np.ndarray[Any, Any]
TYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
"""By the letter that a BLAS or LAPACK name starts with."""
DATA_TYPES = {0: "f4", 1: "f8", 2: "f2", 3: "i1", 4: "c8", 5: "c16", 8: "u1", 10: "i4"}
"""By cudaDataType."""


def view(address: int, shape: Sequence[int], dtype: Any, steps: Sequence[int] = ()) -> Array:
    """`steps` are strides in elements."""
    dtype = np.dtype(dtype)
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = tuple(step * dtype.itemsize for step in steps) or None
    described = {"data": (address, False), "shape": tuple(shape), "typestr": dtype.str}
    return np.asarray(SimpleNamespace(__array_interface__=described | {"strides": strides}))


def view_of(array: Any) -> Array:
    steps = [stride // array.itemsize for stride in array.strides]
    return view(array.data.ptr, array.shape, array.dtype, steps)


def matrix(address: int, rows: int, columns: int, leading: int, dtype: Any) -> Array:
    """In column-major order."""
    return view(address, (rows, columns), dtype, (1, leading))


def addresses(table: int, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(table))


def on_device(values: Any) -> Any:
    """As if a kernel had written them."""
    import cupy

    array = cupy.empty(np.shape(values), values.dtype)
    view_of(array)[...] = values
    return array


class Library:
    def __init__(self, name: str, streams: str = "cupy_backends.cuda.stream") -> None:
        """Make it while the wrapper is imported, when the real one looks up this function."""
        self._name = name
        address = capsules.address_of(streams, "get_current_stream_ptr")
        self._current_stream = ctypes.PYFUNCTYPE(ctypes.c_size_t)(address)

    def launching(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def launch(*args: Any, **kwargs: Any) -> Any:
            stream = self._current_stream()
            if runtime.library().virtual_gpu_capture_of(stream):
                raise refuse(f"{self._name} while a CUDA graph is captured")
            with np.errstate(all="ignore"):
                result = function(*args, **kwargs)
            call("virtual_gpu_note_launch", stream)
            return result

        return launch


def handles(*names: str) -> dict[str, Callable[..., int]]:
    """Functions that make, set up or destroy something of which we have no need."""
    return dict.fromkeys(names, lambda *args: 1)
