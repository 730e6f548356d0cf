"""Counts PyOpenCL's waits, builds and device memory, through hooks on its methods."""

import sys
from collections.abc import Callable
from typing import Any

from pytest_halprof.backend_api.extended import ExtendedRecorder
from pytest_halprof.backend_api.patching import instance_attributes

__tracebackhide__ = True

Real = Callable[..., Any]

COUNTED = (
    *("waits", "launches", "compiles", "first_compiles"),
    *("peak_bytes", "kept_bytes", "allocations"),
)
_SVM = ("SVMAllocation", "PooledSVM")
METHODS = {
    "wait": ["CommandQueue.finish", "Event.wait"],
    "build": ["Program.build", "Program.compile"],
    "construct": ["SVMAllocation.__init__"],
    "allocate": ["AllocatorBase.__call__", "SVMAllocator.__call__"],
    "take_from_pool": ["MemoryPool.allocate", "MemoryPool.__call__", "SVMPool.__call__"],
    "release": [
        *(f"{name}.release" for name in ("MemoryObject", "PooledBuffer", *_SVM)),
        *(f"{name}.enqueue_release" for name in _SVM),
    ],
}
"""By the method of `Counts` that hooks them."""

_PRUNES_EVENTS = "pyopencl.array", "add_event"
_IN_USE = "_halprof_in_use"


class _InUse:
    """Rides on a buffer, which allows no weak reference."""

    def __init__(self, release: Callable[[], None]) -> None:
        self._release = release

    def __del__(self) -> None:
        self._release()


class Counts:
    def __init__(self, recorder: ExtendedRecorder) -> None:
        self._recorder = recorder

    def wait(self, real: Real, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._recorder.count("waits")
        return real(*args, **kwargs)

    def wait_for_events(self, real: Real, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """An array waits for its oldest events to bound their list. That depends on its history."""
        caller = sys._getframe(3)  # Past the back end and the hook.
        if (caller.f_globals.get("__name__"), caller.f_code.co_name) == _PRUNES_EVENTS:
            return real(*args, **kwargs)
        return self.wait(real, args, kwargs)

    def build(self, real: Real, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._recorder.count("compiles")
        return real(*args, **kwargs)

    def construct(self, real: Real, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        real(*args, **kwargs)
        self.created(args[0])

    def allocate(self, real: Real, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        memory = real(*args, **kwargs)
        self.created(memory)
        return memory

    def take_from_pool(self, real: Real, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        pool, managed = args[0], args[0].managed_bytes
        memory = real(*args, **kwargs)
        self._recorder.count("allocations", pool.managed_bytes > managed)
        self._hold(memory, int(args[1] if args[1:] else kwargs["size"]))
        return memory

    def release(self, real: Real, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = real(*args, **kwargs)
        instance_attributes(args[0]).pop(_IN_USE, None)
        return result

    def created(self, memory: Any) -> None:
        if self._recorder.is_counting and memory is not None and (size := memory.size):
            self._recorder.count("allocations")
            self._hold(memory, size)

    def _hold(self, memory: Any, size: int) -> None:
        if self._recorder.is_counting and memory is not None:
            setattr(memory, _IN_USE, _InUse(self._recorder.allocate(size)))
