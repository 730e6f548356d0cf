"""Reads a command's time from its event."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pyopencl as cl

from pytest_halprof.backend_api import DeviceTime
from pytest_halprof.backend_api.extended import ProfilingQueue

PROFILING = cl.command_queue_properties.PROFILING_ENABLE
_START, _END = int(cl.profiling_info.START), int(cl.profiling_info.END)


def profiling_queue(queue: cl.CommandQueue, finish: Callable[..., None]) -> ProfilingQueue | None:
    """The same queue, or one of ours. That keeps the order only while every command is synced."""
    try:
        if not queue.properties & PROFILING:
            queue = cl.CommandQueue(queue.context, queue.device, PROFILING)
    except cl.Error:
        return None
    read: Any = cl.Event.get_profiling_info
    return ProfilingQueue(queue, partial(finish, queue), read, _START, _END)


def duration(event: Any) -> DeviceTime | None:
    """Of a command that has finished. None where the driver keeps no times."""
    try:
        start, end = event.get_profiling_info(_START), event.get_profiling_info(_END)
    except cl.Error:
        return None
    return DeviceTime(max(end - start, 1)) if end and end >= start else None
