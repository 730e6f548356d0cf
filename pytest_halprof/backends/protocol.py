"""What a back end and the recorder may ask of each other."""

from collections.abc import Callable, Collection, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from pytest_halprof.model.names import Direction

Clock = Callable[[], int]
"""Nanoseconds."""


@dataclass(frozen=True, eq=False)
class Device:
    backend: str
    name: str
    versions: tuple[str, ...]


class Region(NamedTuple):
    """A range of bytes in an address space. Unlike an array, it keeps no memory alive."""

    space: Hashable
    start: int
    stop: int

    def contains(self, other: "Region") -> bool:
        return self.space == other.space and self.start <= other.start <= other.stop <= self.stop


class Copy(NamedTuple):
    direction: Direction
    size: int
    source: Region | None
    destination: Region | None
    may_be_staged: bool = False
    """Whether the library may have put the data into a buffer of its own first."""


class Launch(NamedTuple):
    """A launch that can be timed again with no checks: `real(queue, kernel, ...)`, `finish()`."""

    queue: object
    kernel: object
    name: str
    real: Callable[..., Any]
    finish: Callable[[], object]


class Ticket(Protocol):
    """An event that was reported without a time."""

    def settle(self, elapsed: int) -> None:
        """Supply the time after all. Call it during a turn."""


class Sink(Protocol):
    """Receives events. `elapsed` is in nanoseconds, or None where no sync was possible.

    Events are reported during a `turn`. Only one thread has a turn at a time, and its funcs'
    clocks stand still meanwhile: they are billed only the times that it reports. An event
    without a time gets a ticket, unless the round is not being recorded.
    """

    clock: Clock

    @property
    def turn(self) -> AbstractContextManager[None]: ...

    def kernel(self, device: Device, name: str, elapsed: int | None) -> Ticket | None: ...

    def relauncher(
        self, launches: list[Launch], wait_list_at: int, otherwise: Callable[..., Any]
    ) -> Callable[..., Any]:
        """A cheap hook for those `launches` that wait for nothing. It passes on other calls."""

    def copy(self, device: Device, copy: Copy, elapsed: int | None) -> Ticket | None: ...

    def work(self, device: Device, elapsed: int | None) -> Ticket | None:
        """Device work with no slot of its own, such as a fill. It is billed to its func."""

    def saw(self, device: Device) -> None:
        """The device was used, though perhaps for nothing that a hook can report."""

    def waited(self, elapsed: int) -> None:
        """Time spent on earlier work that no hook saw. It is billed to the current func."""

    def warn(self, text: str, always: bool = False) -> None:
        """Add a line to the report: if this round is being recorded, or `always`."""


class Probe(Protocol):
    """Runs the work in `reference_kernel` to completion, while the back end is not synced."""

    @property
    def is_held(self) -> Callable[[], bool]:
        """Tells whether waiting for the device is unsafe just now."""

    def launch(self, steps: int) -> None: ...

    def copy(self) -> None:
        """To the device and back."""


class Backend(Protocol):
    """Lives for one measurement, from `attach` to `detach`."""

    def attach(self) -> None:
        """Set the hooks, or raise HookError."""

    def detach(self) -> None:
        """Remove the hooks. It is safe to call this twice, or after a failed `attach`."""

    def set_synced(self, synced: bool) -> None:
        """Either sync after each command and report it, or stay out of the way."""

    def drain(self) -> None:
        """Wait for all queued work, as far as that cannot deadlock."""

    def may_have_unseen_work(self) -> bool:
        """Whether there are signs that this thread has queued work since its last `drain`."""

    def probes(self, devices: Collection[Device]) -> list[Probe]:
        """One for each of these devices that is this back end's."""

    def end_round(self) -> None:
        """Let go of what the call left behind. Raises HookError if it could not be timed."""


def start_when_idle(sink: Sink, wait: Callable[[], object]) -> int:
    """Waits for earlier work, at its func's expense, and returns the time. Call it in a turn."""
    clock = sink.clock
    before = clock()
    wait()
    sink.waited(clock() - before)
    return clock()
