"""Attributes time, launches and copies to the funcs that are running."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from threading import get_ident
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

from pytest_halprof.backend_api import Copy, Device, PendingEvent
from pytest_halprof.backend_api.extended import Clock, Launch, Part, PastCopy, Span, Watcher
from pytest_halprof.model.counts import TALLIED
from pytest_halprof.model.names import Kind
from pytest_halprof.profiler.active_backends import ActiveBackends
from pytest_halprof.profiler.call_tree import Branch
from pytest_halprof.profiler.naming.buffers import (
    ExplicitNames,
    MemoryFinders,
    arrays_in,
    name_buffer,
    values_in,
)
from pytest_halprof.profiler.remarks import Remarks
from pytest_halprof.profiler.sampling import SampledTimes
from pytest_halprof.profiler.thread_state import (
    IDLE_WAIT_NS,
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

__tracebackhide__ = True

_T = TypeVar("_T")
# A longer launch hides the cost of the general path, which also counts its page faults.
_TINY_LAUNCH_NS = 200_000
_UNKNOWN_COUNT = "which its device or this pytest-halprof does not list. Upgrade them both."
_COPY_BETWEEN_CALLS = (
    "A worker thread made a copy between two calls, and it is not counted. If the call started it, "
    "wait for the worker before returning."
)


class RoundWork(NamedTuple):
    host_ns: int
    device_ns: int
    copied_bytes: int


class _Deferred(NamedTuple):
    slot: Branch | None
    callers: list[Branch]
    state: ThreadState
    thread: int

    def settle(self, elapsed: int) -> None:
        for branch in filter(None, (self.slot, *self.callers)):
            branch.untimed -= 1
        if self.slot is not None:
            self.slot.nanoseconds += elapsed
        # Another thread's clock has not stood still, so its open funcs have the time already.
        waiting = () if self.thread == get_ident() else list(self.state.open.values())
        for caller in self.callers:
            if caller not in waiting:
                caller.nanoseconds += elapsed
            caller.on_device += elapsed


class Recorder:
    """Receives the events of every back end, and the calls and returns from the tracker."""

    tracker_codes: Sequence[CodeType] = CALLBACK_CODES

    def __init__(
        self,
        funcs: Funcs,
        names: ExplicitNames,
        backends: ActiveBackends,
        clock: Clock,
        most_events: int,
        needs_times: bool,
    ) -> None:
        self.clock, self.needs_times = clock, needs_times
        self.root = Branch()
        self.devices: set[Device] = set()
        self.last_round = RoundWork(0, 0, 0)
        self.devices_ever_used: set[Device] = set()
        self.remarks = Remarks()
        self.has_lost_funcs = False
        self.busy_threads: dict[int, list[CodeType]] = {}
        """Threads that were running as the round began and are not followed yet, with code."""
        self.sampled_times = SampledTimes()
        self.hot_calls: dict[Func, int] = {}
        self.synced_ns: list[int] = []
        self._funcs, self._names, self._backends = funcs, names, backends
        self._states = ThreadStates()
        self._faults = FaultCounter()
        self.lock = ProfilerLock(self._states, self._faults, clock)
        self._watching = Watching(funcs, self.lock)
        self._main = self._states[get_ident()]
        self.timeline = Timeline(self._main, most_events)
        self._stacks = FuncStacks(self.root, self._main, self._faults, self.timeline)
        self.is_tracking = self._keeping = False
        self._round_start = 0
        self.finders: MemoryFinders = ()

    @property
    def wants_each_event(self) -> bool:
        return self.timeline.is_on

    def begin_round(self, keep: bool) -> None:
        """A round that is not kept still serves to find the hot helpers."""
        with self.lock.mutex:
            for thread, state in list(self._states.items()):
                if state is not self._main and not state.depth:
                    self._states.pop(thread, None)
            self._main.overhead = self._main.copying = self._main.on_device = 0
            self._backends.set_tracking(True)
            self.busy_threads = busy_threads() if self.follows_threads else {}
            self.is_tracking, self._keeping = True, keep
            self._round_start = self.clock()
            if keep and not self.synced_ns:
                self.timeline.begin(self._round_start)

    def end_round(self) -> None:
        with self.lock.mutex:
            now = self.clock()
            self.is_tracking = False
            while self._main.watching:  # After an interrupt.
                self._main.watching.pop().close()
            self._backends.set_tracking(False)
            for state in list(self._states.values()):
                while state.stack:
                    self._stacks.close(state, now)
            self.timeline.end()
            calls: Counter[Func] = Counter()
            copied = 0
            for branch in self.root.descendants():
                copied += branch.size * (branch.kind != "count")
                if branch.kind == "func" and branch.func is not None:
                    calls[branch.func] += branch.count
                if self._keeping:
                    branch.keep(len(self.synced_ns))
                branch.reset()
            attributed = now - self._round_start - self._main.overhead
            on_device = sum(state.on_device for state in list(self._states.values()))
            self.last_round = RoundWork(attributed - on_device, on_device, copied)
            if self._keeping:
                self.sampled_times.keep(len(self.synced_ns))
                self.synced_ns.append(max(attributed + self._main.copying, 0))
            self._keeping = False
        outermost = {branch.func for branch in list(self.root.children.values())}
        for func, count in calls.items():
            if count > HOT_CALLS and not (func.keeps_slot or func.uses_device or func in outermost):
                self._funcs.demote(func)
                self.hot_calls[func] = count

    def stop(self) -> None:
        self.is_tracking = self._keeping = False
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
        if state is not self._main:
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
        elif state.stack and state.stack[-1].func is func and not (state.depth or state.opaque):
            before = self._synchronize_at_boundary(state)
            self._stacks.close(state, before)
            state.overhead += self.clock() - before
        if state.entered:
            state.entered -= 1
            if not (state.entered or state.depth or state.was_busy):
                for backend in self._backends.extended:
                    backend.leave_thread()

    @property
    def follows_threads(self) -> bool:
        return any(backend.follows_threads() for backend in self._backends.extended)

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
        if self._keeping:
            self.has_lost_funcs = True
            self.warn("another-profiler", reason)
            self.unobserved(("func",), reason, ())
            for branch in self.root.descendants():
                if branch.kind == "func" and branch.count:
                    branch.untimed, branch.uncounted = 1, True

    def watch(self, module: str, qualname: str, watcher: Watcher) -> None:
        self._funcs.watch(module, qualname, watcher)

    @contextmanager
    def func(self, identity: str, is_opaque: bool) -> Iterator[None]:
        state, func = self._states[get_ident()], self._funcs.of_library(identity, sys._getframe())
        self.start_when_idle(self._backends.synchronize)
        self._stacks.open(state, func, True, state.stopped_at)
        state.opaque += is_opaque
        try:
            yield
            if self.is_tracking:
                self.start_when_idle(self._backends.synchronize)
        finally:
            state.opaque -= is_opaque
            if state.stack and state.stack[-1].func is func:
                self._stacks.close(state, state.stopped_at)

    def values_in_scope(self) -> Iterator[object]:
        return values_in(self._funcs.user_frames(sys._getframe()))

    def kernel(self, device: Device, name: str, elapsed: int | None) -> PendingEvent | None:
        if not self.is_tracking:
            return None
        state, parent, func, untracked = self._cause(device)
        slot = parent.child("kernel", name, func)
        if not slot.count and not slot.most_per_line:
            _note_line(slot, next(self._funcs.user_frames(sys._getframe()), None))
        slot.count += 1
        if self.timeline.is_on:
            self.timeline.work(state, slot, elapsed)
        return self._attribute(state, slot, untracked, elapsed)

    def relauncher(
        self, launches: list[Launch], wait_list_at: int, otherwise: Callable[..., Any]
    ) -> Callable[..., Any]:
        try:
            from pytest_halprof.profiler._relaunch import Relauncher
        except ImportError:
            return otherwise
        lock = self.clock, self._states, self.lock.mutex.acquire, self.lock.mutex.release
        return Relauncher(*lock, launches, otherwise, wait_list_at, IDLE_WAIT_NS, _TINY_LAUNCH_NS)

    def work(self, device: Device, elapsed: int | None) -> PendingEvent | None:
        if not self.is_tracking:
            return None
        state, parent, _, untracked = self._cause(device)
        if self.timeline.is_on:
            self.timeline.work(state, parent, elapsed)
        return self._attribute(state, None, untracked, elapsed)

    def copy(self, device: Device, copy: Copy, elapsed: int | None) -> PendingEvent | None:
        if not self.is_tracking:
            if self.synced_ns and self._states[get_ident()] is not self._main:
                self.warn("copy-between-calls", _COPY_BETWEEN_CALLS, always=True)
            return None
        faults = self._faults.new(self.clock()) if copy.faults is None else copy.faults
        state, parent, func, _ = self._cause(device)
        frames = self._funcs.user_frames(sys._getframe())
        frame = next(frames, None)
        name, source = name_buffer(
            copy, chain([frame] if frame else [], frames), self._names, self.finders
        )
        slot = parent.child(copy.direction, name, func)
        _note_line(slot, frame, copy.size)
        slot.count += 1
        slot.size += copy.size
        if self.timeline.is_on:
            arrays = arrays_in(self._funcs.user_frames(frame), self.finders)
            self.timeline.copy(state, slot, copy._replace(source=source), elapsed, arrays)
        if elapsed is None:
            slot.untimed += 1
            return _Deferred(slot, [], state, get_ident())
        slot.nanoseconds += elapsed
        slot.faults += faults
        state.copying += elapsed
        state.copy_faults += faults
        return None

    def count(self, device: Device, name: str, amount: int = 1) -> None:
        if name not in TALLIED or name not in device.counts:
            self.fail(f"The back end {device.backend} reports {name!r}, {_UNKNOWN_COUNT}")
        elif self.is_tracking:
            _, parent, func, _ = self._cause(device)
            tally = parent.child("count", name, func)
            _note_line(tally, next(self._funcs.user_frames(sys._getframe()), None), amount)
            tally.count += 1
            tally.size += amount

    def pipeline(self, parts: Sequence[Part], steps: Sequence[Span | PastCopy]) -> None:
        if not self.is_tracking:
            return
        state, parent, caller, untracked = self._cause(None)
        branches = {}
        for part in parts:
            if part.kind == "func":
                func = self._funcs.of_library(part.name, sys._getframe())
                branches[part] = parent.child("func", "", func)
            else:
                branches[part] = parent.child(part.kind, part.name, caller)
                branches[part].uncounted = True
            branches[part].count += 1
        self.sampled_times.add(
            branches, [step for step in steps if isinstance(step, Span)], self._keeping
        )
        for step in steps:
            if isinstance(step, PastCopy):
                self.copy(*step)
                continue
            if self.timeline.is_on:
                self.timeline.span(state, step, branches)
            if step.on_device:
                self._attribute(state, None, untracked, step.nanoseconds)
                continue
            state.overhead -= step.nanoseconds
            for branch in untracked:
                branch.nanoseconds += step.nanoseconds

    def saw(self, device: Device) -> None:
        if self.is_tracking:
            self.devices_ever_used.add(device)
        if self._keeping:
            self.devices.add(device)

    def timed(self, call: Callable[[], _T], wait: Callable[[], object]) -> tuple[_T, int]:
        start = self.start_when_idle(wait)
        result = call()
        wait()
        return result, self.clock() - start

    def start_when_idle(self, wait: Callable[[], object]) -> int:
        before = self.clock()
        wait()
        self.waited(self.clock() - before)
        return self.clock()

    def waited(self, elapsed: int) -> None:
        if elapsed > IDLE_WAIT_NS:
            state = self._states[get_ident()]
            state.overhead -= elapsed
            state.on_device += elapsed

    def spent(self, elapsed: int) -> None:
        self._states[get_ident()].overhead -= elapsed

    def attributed(self) -> int:
        state = self._states[get_ident()]
        return state.on_device + state.copying

    def is_capturing(self) -> bool:
        return any(backend.is_capturing() for backend in self._backends.extended)

    def blind_spot(self, text: str) -> None:
        if self._keeping:
            self.remarks.blind_spots[text] = None

    def warn(self, code: str, text: str, always: bool = False) -> None:
        if self._keeping or always:
            self.remarks.warnings[text] = code

    def unobserved(
        self,
        kinds: tuple[Kind, ...],
        reason: str,
        func_ids: Sequence[str] | None = None,
        is_certain: bool = True,
    ) -> None:
        if not self._keeping:
            return
        if func_ids is None:
            funcs = [self._stacks.innermost(self._states[get_ident()]).func]
        else:
            funcs = [self._funcs.of_library(name, sys._getframe()) for name in func_ids]
        self.remarks.add_unobserved(kinds, reason, funcs or [None], is_certain)

    def released(self) -> AbstractContextManager[None]:
        return self.lock.released()

    def fail(self, reason: str) -> None:
        if self.is_tracking:
            self.remarks.errors[reason] = None

    def _synchronize_at_boundary(self, state: ThreadState) -> int:
        """Waits for the device as a func starts or ends. Returns when the open funcs stop."""
        start, lock = self.clock(), self.lock.mutex
        if not state.may_wait:
            return start
        # A func that left nothing on the device is not made to wait for another thread's work.
        if lock.acquire(False) or (self._may_have_unseen_work() and lock.acquire()):
            try:
                self._backends.synchronize()
            finally:
                lock.release()
        end = self.clock()
        if end - start <= IDLE_WAIT_NS:
            return start
        state.on_device += end - start
        return end

    def _may_have_unseen_work(self) -> bool:
        return any(backend.may_have_unseen_work() for backend in self._backends.extended)

    def _cause(
        self, device: Device | None
    ) -> tuple[ThreadState, Branch, Func | None, list[Branch]]:
        """The thread, branch and func behind an event, and its callers that no tracker times."""
        if device is not None:
            self.saw(device)
        state = self._states[get_ident()]
        parent = self._stacks.innermost(state)
        if state.stack:
            for func in state.open:
                func.uses_device = True
            return state, parent, state.stack[-1].func, []
        untracked = []
        if state is not self._main:
            frames = self._funcs.user_frames(sys._getframe())
            found = dict.fromkeys(filter(None, map(self._funcs.of, frames)))
            found.pop(JOB, None)
            for func in reversed(found):
                func.uses_device = True
                parent = parent.child("func", "", func)
                parent.uncounted = True
                untracked.append(parent)
        return state, parent, parent.func, untracked

    def _attribute(
        self, state: ThreadState, slot: Branch | None, untracked: list[Branch], elapsed: int | None
    ) -> PendingEvent | None:
        if elapsed is None:
            callers = [*state.open.values(), *untracked]
            for branch in filter(None, (slot, *callers)):
                branch.untimed += 1
            return _Deferred(slot, callers, state, get_ident())
        state.overhead -= elapsed
        state.on_device += elapsed
        if slot is not None:
            slot.nanoseconds += elapsed
            if elapsed > self._faults.KEEP_NS:
                slot.faults += self._faults.new(self.clock())
        for branch in untracked:
            branch.nanoseconds += elapsed
            branch.on_device += elapsed
        return None


def _note_line(slot: Branch, frame: FrameType | None, size: int = 0) -> None:
    if frame is not None:
        line = frame.f_code.co_filename, frame.f_lineno or 0
        slot.lines[line] += 1
        slot.line_bytes[line] += size
