"""The CUDA calls that we hook: their parameters, and what they transfer."""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pytest_halprof.backends.cuda_runtime.copies import Transfer

Arguments = Mapping[str, Any]


class Call(NamedTuple):
    module: str
    parameters: tuple[str, ...]
    transfer: Callable[[Arguments], Transfer] | None = None


def _linear(given: Arguments) -> Transfer:
    return Transfer(given["kind"], given["size"], given["src"], given["dst"])


def _rows(given: Arguments) -> Transfer:
    source = given["src"] if "spitch" in given else None
    destination = given["dst"] if "dpitch" in given else None
    return Transfer(given["kind"], given["width"] * given["height"], source, destination)


class _End(ctypes.Structure):
    _fields_ = (
        ("array", ctypes.c_void_p),
        ("position", ctypes.c_size_t * 3),
        ("address", ctypes.c_void_p),
        ("pitch", ctypes.c_size_t),
        ("columns", ctypes.c_size_t),
        ("rows", ctypes.c_size_t),
    )


class Memcpy3DParms(ctypes.Structure):
    """cudaMemcpy3DParms, from CUDA's driver_types.h."""

    _fields_ = (
        ("source", _End),
        ("destination", _End),
        ("extent", ctypes.c_size_t * 3),
        ("kind", ctypes.c_int),
    )


def _volume(given: Arguments) -> Transfer:
    parameters = Memcpy3DParms.from_address(given["Memcpy3DParmsPtr"])
    source, destination = parameters.source, parameters.destination
    width, height, depth = parameters.extent
    if source.array or destination.array:
        # The width is then in elements. CuPy's textures always copy whole rows of linear memory.
        width = source.pitch or destination.pitch
    return Transfer(parameters.kind, width * height * depth, source.address, destination.address)


def _with_async(
    name: str, parameters: str, transfer: Callable[[Arguments], Transfer] | None = None
) -> dict[str, Call]:
    names = tuple(parameters.split())
    return {
        name: Call("runtime", names, transfer),
        f"{name}Async": Call("runtime", (*names, "stream"), transfer),
    }


_LAUNCH = (
    "f",
    *(f"{shape}_dim_{axis}" for shape in ("grid", "block") for axis in "xyz"),
    *("shared_mem_bytes", "stream", "kernel_params"),
)

CALLS = {
    **_with_async("memcpy", "dst src size kind", _linear),
    **_with_async("memcpy2D", "dst dpitch src spitch width height kind", _rows),
    **_with_async("memcpy2DFromArray", "dst dpitch src wOffset hOffset width height kind", _rows),
    **_with_async("memcpy2DToArray", "dst wOffset hOffset src spitch width height kind", _rows),
    **_with_async("memcpy3D", "Memcpy3DParmsPtr", _volume),
    **_with_async("memcpyPeer", "dst dstDevice src srcDevice size"),
    **_with_async("memset", "ptr value size"),
    "graphLaunch": Call("runtime", ("graphExec", "stream")),
    "launchKernel": Call("driver", (*_LAUNCH, "extra")),
    "launchCooperativeKernel": Call("driver", _LAUNCH),
}
WAITS = {
    "deviceSynchronize": Call("runtime", ()),
    "streamSynchronize": Call("runtime", ("stream",)),
    "eventSynchronize": Call("runtime", ("event",)),
}
FREES = {"free": Call("runtime", ("ptr",)), "freeAsync": Call("runtime", ("ptr", "stream"))}
ALLOCATIONS = ("malloc", "mallocManaged", "mallocAsync", "mallocFromPoolAsync")
MODULE_LOADS = ("moduleLoad", "moduleLoadData")
"""Each compile ends in one, whether or not it was cached on disk."""
