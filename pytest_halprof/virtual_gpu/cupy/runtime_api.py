"""`cupy_backends.cuda.api.runtime`. Methods have CuPy's names."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import c_int
from functools import partial
from typing import Any

from pytest_halprof.virtual_gpu import DEVICE_NAME, graphs, runtime
from pytest_halprof.virtual_gpu.cupy import capsules
from pytest_halprof.virtual_gpu.cupy.calls import RUNTIME, call, result_of, status_of
from pytest_halprof.virtual_gpu.refusals import refuse

__tracebackhide__ = True

_LEGACY = _INVALID_VALUE = 1
_DEFAULT = 4
_LARGEST_TEXEL = 16
_SAME = """setDevice deviceSynchronize free freeAsync freeHost hostRegister hostUnregister
    memcpyAsync memcpy2DAsync memcpyPeerAsync memsetAsync streamDestroy streamSynchronize
    streamWaitEvent streamBeginCapture eventRecord eventSynchronize eventDestroy graphDestroy
    graphExecDestroy"""
_GIVE_A_HANDLE = """malloc mallocManaged mallocAsync hostAlloc streamCreate streamCreateWithFlags
    streamCreateWithPriority eventCreate eventCreateWithFlags graphInstantiate"""
_GIVE_AN_INT = (
    """getDevice getDeviceCount driverGetVersion deviceGetAttribute deviceCanAccessPeer"""
)
_HAVE_NO_EFFECT = """_ensure_context _deviceEnsurePeerAccess deviceEnablePeerAccess graphUpload
    profilerStart profilerStop memAdvise memPrefetchAsync deviceSetLimit"""
_PROPERTIES = {
    "maxThreadsPerBlock": 1,
    "sharedMemPerBlock": 8,
    "totalConstMem": 9,
    "warpSize": 10,
    "regsPerBlock": 12,
    "multiProcessorCount": 16,
    "memoryBusWidth": 37,
    "l2CacheSize": 38,
    "maxThreadsPerMultiProcessor": 39,
    "major": 75,
    "minor": 76,
    "managedMemory": 83,
    "sharedMemPerMultiprocessor": 81,
    "sharedMemPerBlockOptin": 97,
}


def redirect() -> None:
    with runtime.starting_another_runtime():  # CuPy's own is still asked for the names of errors.
        sys.modules[RUNTIME].CUDARuntimeError(_INVALID_VALUE)
    capsules.redirect(RUNTIME, Runtime())


class _PointerAttributes(ctypes.Structure):
    _fields_ = (
        *(("kind", c_int), ("device", c_int)),
        *(("on_device", ctypes.c_size_t), ("on_host", ctypes.c_size_t)),
    )


class Runtime:
    def __init__(self) -> None:
        self._module = sys.modules[RUNTIME]
        makers: dict[str, Callable[..., Any]] = {
            _SAME: call,
            _GIVE_A_HANDLE: result_of,
            _GIVE_AN_INT: partial(result_of, kind=c_int),
            "streamQuery eventQuery": status_of,
            "streamGetFlags streamGetPriority": partial(result_of, kind=c_int, place=1),
            "streamEndCapture": partial(result_of, place=1),
            "eventElapsedTime": partial(result_of, kind=ctypes.c_float),
            _HAVE_NO_EFFECT: lambda *args: None,
        }
        for names, maker in makers.items():
            for name in names.split():
                setattr(self, name, partial(maker, f"cuda{name[0].upper()}{name[1:]}"))
        for name in ("", "2D", "2DToArray", "2DFromArray", "3D", "Peer"):
            setattr(self, f"memcpy{name}", partial(self._blocking, f"memcpy{name}Async"))
        self.memset = partial(call, "cudaMemset")
        self.freeArray = partial(call, "cudaFree")

    def _blocking(self, name: str, *args: int) -> None:
        getattr(self, name)(*args, _LEGACY)
        call("cudaStreamSynchronize", _LEGACY)

    def runtimeGetVersion(self) -> int:
        return int(sys.modules["cupy_backends.cuda.api.driver"].get_build_version())

    def getDeviceProperties(self, device: int) -> dict[str, Any]:
        def attribute(number: int) -> int:
            return int(result_of("cudaDeviceGetAttribute", number, device, kind=c_int))

        return {
            "name": DEVICE_NAME.encode(),
            "totalGlobalMem": runtime.settings().memory,
            "maxThreadsDim": tuple(map(attribute, (2, 3, 4))),
            "maxGridSize": tuple(map(attribute, (5, 6, 7))),
            **{name: attribute(number) for name, number in _PROPERTIES.items()},
        }

    def deviceGetPCIBusId(self, device: int) -> str:
        text = ctypes.create_string_buffer(16)
        call("cudaDeviceGetPCIBusId", text, len(text), device)
        return text.value.decode()

    def memGetInfo(self) -> tuple[int, int]:
        total = ctypes.c_size_t()
        return result_of("cudaMemGetInfo", ctypes.byref(total)), total.value

    def pointerGetAttributes(self, ptr: int) -> Any:
        call("cudaPointerGetAttributes", ctypes.byref(found := _PointerAttributes()), ptr)
        return self._module.PointerAttributes(
            found.device, found.on_device, found.on_host, found.kind
        )

    def pointerGetMemoryType(self, ptr: int) -> int:
        return int(self.pointerGetAttributes(ptr).type)

    def malloc3DArray(self, description: int, width: int, height: int, depth: int) -> int:
        """Its rows lie end to end. CuPy only ever copies a whole array."""
        return int(result_of("cudaMalloc", _LARGEST_TEXEL * width * (height or 1) * (depth or 1)))

    def memcpy2DToArrayAsync(self, dst: int, x: int, y: int, src: int, *rest: int) -> None:
        _require_whole_array(x, y)
        call("cudaMemcpy2DAsync", dst, rest[1], src, *rest)

    def memcpy2DFromArrayAsync(self, dst: int, dpitch: int, src: int, *rest: int) -> None:
        _require_whole_array(*rest[:2])
        call("cudaMemcpy2DAsync", dst, dpitch, src, rest[2], *rest[2:])

    def memcpy3DAsync(self, Memcpy3DParmsPtr: int, stream: int) -> None:
        words = (ctypes.c_size_t * 19).from_address(Memcpy3DParmsPtr)
        source, destination, (_, height, depth) = words[:8], words[8:16], words[16:]
        if not (source[0] or destination[0]):
            raise refuse("a 3D copy between buffers")
        _require_whole_array(*source[1:4], *destination[1:4])
        ends = (end[0] or end[4] for end in (destination, source))
        size = (source[5] or destination[5]) * height * depth
        call("cudaMemcpyAsync", *ends, size, _DEFAULT, stream)

    def streamIsCapturing(self, stream: int) -> bool:
        return bool(result_of("cudaStreamIsCapturing", stream, kind=c_int, place=1))

    def graphLaunch(self, graphExec: int, stream: int) -> None:
        try:
            call("cudaGraphLaunch", graphExec, stream)
        finally:
            graphs.raise_if_a_task_failed()

    def launchHostFunc(self, stream: int, callback: Callable[[int], object], arg: int) -> None:
        graphs.run_or_record(stream, partial(callback, arg))

    def _launchHostFuncUnmanaged(self, stream: int, func_arg: tuple[Any, Any]) -> None:
        self.launchHostFunc(stream, *func_arg)

    def streamAddCallback(self, stream: int, callback: Any, arg: int, flags: int = 0) -> None:
        graphs.run_or_record(stream, partial(callback, stream, 0, arg))


def _require_whole_array(*offsets: int) -> None:
    if any(offsets):
        raise refuse("a copy of part of a CUDA array")
