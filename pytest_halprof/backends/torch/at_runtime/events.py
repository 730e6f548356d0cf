"""Passes the observer's copies, waits and blocks of memory on to the recorder."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from pytest_halprof.backend_api import ADDRESSES, Copy, MemoryRange
from pytest_halprof.backend_api.extended import ExtendedRecorder
from pytest_halprof.backends.cuda_runtime.copies import Transfer, Waits, as_copy
from pytest_halprof.backends.cuda_runtime.functions import Kind
from pytest_halprof.backends.torch.at_runtime import _observer

__tracebackhide__ = True

Event = tuple[int, Any, Any]
BLOCK, RELEASE = len(Kind), len(Kind) + 1
"""Mirrored in observer/events.c."""


class Events:
    def __init__(self, recorder: ExtendedRecorder) -> None:
        self._recorder = recorder
        self._releases: dict[int, Callable[[], None]] = {}
        self._pool_allocations = 0

    def note_memory(self, events: Sequence[Event], place: object) -> None:
        for kind, block, size in events:
            if kind == BLOCK:
                self._releases[block] = self._recorder.allocate(size, None, place)
            elif kind == RELEASE and (release := self._releases.pop(block, None)):
                release()

    def note_releases(self) -> None:
        for block in _observer.take_releases():
            if release := self._releases.pop(block, None):
                release()

    def count_calls(self, events: Sequence[Event], waits: Waits) -> Iterator[Copy]:
        """The copies between host and device are left to the caller."""
        count = self._recorder.count
        for kind, stream, details in events:
            if kind == Kind.WAIT:
                count("waits", waits.is_new(stream))
            elif kind == Kind.ALLOCATION:
                self._pool_allocations += details
                count("allocations")
            elif kind == Kind.COPY and (copy := _as_copy(waits, stream, *details)):
                yield copy
            elif kind == Kind.LAUNCH or (kind == Kind.COPY and Transfer(*details[0]).size):
                count("launches")

    def begin_call(self) -> None:
        self._pool_allocations = _pool_allocations()

    def end_call(self) -> None:
        """Expandable segments grow by the driver's functions, of which only the pool can tell."""
        self._recorder.count("allocations", max(_pool_allocations() - self._pool_allocations, 0))


def _as_copy(
    waits: Waits,
    stream: int | None,
    fields: tuple[int, int, int, int],
    source_type: int,
    destination_type: int,
    origins: tuple[int, ...],
) -> Copy | None:
    transfer = Transfer(*fields)
    types = {fields[2]: source_type, fields[3]: destination_type}
    if (copy := as_copy(transfer, types.__getitem__)) is None:
        return None
    ranges = tuple(MemoryRange(ADDRESSES, origin, origin + 1) for origin in origins if origin)
    copy = copy._replace(origins=ranges, may_be_staged=copy.direction == "to_device")
    return waits.of_copy(copy, stream, types.__getitem__)


def _pool_allocations() -> int:
    if not torch.cuda.is_initialized() or torch.cuda.get_allocator_backend() != "native":
        return 0
    devices = range(torch.cuda.device_count())
    return sum(torch._C._cuda_memoryStats(device)["num_device_alloc"] for device in devices)
