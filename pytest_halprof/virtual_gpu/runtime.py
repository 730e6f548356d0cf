"""Loads the CUDA runtime in libcuda/, whose functions are then called through ctypes."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_int64, c_void_p
from functools import cache
from importlib.util import find_spec

from pytest_halprof.errors import VirtualGpuError

REFUSED = 801

_SIGNATURES = {
    "cudaGetErrorString": (c_char_p, c_int),
    "virtual_gpu_refusal": (c_char_p, c_int),
    "virtual_gpu_enter_op": (c_int, c_int64),
    "virtual_gpu_note_launch": (c_int, c_void_p),
    "virtual_gpu_capture_of": (c_int64, c_void_p),
    "virtual_gpu_add_task": (c_int, c_void_p, c_int64),
    "virtual_gpu_has_graph": (c_bool, c_int64),
}
_LOGGED = """copies_to_device bytes_to_device copies_to_host bytes_to_host waits pageable_copies
    launches allocations compiles"""


class Settings(ctypes.Structure):
    _fields_ = tuple(
        (name, c_int64)
        for name in ("devices", "major", "minor", "version", "memory", "host_memory", "copy_rate")
    )


@cache
def library() -> ctypes.CDLL:
    """Its calls release the GIL."""
    if sys.platform != "linux":
        raise VirtualGpuError(
            f"The virtual GPU needs Linux, not {sys.platform}. Use a Linux container or WSL."
        )
    spec = find_spec(f"{__package__}._libcuda")
    if spec is None:
        raise VirtualGpuError(
            "pytest-halprof was installed without the virtual GPU's CUDA runtime. Install it again "
            "where there is a C compiler, or from a wheel that was built there."
        )
    return _declared(ctypes.CDLL(spec.origin, os.RTLD_GLOBAL))


@cache
def quick_library() -> ctypes.CDLL:
    """The same, for calls that never wait. They keep the GIL."""
    return _declared(ctypes.PyDLL(library()._name))


def _declared(loaded: ctypes.CDLL) -> ctypes.CDLL:
    for name, (returned, *parameters) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = returned, parameters
    return loaded


def is_in_charge() -> bool:
    """Not if NVIDIA's driver was loaded first."""
    ours = library()
    return ctypes.CDLL("libcuda.so.1")._handle == ours._handle


def settings() -> Settings:
    return Settings.in_dll(library(), "virtual_gpu_settings")


def capture_count() -> c_int:
    """Its value follows the number of graphs that are being captured."""
    return c_int.in_dll(library(), "virtual_gpu_capture_count")


@contextmanager
def starting_another_runtime() -> Iterator[None]:
    """Its attempt to start fails, once and for all, and is not noted as a refusal."""
    is_expected = c_bool.in_dll(library(), "virtual_gpu_expects_other_runtime")
    is_expected.value = True
    try:
        yield
    finally:
        is_expected.value = False


def error_text(status: int) -> str:
    return str(library().cudaGetErrorString(status).decode(errors="replace"))


def log() -> dict[str, int]:
    """All that has been asked of the runtime so far."""
    names = _LOGGED.split()
    return dict(
        zip(names, (c_int64 * len(names)).in_dll(library(), "virtual_gpu_log"), strict=True)
    )
