"""What a back end and the recorder may ask of each other."""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import CodeType
from typing import Any, Literal, NamedTuple, Protocol

from pytest_halprof.model.names import Direction, Kind

Clock = Callable[[], int]
"""Nanoseconds."""
Variables = Callable[[], Mapping[str, Any]]
"""Reads those of a running frame."""
Watcher = Callable[[Variables], AbstractContextManager[object]]
"""Is entered and left, each in a turn, as a library's function starts and ends."""


@dataclass(frozen=True, eq=False)
class Device:
    backend: str
    name: str
    versions: tuple[str, ...]
    has_counted_copies: bool = True


class MemoryRange(NamedTuple):
    """A range of bytes in an address space. Unlike an array, it keeps no memory alive."""

    space: Hashable
    start: int
    stop: int

    def contains(self, other: "MemoryRange") -> bool:
        return self.space == other.space and self.start <= other.start <= other.stop <= self.stop


class Copy(NamedTuple):
    direction: Direction
    size: int
    source: MemoryRange | None
    destination: MemoryRange | None
    may_be_staged: bool = False
    """Whether the library may have put the data into a buffer of its own first."""
    name: str | None = None
    """The library's own, which only `halprof.name` overrides."""
    faults: int | None = None
    """Its page faults, if it is reported later than it ended."""


class Part(NamedTuple):
    """Of a pipeline that a library runs by itself: a func by its id, or a buffer's copies."""

    kind: Literal["func"] | Direction
    name: str


class Span(NamedTuple):
    """Time that is shared out by the samples of all spans in that place, in all rounds."""

    place: Hashable
    nanoseconds: int
    samples: Mapping[Part | None, float] | None
    """The part None is the func that called the library. None if no other part can run in it."""
    owner: Part | None = None
    """Whose it is, exactly, as long as no sample says otherwise."""
    on_device: bool = False
    faults: int = 0


class PastCopy(NamedTuple):
    """One that a pipeline made between two of its spans."""

    device: Device
    copy: Copy
    nanoseconds: int


class Launch(NamedTuple):
    """A launch that can be timed again with no checks: `real(queue, kernel, ...)`, `finish()`."""

    queue: object
    kernel: object
    name: str
    real: Callable[..., Any]
    finish: Callable[[], object]


class PendingEvent(Protocol):
    """An event that was reported without a time."""

    def settle(self, elapsed: int) -> None:
        """Supply the time after all. Call it during a turn."""


