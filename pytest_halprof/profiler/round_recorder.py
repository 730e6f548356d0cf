"""Follows the funcs and regions of each round, and keeps its figures when it ends."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident
from time import perf_counter_ns
from traceback import walk_stack
from types import CodeType
from typing import NamedTuple

from pytest_halprof.backend_api.extended import Clock, Watcher
from pytest_halprof.model.counts import counts_hidden_by
from pytest_halprof.model.measured import Unobserved
from pytest_halprof.model.names import REGION, Kind, func_id
from pytest_halprof.profiler.active_backends import ActiveBackends
from pytest_halprof.profiler.call_tree import Branch
from pytest_halprof.profiler.counting.ledger import Ledger
from pytest_halprof.profiler.counting.paths import Path, Paths
from pytest_halprof.profiler.remarks import Remarks
from pytest_halprof.profiler.sampling import SampledTimes
from pytest_halprof.profiler.thread_state import (
    FaultCounter,
    ProfilerLock,
    ThreadState,
    ThreadStates,
)
from pytest_halprof.profiler.timeline import Timeline
from pytest_halprof.profiler.tracing.func_stacks import FuncStacks
from pytest_halprof.profiler.tracing.funcs import HOT_CALLS, JOB, Func, Funcs
from pytest_halprof.profiler.tracing.thread_stacks import busy_threads
from pytest_halprof.profiler.tracing.trackers import CALLBACK_CODES
from pytest_halprof.profiler.tracing.watching import Watching
from pytest_halprof.text import storable

__tracebackhide__ = True


# The frames between the code that opens a range and our hook.
_IN_BETWEEN = ("pytest_halprof", "contextlib")
# A wait that follows the user's code is slower than one that follows another.
_COLD_WAIT = 2


class Round(NamedTuple):
    """What is kept of a tracked call. One that keeps nothing still finds the hot helpers."""

    keeps_times: bool = False
    keeps_counts: bool = False
    keeps_timeline: bool = False


class RoundWork(NamedTuple):
    host_ns: int
    device_ns: int
    copied_bytes: int


class RoundRecorder:
    """Receives the calls and returns from the tracker. `Recorder` adds the devices' events."""

    tracker_codes: Sequence[CodeType] = CALLBACK_CODES

    def __init__(
        self, funcs: Funcs, paths: Paths, backends: ActiveBackends, clock: Clock, most_events: int
    ) -> None:
        self.clock, self.paths = clock, paths
        self.is_timing = self.needs_times = self.needs_funcs = self.has_tracker = True
        self.takes_device_times, self.has_device_times = clock is perf_counter_ns, False
        self.root, self.ledger = Branch(), Ledger()
        self.last_round = RoundWork(0, 0, 0)
        self.remarks = Remarks()
        self.has_lost_funcs = False
        self.busy_threads: dict[int, list[CodeType]] = {}
        """Threads that were running as the round began and are not followed yet, with code."""
        self.sampled_times = SampledTimes()
        self.hot_calls: dict[Func, int] = {}
        self.synced_ns: list[int] = []
        self._funcs, self._backends = funcs, backends
        self._states = ThreadStates()
        self._faults = FaultCounter()
        self.lock = ProfilerLock(self._states, self._faults, clock)
        self._watching = Watching(funcs, self.lock)
        self._main = self._states[get_ident()]
        self.timeline = Timeline(self._main, self.ledger.memory, most_events)
        self._stacks = FuncStacks(self.root, self._main, self._faults, self.timeline)
        self.ledger.memory.on_batch = self._note_memory
        self.is_tracking = self.is_keeping = False
        self._round, self._round_start = Round(), 0
        self._launches: dict[Branch, tuple[Path, int]] = {}
        """A kernel's last path, and how many of its launches did not go to the relauncher."""

    @property
    def is_counting(self) -> bool:
        return self.ledger.is_open

    @property
    def has_timeline(self) -> bool:
        return self._round.keeps_timeline

    @property
    def wants_each_event(self) -> bool:
        return self.timeline.is_on or not self.is_timing

    def begin_round(self, kind: Round) -> None:
        with self.lock.mutex:
            for thread, state in list(self._states.items()):
                if state is not self._main and not state.depth:
                    self._states.pop(thread, None)
            self._main.overhead = self._main.copying = self._main.on_device = 0
            self._main.idle_wait = 0
            self._stacks.memory_in_use = self.ledger.memory.in_use if kind.keeps_counts else int
            self._stacks.context[1] = self.paths.base
            self._round = kind
            self._backends.set_tracking(True)
            self.busy_threads = busy_threads() if self.follows_threads else {}
            self.is_keeping = kind.keeps_times or kind.keeps_counts
            self.is_tracking = True
            self._round_start = self.clock()
            if kind.keeps_timeline:
                self.timeline.begin(self._round_start)

    def end_round(self) -> None:
        with self.lock.mutex:
            now = self.clock()
            try:
                for backend in self._backends.extended if self.is_tracking else ():
                    backend.end_call()
            finally:
                self.is_tracking = False
            while self._main.watching:  # After an interrupt.
                self._main.watching.pop().close()
            self._backends.set_tracking(False)
            for state in list(self._states.values()):
                state.regions.clear()
                while state.stack:
                    self._stacks.close(state, now)
            self._stacks.context[1] = None
            self.timeline.end(now)
            while self._launches:
                slot, (path, reported) = self._launches.popitem()
                self.ledger.add("launches", path, slot.count - reported)
            round_number = (
                len(self.synced_ns) if self.is_keeping and self._round.keeps_times else None
            )
            call_number = (
                self.ledger.calls if self.is_keeping and self._round.keeps_counts else None
            )
            calls: Counter[Func] = Counter()
            copied = 0
            for branch in self.root.descendants():
                copied += branch.size
                if branch.kind == "func" and branch.func is not None:
                    calls[branch.func] += branch.count
                branch.keep(round_number, call_number)
                branch.reset()
            attributed = now - self._round_start - self._main.overhead
            on_device = sum(state.on_device for state in list(self._states.values()))
            self.last_round = RoundWork(attributed - on_device, on_device, copied)
            if round_number is not None:
                self.sampled_times.keep(round_number)
                self.synced_ns.append(max(attributed + self._main.copying, 0))
            self.is_keeping = False
        outermost = {branch.func for branch in list(self.root.children.values())}
        for func, count in calls.items():
            if count > HOT_CALLS and not (func.keeps_slot or func.uses_device or func in outermost):
                self._funcs.demote(func)
                self.hot_calls[func] = count

    def stop(self) -> None:
        self.is_tracking = self.is_keeping = self.ledger.is_open = False
        self._states.clear()

    def abandon(self) -> None:
        """In a forked child, where a device must not be touched and the lock may be held."""
        self.stop()
        self.lock.mutex = threading.RLock()

    def enter(self, func: Func, is_call: bool) -> None:
        """`is_call` is false when a generator resumes."""
        if not self.is_tracking:
            return
        state = self._states[get_ident()]
        if state is not self._main and not func.sees_opaque:
            state.entered += 1
            if state.entered == 1 and not state.depth:
                for backend in self._backends.extended:
                    backend.enter_thread(is_midway=False)
        if func.watcher is not None:
            self._watching.enter(state, func, func.watcher)
        elif not (state.depth or state.opaque or func is JOB):
            before = self._synchronize_at_boundary(state)
            self._stacks.open(state, func, is_call, before)
            state.overhead += self.clock() - before

    def leave(self, func: Func) -> None:
        state = self._states[get_ident()]
        if func.watcher is not None:
            self._watching.leave(state)
        elif not (state.depth or state.opaque) and self._stacks.can_leave(state, func):
            before = self._synchronize_at_boundary(state)
            self._stacks.leave(state, func, before)
            state.overhead += self.clock() - before
        if state.entered and not func.sees_opaque:
            state.entered -= 1
            if not (state.entered or state.depth or state.was_busy):
                for backend in self._backends.extended:
                    backend.leave_thread()

    @property
    def follows_threads(self) -> bool:
        return any(backend.follows_threads() for backend in self._backends.extended)

    @property
    def needs_tracker(self) -> bool:
        return any(backend.needs_tracker() for backend in self._backends.extended)

    def resume(self) -> None:
        """This thread goes on with something that it began before the round."""
        if self.busy_threads.pop(get_ident(), None) and self.is_tracking:
            state = self._states[get_ident()]
            if state.may_wait and not state.depth:
                state.was_busy = True
                for backend in self._backends.extended:
                    backend.enter_thread(is_midway=True)

    def lose_funcs(self, reason: str) -> None:
        """No func's time or count can be trusted in this round."""
        if self.is_keeping:
            self.has_lost_funcs = True
            self.warn("another-profiler", reason)
            # Such a back end learns of explicit waits and compiled graphs through the tracker.
            counts = ("waits",) * self.follows_threads + ("graphs",) * self.needs_tracker
            self.unobserved(("func",), reason, (), counts=counts)
            for branch in self.root.descendants():
                if branch.kind == "func" and branch.count:
                    branch.untimed, branch.uncounted = 1, True

    def watch(
        self, module: str, qualname: str, watcher: Watcher, sees_opaque: bool = False
    ) -> None:
        self._funcs.watch(module, qualname, watcher, sees_opaque)

    @contextmanager
    def func(self, identity: str, is_opaque: bool) -> Iterator[None]:
        state, func = self._states[get_ident()], self._funcs.of_library(identity, sys._getframe())
        self._open_frameless(state, func)
        state.opaque += is_opaque
        try:
            yield
            if self.is_tracking:
                self.start_when_idle(self._backends.synchronize)
        finally:
            state.opaque -= is_opaque
            if self._stacks.can_leave(state, func):
                self._stacks.leave(state, func, state.stopped_at)

    def open_region(self, name: str, through: str | None = None) -> None:
        if not self.is_tracking:
            return
        with self.lock:
            state, region = self._states[get_ident()], None
            if state.may_wait and not state.opaque and (through is None or self._is_users(through)):
                region = self._funcs.of_library(storable(func_id(REGION, name)), sys._getframe())
                region.is_region = True
                self._open_frameless(state, region)
            state.regions.append(region)

    def close_region(self) -> None:
        if not self.is_tracking:
            return
        with self.lock:
            state = self._states[get_ident()]
            if state.regions and (region := state.regions.pop()):
                self.start_when_idle(self._backends.synchronize)
                if self._stacks.can_leave(state, region):
                    self._stacks.leave(state, region, state.stopped_at)

    def start_when_idle(self, wait: Callable[[], object]) -> int:
        if not self.is_timing:
            return self.clock()
        self.waited(self._time_wait(self._states[get_ident()], wait, self.clock()))
        return self.clock()

    def waited(self, elapsed: int) -> None:
        if elapsed:
            state = self._states[get_ident()]
            state.overhead -= elapsed
            state.on_device += elapsed

    def blind_spot(self, text: str) -> None:
        if self.is_keeping:
            self.remarks.blind_spots[text] = None

    def warn(self, code: str, text: str, always: bool = False) -> None:
        if self.is_keeping or always:
            self.remarks.warnings[text] = code

    def unobserved(
        self,
        kinds: tuple[Kind, ...],
        reason: str,
        func_ids: Sequence[str] | None = None,
        is_certain: bool = True,
        counts: tuple[str, ...] | None = None,
    ) -> None:
        if not self.is_keeping:
            return
        if func_ids is None:
            funcs = [self._stacks.innermost(self._states[get_ident()]).func]
        else:
            funcs = [self._funcs.of_library(name, sys._getframe()) for name in func_ids]
        counts = counts_hidden_by(kinds) if counts is None else counts
        work = Unobserved(kinds, reason, (), is_certain, counts)
        self.remarks.add_unobserved(work, funcs or [None])

    def fail(self, reason: str) -> None:
        if self.is_tracking:
            self.remarks.errors[reason] = None

    def _note_memory(self, highest: int) -> None:
        """No func has begun or ended since the last batch."""
        for state in list(self._states.values()):
            self._stacks.note_memory(state, highest)

    def _open_frameless(self, state: ThreadState, func: Func) -> None:
        self.start_when_idle(self._backends.synchronize)
        anchors = self.paths.anchors() if self.ledger.is_open else ()
        self._stacks.open(state, func, True, state.stopped_at, anchors)

    def _is_users(self, through: str) -> bool:
        """Whether it is the user's code that has called into that module."""
        for frame, _ in walk_stack(sys._getframe()):
            module = str(frame.f_globals.get("__name__"))
            if module != through and module.partition(".")[0] not in _IN_BETWEEN:
                return self._funcs.is_users(frame)
        return False

    def _synchronize_at_boundary(self, state: ThreadState) -> int:
        """Waits for the device as a func starts or ends. Returns when the open funcs stop."""
        start, lock = self.clock(), self.lock.mutex
        if not (state.may_wait and self.is_timing):
            return start
        # A func that left nothing on the device is not made to wait for another thread's work.
        if not (lock.acquire(False) or (self._may_have_unseen_work() and lock.acquire())):
            return start
        try:
            elapsed = self._time_wait(state, self._backends.synchronize, start)
        finally:
            lock.release()
        state.on_device += elapsed
        return start + elapsed

    def _time_wait(self, state: ThreadState, wait: Callable[[], object], start: int) -> int:
        """How long the device was still busy. A second wait shows what the first cost by itself."""
        wait()
        end = self.clock()
        if end - start > state.idle_wait:
            wait()
            state.idle_wait = _COLD_WAIT * (self.clock() - end)
        return max(end - start - state.idle_wait, 0)

    def _may_have_unseen_work(self) -> bool:
        return any(backend.may_have_unseen_work() for backend in self._backends.extended)
