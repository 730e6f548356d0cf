"""CuPy's `driver` and `nvrtc` modules. A "binary" is the source with its options, as JSON."""

import itertools
import json
import sys
from contextlib import suppress
from ctypes import c_int
from importlib import import_module
from typing import Any

from pytest_halprof.virtual_gpu import graphs, runtime
from pytest_halprof.virtual_gpu.cupy import capsules
from pytest_halprof.virtual_gpu.cupy.calls import call, result_of
from pytest_halprof.virtual_gpu.cupy.compiler import INCLUDE
from pytest_halprof.virtual_gpu.cupy.kernels import MOST_SHARED_BYTES, Kernel, Module
from pytest_halprof.virtual_gpu.refusals import refuse

__tracebackhide__ = True

_DRIVER = "cupy_backends.cuda.api.driver"
_INVALID_VALUE = 1
_MOST_THREADS = 1024
_LARGEST = (2**31 - 1, 65535, 65535, 1024, 1024, 64)


def redirect_driver() -> None:
    capsules.redirect(_DRIVER, Driver())


def redirect_nvrtc() -> None:
    capsules.redirect("cupy_backends.cuda.libs.nvrtc", Nvrtc())
    with suppress(ImportError):  # CuPy 14 insists on finding the toolkit's headers.
        pathfinder = vars(import_module("cuda.pathfinder"))
        real = pathfinder["find_nvidia_header_directory"]
        pathfinder["find_nvidia_header_directory"] = lambda name: real(name) or str(INCLUDE)


class Nvrtc:
    def __init__(self) -> None:
        self._programs: dict[int, dict[str, Any]] = {}
        self._handles = itertools.count(1)

    def getVersion(self) -> tuple[int, int]:
        version = sys.modules[_DRIVER].get_build_version()
        return version // 1000, version % 1000 // 10

    def getSupportedArchs(self) -> tuple[int, ...]:
        return (10 * runtime.settings().major + runtime.settings().minor,)

    def createProgram(self, src: str, name: str, headers: Any, include_names: Any) -> int:
        self._programs[handle := next(self._handles)] = {"text": src, "names": []}
        return handle

    def destroyProgram(self, prog: int) -> None:
        del self._programs[prog]

    def addNameExpression(self, prog: int, name: str) -> None:
        self._programs[prog]["names"].append(name)

    def compileProgram(self, prog: int, options: Any) -> None:
        self._programs[prog]["options"] = list(options)

    def getCUBIN(self, prog: int) -> bytes:
        return json.dumps(self._programs[prog]).encode()

    getPTX = getCUBIN

    def getProgramLog(self, prog: int) -> str:
        return ""

    def getLoweredName(self, prog: int, name: str) -> str:
        return name


class Driver:
    def __init__(self) -> None:
        self._modules: dict[int, Module] = {}
        self._kernels: dict[int, Kernel] = {}
        self._handles = itertools.count(1)

    def ctxGetCurrent(self) -> int:
        return int(result_of("cuCtxGetCurrent"))

    def ctxGetDevice(self) -> int:
        return int(result_of("cuCtxGetDevice", kind=c_int))

    def moduleLoad(self, filename: str) -> int:
        raise refuse(f"{filename}, which was compiled for a GPU")

    def moduleLoadData(self, image: bytes) -> int:
        if not image.startswith(b"{"):
            raise refuse(
                "a module that was compiled for a GPU", remedy="Use CuPy's nvrtc back end."
            )
        call("virtual_gpu_note_compile")
        self._modules[handle := next(self._handles)] = Module(**json.loads(image))
        return handle

    def moduleUnload(self, module: int) -> None:
        self._modules.pop(module, None)

    def moduleGetFunction(self, module: int, funcname: str) -> int:
        kernel = self._modules[module].kernel(funcname)
        self._kernels[id(kernel)] = kernel
        return id(kernel)

    def moduleGetGlobal(self, module: int, varname: str) -> int:
        return self._modules[module].variable(varname)

    def funcGetAttribute(self, attribute: int, f: int) -> int:
        return int(result_of("cuFuncGetAttribute", attribute, kind=c_int))

    def funcSetAttribute(self, f: int, attribute: int, value: int) -> None:
        pass

    def occupancyMaxActiveBlocksPerMultiprocessor(self, func: int, size: int, shared: int) -> int:
        return 1  # CuPy then makes a fused kernel one block, whose threads can all meet.

    def occupancyMaxPotentialBlockSize(self, func: int, shared: int, most: int) -> tuple[int, int]:
        return 216, most or _MOST_THREADS

    def launchKernel(self, f: int, *args: int) -> None:
        dimensions, (shared_bytes, stream, parameters) = args[:6], args[6:9]
        fits = all(0 < size <= most for size, most in zip(dimensions, _LARGEST, strict=True))
        threads = dimensions[3] * dimensions[4] * dimensions[5]
        if not fits or threads > _MOST_THREADS or shared_bytes > MOST_SHARED_BYTES:
            raise _invalid_value()
        graphs.run_or_record(stream, self._kernels[f].bind(dimensions, parameters))
        call("virtual_gpu_note_launch", stream)

    launchCooperativeKernel = launchKernel


def _invalid_value() -> Exception:
    """Its own constructor would ask the driver, in a way that needs more of it than we have."""
    kind = sys.modules[_DRIVER].CUDADriverError
    error: Any = kind.__new__(kind, "CUDA_ERROR_INVALID_VALUE: invalid argument")
    error.status = _INVALID_VALUE
    return error  # type: ignore[no-any-return]
