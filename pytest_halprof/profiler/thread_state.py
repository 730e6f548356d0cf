"""Each thread's own clock, which stands still during our bookkeeping."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import get_ident
from typing import NamedTuple

from pytest_halprof.backend_api.extended import Clock
from pytest_halprof.profiler.call_tree import Branch
from pytest_halprof.profiler.machine import page_faults
from pytest_halprof.profiler.tracing.funcs import Func
from pytest_halprof.profiler.tracing.trackers import python_threads

__tracebackhide__ = True

# A wait this short found the device idle, so it is our cost and not the func's.
IDLE_WAIT_NS = 15_000


class Open(NamedTuple):
    """A func that is running, and its lane's counters when it began.

    `start` is None when it is already open further out.
    """

    func: Func
    branch: Branch
    start: int | None
    on_device: int = 0
    faults: int = 0
    position: int | None = None
    """Set if it is on the timeline."""


class ThreadState:
    """One thread. Its funcs are timed on a clock that runs behind by `unbilled`."""

    __slots__ = (
        "copy_faults",
        "copying",
        "depth",
        "entered",
        "may_wait",
        "on_device",
        "opaque",
        "open",
        "overhead",
        "stack",
        "stopped_at",
        "was_busy",
        "watching",
    )

    def __init__(self) -> None:
        self.stack: list[Open] = []
        self.open: dict[Func, Branch] = {}
        self.overhead = self.copying = self.on_device = self.copy_faults = 0
        self.depth = self.stopped_at = self.opaque = 0
        self.entered = 0
        """How many funcs, jobs and watched functions a worker thread is in."""
        self.was_busy = False
        """Whether it is in something that it began before the round, and whose end is not seen."""
        self.watching: list[ExitStack] = []
        # A thread that Python did not start may be the driver's, in a callback. Waiting for the
        # device there would deadlock.
        self.may_wait = get_ident() in (thread.ident for thread in python_threads())

    def position(self, now: int) -> int:
        """Its clock with its copies put back in."""
        return now - self.overhead + self.copying


class ThreadStates(dict[int, ThreadState]):
    def __missing__(self, thread: int) -> ThreadState:
        return self.setdefault(thread, ThreadState())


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
    """The clock is read first and last: whatever lies outside the two is billed to the user."""

    __slots__ = ("_clock", "_faults", "_states", "mutex")

    def __init__(self, states: ThreadStates, faults: FaultCounter, clock: Clock) -> None:
        self._states, self._faults, self._clock = states, faults, clock
        # Re-entrant, because a destructor can enqueue work in the middle of a turn.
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
        depth = self._states[get_ident()].depth
        for _ in range(depth):
            self.mutex.release()
        try:
            yield
        finally:
            for _ in range(depth):
                self.mutex.acquire()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        state = self._states[get_ident()]
        state.depth -= 1
        self.mutex.release()
        if not state.depth:
            state.overhead += self._clock() - state.stopped_at
