"""Puts the forwarders and the allocator's hooks in place, once for the process."""

import ctypes
import os
from functools import cache

import torch

from pytest_halprof.backends.cuda_runtime import _native
from pytest_halprof.backends.cuda_runtime.forwarding import Forwarding, Library, libraries
from pytest_halprof.backends.cuda_runtime.functions import Kind
from pytest_halprof.backends.torch.at_runtime import layout

_LOADERS = {
    # The kernels that PyTorch compiles, Inductor's among them, and its library for linalg.
    r"/libtorch_cuda\.so$": {
        "_ZN2at14DynamicLibrary3symEPKc": Kind.LOOKUP,
        "_ZN2at14DynamicLibraryC1EPKcS2_b": Kind.LOAD,
    },
    r"/(__triton_launcher|cuda_utils)\.[^/]*so$": {"dlsym": Kind.LOOKUP},
}
_REPORT_MEMORY = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
_ALLOCATOR = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
_ALLOCATE = 2 * 8
"""In its table of virtual functions, after the two destructors."""


@cache
def forwarding() -> Forwarding:
    """Raises LookupError, OSError or OverflowError, and is then not to be called again."""
    layout.find()
    allocator = _library("libc10_cuda.so")
    installed = Forwarding(_library("libtorch_cuda.so"), allocator, _LOADERS)
    installed.extend()
    _hook_allocator(allocator)
    _native.set_listener(layout.address(layout.helper().observer_listener))
    return installed


def sees_memory() -> bool:
    """Only PyTorch's own caching allocator tells of its blocks."""
    is_caching = getattr(torch._C, "_cuda_cudaCachingAllocator_is_enabled", lambda: True)()
    is_caching &= os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") == "0"
    return bool(is_caching and torch.cuda.get_allocator_backend() == "native")


def _library(name: str) -> Library:
    for library in libraries():
        if os.path.basename(library.path) == name:
            return library
    raise LookupError(f"this PyTorch has no {name}")


def _hook_allocator(library: Library) -> None:
    for symbol, place in library.imports(_REPORT_MEMORY):
        _replace(place, library.target(symbol, place), "report_memory")
    if torch.cuda.get_allocator_backend() == "native":
        table = _word_at(ctypes.c_size_t.in_dll(library.handle(), _ALLOCATOR).value)
        _replace(table + _ALLOCATE, _word_at(table + _ALLOCATE), "allocate")
    if not ctypes.c_void_p.in_dll(layout.helper(), "observer_real_report_memory"):
        raise LookupError("this PyTorch's allocator does not tell of its blocks")


def _replace(place: int, real: int | None, name: str) -> None:
    helper = layout.helper()
    ours = layout.address(helper[f"observer_{name}"])
    if real != ours:
        ctypes.c_void_p.in_dll(helper, f"observer_real_{name}").value = real
        _native.write_word(place, ours)


def _word_at(place: int) -> int:
    return ctypes.c_size_t.from_address(place).value
