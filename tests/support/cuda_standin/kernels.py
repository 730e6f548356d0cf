"""The CUDA driver and NVRTC. A kernel is compiled when it is looked up, since that names it."""

import ctypes
import json
import re
from contextlib import suppress
from functools import cache

from cupy_backends.cuda.api import driver, runtime

from . import log, streams
from .compiler import INCLUDE, build

_INVALID_VALUE, _LAUNCH_FAILED = 1, 719
_FLAGS = ["-std=c++17", "-O1", "-fpermissive", "-fno-strict-aliasing", "-fno-gnu-unique"]
_DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+(.+?)\s+(\w+)\s*\[\]")


class DriverError(RuntimeError):
    """The real class asks libcuda for its message."""


def do_without_the_toolkit():
    driver.CUDADriverError = DriverError
    with suppress(ImportError):
        from cuda import pathfinder

        pathfinder.find_nvidia_header_directory = lambda *_: str(INCLUDE)


class Nvrtc:
    """A "binary" is the source and the options, as JSON."""

    def __init__(self):
        self._programs = {}

    def getVersion(self):
        return 13, 0

    def createProgram(self, source, *_):
        program = {"source": source}
        self._programs[id(program)] = program
        return id(program)

    def destroyProgram(self, program):
        del self._programs[program]

    def compileProgram(self, program, options):
        self._programs[program]["options"] = list(options)

    def getCUBIN(self, program):
        return json.dumps(self._programs[program]).encode()

    getPTX = getCUBIN

    def getProgramLog(self, program):
        return ""

    def addNameExpression(self, program, name):
        pass

    def getLoweredName(self, program, name):
        return name


class Kernel:
    def __init__(self, source, options, name):
        source = _DYNAMIC_SHARED.sub(r"\1 *\2 = (\1 *)standin::dynamic_shared", source)
        # Fibers are slow, and only threads that wait for each other need them.
        cooperates = str(bool(re.search("__sync|__shfl", source))).lower()
        text = f'#include "cuda_standin.h"\n{source}\nSTANDIN_EXPORT({cooperates}, {name})\n'
        own = [o for o in options if o.startswith("-D") or (o.startswith("-I") and "cupy" in o)]
        self._library = ctypes.CDLL(build(text, "c++", [*_FLAGS, f"-I{INCLUDE}", *own]))
        sizes = (ctypes.c_size_t * 256)()
        self._sizes = sizes[: self._library.parameter_sizes(sizes)]

    def bind(self, dimensions, parameters):
        """The launch as a task. Its arguments are copied now, as CUDA does."""
        pointers = (ctypes.c_void_p * len(self._sizes)).from_address(parameters or id(None))
        values = [
            ctypes.create_string_buffer(ctypes.string_at(pointer, size), max(size, 32))
            for pointer, size in zip(pointers, self._sizes, strict=True)
        ]

        def run():
            arguments = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            if self._library.run((ctypes.c_uint * 6)(*dimensions), arguments):
                raise runtime.CUDARuntimeError(_LAUNCH_FAILED)

        return run


class Driver:
    def __init__(self):
        self._modules, self._kernels = [None], {}
        self._kernel = cache(Kernel)

    def ctxGetCurrent(self):
        return 1

    def ctxGetDevice(self):
        return streams.this_thread.device

    def moduleLoadData(self, image):
        log.add("compiles")
        self._modules.append(json.loads(image))
        return len(self._modules) - 1

    def moduleUnload(self, module):
        pass

    def moduleGetFunction(self, module, name):
        program = self._modules[module]
        kernel = self._kernel(program["source"], tuple(program["options"]), name)
        self._kernels[id(kernel)] = kernel
        return id(kernel)

    def occupancyMaxActiveBlocksPerMultiprocessor(self, function, block_size, shared):
        return 1

    def launchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra=0):
        if not 0 < bx * by * bz <= 1024:
            raise DriverError(f"CUDA_ERROR_INVALID_VALUE ({_INVALID_VALUE})")
        task = self._kernels[function].bind((gx, gy, gz, bx, by, bz), parameters)
        log.add("launches")
        streams.find(stream).submit(task)

    launchCooperativeKernel = launchKernel
