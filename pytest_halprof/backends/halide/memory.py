"""Where a Halide buffer lies on the host."""

from typing import Any

import halide as hl

from pytest_halprof.backend_api import ADDRESSES, MemoryRange
from pytest_halprof.backends.halide.runtime import open_runtime


def memory_of(value: Any) -> MemoryRange | None:
    if not issubclass(type(value), getattr(hl, "Buffer", ())):
        return None
    runtime = open_runtime()
    if isinstance(runtime, str):
        return MemoryRange(id(value), 0, 0)  # It can be named, though no copy will be traced to it.
    ends = runtime.host_range(value)
    return ends and MemoryRange(ADDRESSES, *ends)


def is_bounds_query(value: object) -> bool:
    return isinstance(value, hl.Buffer) and not (memory_of(value) or value.has_device_allocation())
