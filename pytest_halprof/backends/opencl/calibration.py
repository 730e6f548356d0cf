"""Runs the calibration in the user's context, on a queue of its own."""

from collections.abc import Callable
from typing import Any

import numpy
import pyopencl as cl

from pytest_halprof.backend_api import DeviceTime
from pytest_halprof.backend_api.calibration import BODY, COPY_BYTES, KERNEL_BYTES, work_items
from pytest_halprof.backends.opencl.commands import COMMANDS, LAUNCH
from pytest_halprof.backends.opencl.device_clock import PROFILING, duration

_SOURCE = f"""
__kernel void halprof_calibration(__global const float *in, __global float *out, int steps) {{
    int i = get_global_id(0), n = get_global_size(0);{BODY}}}
"""
# Taken now, so that neither our hooks nor the user's mocks see our calls. All of them, and in
# tuples, because `Hooks` compares their reference counts and would reach into a dict.
_NATIVE = tuple((name, getattr(cl._cl, name, None)) for name in COMMANDS)
_binaries: dict[int, bytes] = {}


class OpenCLCalibration:
    def __init__(self, context: cl.Context, device: cl.Device, is_held: Callable[[], bool]) -> None:
        self.is_held = is_held
        self._queue = cl.CommandQueue(context, device, PROFILING)
        self._items = (work_items(device.max_compute_units),)
        self._host = numpy.ones(COPY_BYTES // 4, numpy.float32)
        sizes = COPY_BYTES, KERNEL_BYTES
        self._buffers = [cl.Buffer(context, cl.mem_flags.READ_WRITE, size) for size in sizes]
        self._kernel = cl.Kernel(_program(context, device), "halprof_calibration")
        for index, buffer in enumerate(self._buffers):
            self._kernel.set_arg(index, buffer)

    def launch(self, steps: int) -> int | None:
        self._kernel.set_arg(2, numpy.int32(steps))
        event = _native(LAUNCH)(self._queue, self._kernel, self._items if steps else (1,), None)
        self._queue.finish()
        return duration(event)

    def copy(self) -> DeviceTime | None:
        there, back = (
            duration(_native(name)(self._queue, self._buffers[0], self._host))
            for name in ("_enqueue_write_buffer", "_enqueue_read_buffer")
        )
        return DeviceTime(there + back) if there and back else None


def _native(name: str) -> Any:
    return next(function for known, function in _NATIVE if known == name)


def _program(context: cl.Context, device: cl.Device) -> Any:
    """Always from a binary: that is many times quicker, and may run at another speed."""
    if device.int_ptr not in _binaries:
        built = cl.Program(context, _SOURCE).build(devices=[device])
        _binaries[device.int_ptr] = built.binaries[built.devices.index(device)]
    return cl.Program(context, [device], [_binaries[device.int_ptr]]).build(devices=[device])
