"""What the rest of the package may use of the OpenCL back end."""

from collections.abc import Iterator
from functools import partial

import numpy
import pyopencl as cl

from pytest_halprof.backend_api import SelfTest
from pytest_halprof.backends.opencl.backend import OpenCLBackend as create
from pytest_halprof.backends.opencl.memory import memory_of

__all__ = ["create", "memory_of", "self_tests"]

_SOURCE = "__kernel void twice(__global int *x) { x[get_global_id(0)] *= 2; }"
_LENGTH = 1024


def self_tests() -> Iterator[SelfTest]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return
    for platform in platforms:
        for device in platform.get_devices():
            name = f"{device.name.strip()} ({platform.name.strip()} {device.driver_version})"
            yield SelfTest(name, 4 * _LENGTH, partial(_double, device))


def _double(device: cl.Device) -> None:
    context = cl.Context([device])
    queue = cl.CommandQueue(context)
    numbers = numpy.arange(_LENGTH, dtype=numpy.int32)
    buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=numbers)
    cl.Program(context, _SOURCE).build().twice(queue, (_LENGTH,), None, buffer)
    doubled = numpy.empty_like(numbers)
    cl.enqueue_copy(queue, doubled, buffer)
    if not (doubled == 2 * numbers).all():
        raise RuntimeError("a test kernel gave wrong results")
