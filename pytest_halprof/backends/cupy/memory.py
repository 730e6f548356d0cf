"""Follows the device memory that CuPy has in use: from its pools, or straight from the driver."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from pytest_halprof.backend_api import Recorder

COUNTED = ("peak_bytes", "kept_bytes", "allocations")
_FOREIGN = "CuPy takes its memory from another library's allocator, which is not seen."


class _ThreadState(threading.local):
    is_growing_pool = False


class Memory:
    """The methods that end in `process` are those of a `cupy.cuda.MemoryHook`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._thread = recorder, _ThreadState()
        self._releases: dict[int, Callable[[], None]] = {}

    def driver_allocated(self, address: int, size: int) -> None:
        self._recorder.count("allocations")
        if not self._thread.is_growing_pool:
            self.malloc_postprocess(mem_ptr=address, mem_size=size)

    def freed(self, address: int) -> None:
        if release := self._releases.pop(address, None):
            release()

    def check_allocator(self) -> None:
        get_allocator = getattr(sys.modules.get("cupy.cuda.memory"), "get_allocator", None)
        allocator = get_allocator() if get_allocator else None
        owner = type(getattr(allocator, "__self__", None)).__name__
        is_plain = getattr(allocator, "__module__", None) == "cupy.cuda.memory"
        if owner.endswith("FunctionAllocator") or not (is_plain or owner.endswith("Pool")):
            self._recorder.unobserved((), _FOREIGN, (), is_certain=False, counts=COUNTED)

    def alloc_preprocess(self, **details: Any) -> None:
        self._thread.is_growing_pool = True

    def alloc_postprocess(self, **details: Any) -> None:
        self._thread.is_growing_pool = False

    def malloc_postprocess(self, mem_ptr: int, mem_size: int, **details: Any) -> None:
        if mem_ptr:
            self._releases[mem_ptr] = self._recorder.allocate(mem_size)

    def free_preprocess(self, mem_ptr: int, **details: Any) -> None:
        self.freed(mem_ptr)

    def malloc_preprocess(self, **details: Any) -> None:
        pass

    free_postprocess = malloc_preprocess
