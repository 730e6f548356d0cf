"""Our own work on a CUDA device, in memory outside the user's pool."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from pytest_halprof.backend_api.calibration import BODY, COPY_BYTES, GROUP, KERNEL_BYTES, work_items
from pytest_halprof.backends.cuda_runtime import device_clock

_SOURCE = f"""
extern "C" __global__ void halprof_calibration(const float *in, float *out, int steps) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x, n = gridDim.x * blockDim.x;{BODY}}}
"""


@cache
def _kernel() -> Any:
    import cupy

    return cupy.RawKernel(_SOURCE, "halprof_calibration")


class CuPyCalibration:
    def __init__(self, number: int, is_held: Callable[[], bool]) -> None:
        import cupy
        import numpy

        self.is_held = is_held
        self._int32, self._synchronize = numpy.int32, cupy.cuda.runtime.deviceSynchronize
        self._device, self._current_stream = cupy.cuda.Device(number), cupy.cuda.get_current_stream
        units = cupy.cuda.runtime.getDeviceProperties(number)["multiProcessorCount"]
        self._grid = (work_items(units) // GROUP,)
        self._host = numpy.ones(COPY_BYTES // 4, numpy.float32)
        with self._device:
            self._memory = [
                cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
                for size in (COPY_BYTES, KERNEL_BYTES)
            ]

    def launch(self, steps: int) -> int | None:
        launch = partial(_kernel(), self._grid, (GROUP,), (*self._memory, self._int32(steps)))
        with self._device:
            _, elapsed = device_clock.timed(launch, self._current_stream().ptr)
            self._synchronize()
        return elapsed

    def copy(self) -> None:
        with self._device:
            self._memory[0].copy_from_host(self._host.ctypes.data, COPY_BYTES)
            self._memory[0].copy_to_host(self._host.ctypes.data, COPY_BYTES)


def cache_flush(number: int) -> Callable[[], None]:
    import cupy

    device = cupy.cuda.Device(number)
    size = 2 * cupy.cuda.runtime.getDeviceProperties(number)["l2CacheSize"]
    with device:
        memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)

    def flush() -> None:
        with device:
            memory.memset(0, size)

    return flush
