"""The methods of Halide that we wrap, as they were before."""

from collections.abc import Callable
from typing import Any

import halide as hl

Real = Callable[..., Any]

ROLES: dict[tuple[type, str], str] = {
    (hl.Func, "realize"): "realize",
    (hl.Pipeline, "realize"): "realize",
    (hl.Func, "compile_to_callable"): "compile_to_callable",
    (hl.Pipeline, "compile_to_callable"): "compile_to_callable",
    (hl.Callable, "__call__"): "call",
    (hl.Buffer, "copy_to_host"): "copy_to_host",
    (hl.Buffer, "copy_to_device"): "copy_to_device",
    (hl.Buffer, "device_malloc"): "copy_to_device",
    (hl.Buffer, "device_sync"): "device_sync",
    (hl.Func, "compile_jit"): "compile_jit",
    (hl.Pipeline, "compile_jit"): "compile_jit",
}
realize_pipeline: Real = hl.Pipeline.realize
copy_to_host: Real = hl.Buffer.copy_to_host
copy_to_device: Real = hl.Buffer.copy_to_device
device_malloc: Real = hl.Buffer.device_malloc
compile_func: Real = hl.Func.compile_jit
compile_pipeline: Real = hl.Pipeline.compile_jit


def function_of(cls: type, name: str) -> Real:
    """The function without pybind11's wrapper, as a bound method holds it."""
    method: Real = getattr(cls, name)
    return getattr(method, "__func__", method)
