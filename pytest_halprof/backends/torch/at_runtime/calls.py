"""Counts the CUDA calls that the observer has gathered."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from pytest_halprof.backend_api import ADDRESSES, Copy, DeviceTime, MemoryRange, Recorder
from pytest_halprof.backends.cuda_runtime.copies import Transfer, Waits, as_copy
from pytest_halprof.backends.cuda_runtime.functions import Kind

__tracebackhide__ = True


class _Call(NamedTuple):
    """Mirrored in observer/calls.c."""

    kind: int
    stream: int | None
    follows_launch: bool
    is_in_allocator: bool
    transfer: tuple[int, int, int, int]
    memory_types: tuple[int, int]
    origins: tuple[int, ...]
    device_ns: int


class Calls:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._waits = recorder, Waits()
        self._pool_allocations = 0

    def count(self, calls: Iterable[Any]) -> Iterator[tuple[Copy, int]]:
        """The copies between host and device are left to the caller, with their events' times."""
        count = self._recorder.count
        for call in map(_Call._make, calls):
            if call.follows_launch:
                self._waits.idle_stream = None
            if call.kind == Kind.WAIT:
                count("waits", self._waits.is_new(call.stream))
            elif call.kind == Kind.ALLOCATION:
                self._pool_allocations += call.is_in_allocator
                count("allocations")
            elif copy := self._as_copy(call):
                # The host does much of a pageable copy's work, so that is not the device's time.
                yield copy, call.device_ns if copy.is_pageable else DeviceTime(call.device_ns)
            elif call.kind == Kind.LAUNCH or Transfer(*call.transfer).size:
                count("launches")

    def begin_call(self) -> None:
        self._pool_allocations, self._waits.idle_stream = _pool_allocations(), None

    def end_call(self) -> None:
        """Expandable segments grow by the driver's functions, of which only the pool can tell."""
        self._recorder.count("allocations", max(_pool_allocations() - self._pool_allocations, 0))

    def _as_copy(self, call: _Call) -> Copy | None:
        memory_type = dict(zip(call.transfer[2:], call.memory_types, strict=True)).__getitem__
        if (copy := as_copy(Transfer(*call.transfer), memory_type)) is None:
            return None
        origins = tuple(MemoryRange(ADDRESSES, at, at + 1) for at in call.origins if at)
        copy = copy._replace(origins=origins, may_be_staged=copy.direction == "to_device")
        return self._waits.of_copy(copy, call.stream, memory_type)


def _pool_allocations() -> int:
    if not torch.cuda.is_initialized() or torch.cuda.get_allocator_backend() != "native":
        return 0
    devices = range(torch.cuda.device_count())
    return sum(torch._C._cuda_memoryStats(device)["num_device_alloc"] for device in devices)
