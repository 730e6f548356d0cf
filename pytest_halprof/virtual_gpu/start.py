"""Starts the virtual GPU, which then lasts as long as the process."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from pytest_halprof.errors import UsageError, VirtualGpuError
from pytest_halprof.import_watch import ImportWatch, add_finder, imported_library
from pytest_halprof.units import parse_size
from pytest_halprof.virtual_gpu import cupy, runtime, torch

_LIBRARIES = {"cupy": cupy, "torch": torch}
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_EARLIER = (
    "Put `-p pytest_halprof.virtual_gpu.preload` first among pytest's options, or in a script "
    "import pytest_halprof.virtual_gpu.preload first."
)

_served: set[str] = set()


def is_installed() -> bool:
    return bool(_served)


def has_no_times() -> bool:
    """Unless a test has scripted them, its times are the CPU's and say nothing of a GPU."""
    return is_installed() and not runtime.settings().copy_rate


def install(libraries: Collection[str] = tuple(_LIBRARIES)) -> None:
    """Call this before the libraries are imported. It imports none of them."""
    wanted = [name for name in libraries if name not in _served]
    for name in filter(imported_library, wanted):
        raise VirtualGpuError(f"{name} was imported before the virtual GPU could start. {_EARLIER}")
    if not runtime.is_in_charge():
        raise VirtualGpuError(f"NVIDIA's driver was loaded before the virtual GPU. {_EARLIER}")
    runtime.settings().host_memory = _host_memory()
    for name in wanted:
        add_finder(ImportWatch(_LIBRARIES[name].AFTER, _LIBRARIES[name].BEFORE))
        _LIBRARIES[name].prepare()
        _served.add(name)


def require_a_library() -> None:
    if find_spec("cupy"):
        return
    if not find_spec("torch"):
        raise VirtualGpuError(
            "The virtual GPU is for CuPy and PyTorch, and neither is installed. Install one, with "
            "`pip install cupy-cuda13x` or `pip install torch`."
        )
    torch.require_cuda_build()


def set_memory(size: object, what: str) -> None:
    if (parsed := parse_size(size, what)) < 1 << 20:
        raise UsageError(f"{what} is {size!r}, which is under 1 MiB. Give a size such as 24GiB.")
    runtime.settings().memory = parsed


def set_capability(capability: object, what: str) -> None:
    match = re.fullmatch(r"([7-9]|1[0-2])\.([0-9])", str(capability).strip())
    if not match:
        raise UsageError(
            f"{what} must be a compute capability from 7.0 to 12.9, such as 8.6, "
            f"not {capability!r}."
        )
    settings = runtime.settings()
    settings.major, settings.minor = map(int, match.groups())


def _host_memory() -> int:
    """More than this would get the process killed, where a GPU would report an error."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)