class Recorder(Protocol):
    """Receives events. `elapsed` is in nanoseconds, or None where no sync was possible.

    Events are reported during a `turn`. Only one thread has a turn at a time, and its funcs'
    clocks stand still meanwhile: they are billed only the times that it reports. An event
    without a time gets a ticket, unless the round is not being recorded.
    """

    clock: Clock
    needs_times: bool
    """Not where only copies are gated."""
    tracker_codes: Sequence[CodeType]
    """What Python runs of ours at every call and return."""

    @property
    def lock(self) -> AbstractContextManager[None]: ...

    @property
    def is_tracking(self) -> bool:
        """Not during setup and teardown, or the first calls of the warm-up."""

    @property
    def wants_each_event(self) -> bool:
        """While it does, the `relauncher` must not take any launch."""

    def kernel(self, device: Device, name: str, elapsed: int | None) -> PendingEvent | None: ...

    def relauncher(
        self, launches: list[Launch], wait_list_at: int, otherwise: Callable[..., Any]
    ) -> Callable[..., Any]:
        """A cheap hook for those `launches` that wait for nothing. It passes on other calls."""

    def copy(self, device: Device, copy: Copy, elapsed: int | None) -> PendingEvent | None: ...

    def work(self, device: Device, elapsed: int | None) -> PendingEvent | None:
        """Device work with no slot of its own, such as a fill. It is billed to its func."""

    def pipeline(self, parts: Sequence[Part], steps: Sequence[Span | PastCopy]) -> None:
        """One run, in order, under the current func."""

    def saw(self, device: Device) -> None:
        """The device was used, though perhaps for nothing that a hook can report."""

    def waited(self, elapsed: int) -> None:
        """Time spent on earlier work that no hook saw. It is billed to the current func."""

    def spent(self, elapsed: int) -> None:
        """The library's own time on the host during a turn. It is billed to the current func."""

    def attributed(self) -> int:
        """A running total of this thread's reported device and copy times."""

    def is_capturing(self) -> bool:
        """Whether any back end is capturing a graph, which a wait for the device would spoil."""

    def watch(self, module: str, qualname: str, watcher: Watcher) -> None:
        """Follow a library's function in tracked calls, without touching it."""

    def func(self, identity: str, is_opaque: bool) -> AbstractContextManager[None]:
        """A library's stage. Enter and leave it in a turn. An opaque one has no funcs inside."""

    def values_in_scope(self) -> Iterator[object]:
        """The variables of the user's frames, innermost first."""

    def warn(self, code: str, text: str, always: bool = False) -> None:
        """Add a line to the report: if this round is being recorded, or `always`."""

    def blind_spot(self, text: str) -> None:
        """The same, for something that cannot be seen and needs no remedy."""

    def unobserved(
        self,
        kinds: tuple[Kind, ...],
        reason: str,
        func_ids: Sequence[str] | None = None,
        is_certain: bool = True,
    ) -> None:
        """Work that is in no slot. It lies in the current func, in these, or with none anywhere."""

    def released(self) -> AbstractContextManager[None]:
        """Inside a turn, around code that may wait for another thread. The clock stays still."""

    def fail(self, reason: str) -> None:
        """Fail the test, unless this is outside the tracked call."""


class CalibrationWork(Protocol):
    """Runs the work in `reference_kernel` to completion, while the back end is not synced."""

    @property
    def is_held(self) -> Callable[[], bool]:
        """Tells whether waiting for the device is unsafe just now."""

    def launch(self, steps: int) -> None: ...

    def copy(self) -> None:
        """To the device and back."""


class Backend:
    """Lives for one measurement, from `attach` to `detach`. It overrides what it needs."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def attach(self) -> None:
        """Set the hooks, or raise HookError."""

    def detach(self) -> None:
        """Remove the hooks. It is safe to call this twice, or after a failed `attach`."""

    def set_synced(self, synced: bool) -> None:
        """Either sync after each command and report it, or stay out of the way."""

    def set_tracking(self, is_tracking: bool) -> None:
        """Called on the measuring thread, right around a tracked call."""

    def follows_threads(self) -> bool:
        """Whether it sees another thread's work only after `enter_thread`."""
        return False

    def enter_thread(self, is_midway: bool) -> None:
        """Called on another thread, in no turn, as it starts a func or job in a tracked call.

        Or `is_midway` through something that it began earlier, and then no `leave_thread` follows.
        """

    def leave_thread(self) -> None:
        """Called there as that ends, unless the tracked call has ended first."""

    def synchronize(self) -> None:
        """Wait for all queued work, as far as that cannot deadlock."""

    def may_have_unseen_work(self) -> bool:
        """Whether there are signs that this thread has queued work since its last `drain`."""
        return False

    def is_capturing(self) -> bool:
        return False

    def calibration_work(self, devices: Collection[Device]) -> list[CalibrationWork]:
        """One for each of these devices that is this back end's."""
        return []

    def end_round(self) -> None:
        """Let go of what the call left behind. Raises HookError if it could not be timed."""


def start_when_idle(recorder: Recorder, wait: Callable[[], object]) -> int:
    """Waits for earlier work, at its func's expense, and returns the time. Call it in a turn."""
    clock = recorder.clock
    before = clock()
    wait()
    recorder.waited(clock() - before)
    return clock()
