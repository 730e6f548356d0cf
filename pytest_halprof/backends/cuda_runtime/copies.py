"""What a CUDA memcpy or wait counts as, whichever library made it."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from pytest_halprof.backend_api import ADDRESSES, Copy, Direction, MemoryRange

_HOST_TO_DEVICE, _DEVICE_TO_HOST, _BY_ADDRESS = 1, 2, 4
_PAGEABLE_MEMORY, _DEVICE_MEMORY, _MANAGED_MEMORY = 0, 2, 3

MemoryType = Callable[[int], int]
"""Gives the cudaMemoryType of an address."""


class Transfer(NamedTuple):
    """`kind` is a cudaMemcpyKind. An address is None for a CUDA array, which is on the device."""

    kind: int
    size: int
    source: int | None
    destination: int | None


def as_copy(transfer: Transfer, memory_type: MemoryType) -> Copy | None:
    """None unless it moves something between the host and a device."""
    kind, size, *addresses = transfer
    if kind == _BY_ADDRESS and size:
        from_device, to_device = (
            address is None or memory_type(address) in (_DEVICE_MEMORY, _MANAGED_MEMORY)
            for address in addresses
        )
        if from_device == to_device:
            return None
        kind = _DEVICE_TO_HOST if from_device else _HOST_TO_DEVICE
    if kind not in (_HOST_TO_DEVICE, _DEVICE_TO_HOST) or not size:
        return None
    source, destination = (
        MemoryRange(ADDRESSES, address, address + size) if address else None
        for address in addresses
    )
    direction: Direction = "to_device" if kind == _HOST_TO_DEVICE else "to_host"
    return Copy(direction, int(size), source, destination, may_be_staged=True)


def is_pageable(copy: Copy, memory_type: MemoryType) -> bool:
    host = copy.source if copy.direction == "to_device" else copy.destination
    return host is not None and memory_type(host.start) == _PAGEABLE_MEMORY


class Waits(threading.local):
    """A library waits for the stream after a copy that has blocked already. That is one wait."""

    idle_stream: int | None = None
    """The one that this thread's last call has waited for. Clear it at any other call."""

    def of_copy(self, copy: Copy, stream: int | None, memory_type: MemoryType) -> Copy:
        """`stream` is None for a blocking call. A copy to pageable memory blocks in any case."""
        if (copy.source if copy.direction == "to_device" else copy.destination) is None:
            return copy
        pageable = is_pageable(copy, memory_type)
        is_staged = pageable and copy.direction == "to_host"
        self.idle_stream = stream if is_staged else None
        return copy._replace(blocks=stream is None or is_staged, is_pageable=pageable)

    def is_new(self, stream: int | None) -> bool:
        """Whether this wait counts. `stream` is None if it is for a device or an event."""
        idle_stream, self.idle_stream = self.idle_stream, None
        return stream is None or stream != idle_stream
