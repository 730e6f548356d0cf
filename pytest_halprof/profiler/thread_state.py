"""Each thread's own clock, which stands still during our bookkeeping."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from threading import get_ident
from typing import NamedTuple

from pytest_halprof.backend_api.extended import Clock
from pytest_halprof.profiler.call_tree import Branch
from pytest_halprof.profiler.machine import page_faults
from pytest_halprof.profiler.tracing.funcs import Func
from pytest_halprof.profiler.tracing.trackers import python_threads

__tracebackhide__ = True


class Open(NamedTuple):
    """A func that is running, and its thread's counters when it began.

    `start` is None when it is already open further out.
    """

    owner: Func | None
    """The func that its kernels and copies belong to: itself, unless it is a region."""
    branch: Branch
    func: Func
    start: int | None
    on_device: int = 0
    faults: int = 0
    position: int | None = None
    """Set if it is on the timeline."""
    in_use: int = 0
    """The device memory."""
    anchors: tuple[tuple[int, int], ...] = ()
    """For a func that has no frame of its own: the frames that it began under."""


@dataclass(eq=False, slots=True)
class ThreadState:
    """One thread. Its funcs are timed on the real clock less `overhead`, which is our own time."""

    may_wait: bool
    """False for a thread that Python did not start: in a driver's callback, a wait deadlocks."""
    stack: list[Open] = field(default_factory=list)
    open: dict[Func, Branch] = field(default_factory=dict)
    watching: list[ExitStack] = field(default_factory=list)
    regions: list[Func | None] = field(default_factory=list)
    """The ranges that are open. None for one that is no region."""
    overhead: int = 0
    on_device: int = 0
    copying: int = 0
    copy_faults: int = 0
    idle_wait: int = 0
    """What a wait may take though the device is idle. That is our cost, and not the func's."""
    depth: int = 0
    """How many times it holds the profiler lock, which it took at `stopped_at`."""
    stopped_at: int = 0
    opaque: int = 0
    entered: int = 0
    """How many funcs, jobs and watched functions a worker thread is in."""
    was_busy: bool = False
    """Whether it is in something that it began before the round, and whose end is not seen."""

    def position(self, now: int) -> int:
        """Its time on the timeline, which includes its copies."""
        return now - self.overhead + self.copying


class ThreadStates(dict[int, ThreadState]):
    def __missing__(self, thread: int) -> ThreadState:
        return self.setdefault(thread, ThreadState(thread in (t.ident for t in python_threads())))


class FaultCounter:
    """The process's page faults. Asking for them at every tiny launch would slow the next one."""

    __slots__ = ("count", "expires")
    KEEP_NS = 100_000

    def __init__(self) -> None:
        self.count = self.expires = 0

    def at(self, now: int) -> int:
        return self.refresh(now) if now >= self.expires else self.count

    def new(self, now: int) -> int:
        """How many there have been since the last look."""
        before = self.count
        return self.refresh(now) - before

    def refresh(self, now: int) -> int:
        self.count, self.expires = page_faults(), now + self.KEEP_NS
        return self.count


class ProfilerLock:
    """Lets one thread at a time time the device, and stops that thread's clock meanwhile.

    The clock is read first and last, since whatever lies outside counts as the user's time.
    """

    __slots__ = ("_clock", "_faults", "_states", "mutex")

    def __init__(self, states: ThreadStates, faults: FaultCounter, clock: Clock) -> None:
        self._states, self._faults, self._clock = states, faults, clock
        # Re-entrant, because a destructor can enqueue work while the lock is held.
        self.mutex = threading.RLock()

    def __enter__(self) -> None:
        now = self._clock()
        self.mutex.acquire()
        state = self._states[get_ident()]
        if not state.depth:
            state.stopped_at = now
        state.depth += 1
        if now >= self._faults.expires:
            self._faults.refresh(now)

    @contextmanager
    def released(self) -> Iterator[None]:
        """Lets go of the hold that was taken last."""
        self.mutex.release()
        try:
            yield
        finally:
            self.mutex.acquire()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        state = self._states[get_ident()]
        state.depth -= 1
        self.mutex.release()
        if not state.depth:
            state.overhead += self._clock() - state.stopped_at
