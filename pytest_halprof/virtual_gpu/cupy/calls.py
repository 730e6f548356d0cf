"""Calls the virtual GPU's runtime, and raises CuPy's own exceptions."""

import ctypes
import sys
from typing import Any

from pytest_halprof.errors import VirtualGpuError
from pytest_halprof.virtual_gpu import runtime

__tracebackhide__ = True

RUNTIME = "cupy_backends.cuda.api.runtime"

_library = runtime.library()


def status_of(name: str, *arguments: Any) -> int:
    words = [ctypes.c_void_p(each) if isinstance(each, int) else each for each in arguments]
    status: int = getattr(_library, name)(*words)
    return status


def call(name: str, *arguments: Any) -> None:
    check(status_of(name, *arguments))


def result_of(name: str, *arguments: Any, kind: Any = ctypes.c_size_t, place: int = 0) -> Any:
    """For a function that has an address for its result at `place`."""
    result = kind()
    call(name, *arguments[:place], ctypes.byref(result), *arguments[place:])
    return result.value


def check(status: int) -> None:
    if status == runtime.REFUSED:
        raise VirtualGpuError(runtime.error_text(status))
    if status:
        _library.cudaGetLastError()  # PyTorch would take it for its own.
        raise sys.modules[RUNTIME].CUDARuntimeError(status)
