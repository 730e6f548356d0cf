"""Bills time, launches and copies to the funcs that are running."""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from threading import get_ident
from types import CodeType, FrameType
from typing import Any, NamedTuple

from pytest_halprof.backends.protocol import (
    Clock,
    Copy,
    Device,
    Launch,
    Part,
    PastCopy,
    Span,
    Ticket,
    Watcher,
    start_when_idle,
)
from pytest_halprof.backends.registry import region_finders
from pytest_halprof.model.names import Kind
from pytest_halprof.profiler.active_backends import HookedBackends
from pytest_halprof.profiler.call_tree import Branch
from pytest_halprof.profiler.naming.buffers import (
    ExplicitNames,
    RegionFinders,
    arrays_in,
    name_buffer,
    values_in,
)
from pytest_halprof.profiler.remarks import Remarks
from pytest_halprof.profiler.sampling import Pools
from pytest_halprof.profiler.thread_state import IDLE_WAIT_NS, FaultCounter, Lane, Lanes, Turn
from pytest_halprof.profiler.timeline import Timeline
from pytest_halprof.profiler.tracing.func_stacks import FuncStacks
from pytest_halprof.profiler.tracing.funcs import HOT_CALLS, JOB, Func, Funcs
from pytest_halprof.profiler.tracing.thread_stacks import busy_threads
from pytest_halprof.profiler.tracing.trackers import CALLBACK_CODES
from pytest_halprof.profiler.tracing.watching import Watching

__tracebackhide__ = True

# A longer launch hides the cost of the general path, which also counts its page faults.
_TINY_LAUNCH_NS = 200_000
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
    lane: Lane
    thread: int

    def settle(self, elapsed: int) -> None:
        for branch in filter(None, (self.slot, *self.callers)):
            branch.untimed -= 1
        if self.slot is not None:
            self.slot.nanoseconds += elapsed
        # Another thread's clock has not stood still, so its open funcs have the time already.
        waiting = () if self.thread == get_ident() else list(self.lane.open.values())
        for caller in self.callers:
            if caller not in waiting:
                caller.nanoseconds += elapsed
            caller.on_device += elapsed


class Recorder:
    """The sink of every back end, and the listener of the func tracker."""

    tracker_codes: Sequence[CodeType] = CALLBACK_CODES

    def __init__(
        self,
        funcs: Funcs,
        names: ExplicitNames,
        backends: HookedBackends,
        clock: Clock,
        most_events: int,
        needs_times: bool,
    ) -> None:
        self.clock, self.needs_times = clock, needs_times
        self.root = Branch("func", "", None)
        self.devices: set[Device] = set()
        self.last_round = RoundWork(0, 0, 0)
        self.devices_ever_used: set[Device] = set()
        self.remarks = Remarks()
        self.has_lost_funcs = False
        self.busy_threads: dict[int, list[CodeType]] = {}
        """Those that a back end is yet to be told of in this round, with what they are running."""
        self.pools = Pools()
        self.hot_calls: dict[Func, int] = {}
        self.synced_ns: list[int] = []
        self._funcs, self._names, self._backends = funcs, names, backends
        self._lanes = Lanes()
        self._faults = FaultCounter()
        self.turn = Turn(self._lanes, self._faults, clock)
        self._watching = Watching(funcs, self.turn)
        self._main = self._lanes[get_ident()]
        self.timeline = Timeline(self._main, most_events)
        self._stacks = FuncStacks(self.root, self._main, self._faults, self.timeline)
        self._active = self._keeping = False
        self._round_start = 0
        self._finders: RegionFinders = ()

    @property
    def is_tracking(self) -> bool:
        return self._active

    @property
    def wants_each_event(self) -> bool:
        return self.timeline.is_on

    def find_regions(self) -> None:
        """Call this at the start, and when another device library has been imported."""
        self._finders = region_finders()

    def begin_round(self, keep: bool) -> None:
        """A round that is not kept still serves to find the hot helpers."""
        with self.turn.lock:
            for thread, lane in list(self._lanes.items()):
                if lane is not self._main and not lane.depth:
                    self._lanes.pop(thread, None)
            self._main.unbilled = self._main.copying = self._main.on_device = 0
            self._backends.set_tracking(True)
            self.busy_threads = busy_threads() if self.follows_threads else {}
            self._active, self._keeping = True, keep
            self._round_start = self.clock()
            if keep and not self.synced_ns:
                self.timeline.begin(self._round_start)

    def end_round(self) -> None:
        with self.turn.lock:
            now = self.clock()
            self._active = False
            while self._main.watching:  # After an interrupt.
                self._main.watching.pop().close()
            self._backends.set_tracking(False)
            for lane in list(self._lanes.values()):
                while lane.stack:
                    self._stacks.close(lane, now)
            self.timeline.end()
            calls: Counter[Func] = Counter()
            copied = 0
            for branch in self.root.descendants():
                copied += branch.size
                if branch.kind == "func" and branch.func is not None:
                    calls[branch.func] += branch.count
                if self._keeping:
                    branch.keep(len(self.synced_ns))
                branch.reset()
            billed = now - self._round_start - self._main.unbilled
            on_device = sum(lane.on_device for lane in list(self._lanes.values()))
            self.last_round = RoundWork(billed - on_device, on_device, copied)
            if self._keeping:
                self.pools.keep(len(self.synced_ns))
                self.synced_ns.append(max(billed + self._main.copying, 0))
            self._keeping = False
        outermost = {branch.func for branch in list(self.root.children.values())}
        for func, count in calls.items():
            if count > HOT_CALLS and not (func.pinned or func.uses_device or func in outermost):
                self._funcs.demote(func)
                self.hot_calls[func] = count

    def stop(self) -> None:
        self._active = self._keeping = False
        self._lanes.clear()

    def abandon(self) -> None:
        """In a forked child, where a device must not be touched and the lock may be held."""
        self.stop()
        self.turn.lock = threading.RLock()

    def enter(self, func: Func, is_call: bool) -> None:
        if not self._active:
            return
        lane = self._lanes[get_ident()]
        if lane is not self._main:
            lane.entered += 1
            if lane.entered == 1 and not lane.depth:
                self._backends.enter_thread(is_midway=False)
        if func.watcher is not None:
            self._watching.enter(lane, func, func.watcher)
        elif not (lane.depth or lane.opaque or func is JOB):
            before = self._drain_at_boundary(lane)
            self._stacks.open(lane, func, is_call, before)
            lane.unbilled += self.clock() - before

    def leave(self, func: Func) -> None:
        lane = self._lanes[get_ident()]
        if func.watcher is not None:
            self._watching.leave(lane)
        elif lane.stack and lane.stack[-1].func is func and not (lane.depth or lane.opaque):
            before = self._drain_at_boundary(lane)
            self._stacks.close(lane, before)
            lane.unbilled += self.clock() - before
        if lane.entered:
            lane.entered -= 1
            if not (lane.entered or lane.depth or lane.was_busy):
                self._backends.leave_thread()

    @property
    def follows_threads(self) -> bool:
        return self._backends.follows_threads()

    def resume(self) -> None:
        """This thread goes on with something that it began before the round."""
        if self.busy_threads.pop(get_ident(), None) and self._active:
            lane = self._lanes[get_ident()]
            if lane.may_wait and not lane.depth:
                lane.was_busy = True
                self._backends.enter_thread(is_midway=True)

    def lose_funcs(self, reason: str) -> None:
        """No func's time or count can be trusted in this round."""
        if self._keeping:
            self.has_lost_funcs = True
            self.warn(reason)
            self.unobserved(("func",), reason, ())
            for branch in self.root.descendants():
                if branch.kind == "func" and branch.count:
                    branch.untimed, branch.uncounted = 1, True

    def watch(self, module: str, qualname: str, watcher: Watcher) -> None:
        self._funcs.watch(module, qualname, watcher)

    @contextmanager
    def func(self, identity: str, is_opaque: bool) -> Iterator[None]:
        lane, func = self._lanes[get_ident()], self._funcs.of_library(identity, sys._getframe())
        start_when_idle(self, self._backends.drain)
        self._stacks.open(lane, func, True, lane.stopped_at)
        lane.opaque += is_opaque
        try:
            yield
            if self._active:
                start_when_idle(self, self._backends.drain)
        finally:
            lane.opaque -= is_opaque
            if lane.stack and lane.stack[-1].func is func:
                self._stacks.close(lane, lane.stopped_at)

    def values_in_scope(self) -> Iterator[object]:
        return values_in(self._funcs.user_frames(sys._getframe()))

    def kernel(self, device: Device, name: str, elapsed: int | None) -> Ticket | None:
        if not self._active:
            return None
        lane, parent, func, untracked = self._cause(device)
        slot = parent.child("kernel", name, func)
        if not slot.count and not slot.most_per_line:
            _note_line(slot, next(self._funcs.user_frames(sys._getframe()), None))
        slot.count += 1
        if self.timeline.is_on:
            self.timeline.work(lane, slot, elapsed)
        return self._bill(lane, slot, untracked, elapsed)

    def relauncher(
        self, launches: list[Launch], wait_list_at: int, otherwise: Callable[..., Any]
    ) -> Callable[..., Any]:
        try:
            from pytest_halprof.profiler._relaunch import Relauncher
        except ImportError:
            return otherwise
        turn = self.clock, self._lanes, self.turn.lock.acquire, self.turn.lock.release
        return Relauncher(*turn, launches, otherwise, wait_list_at, IDLE_WAIT_NS, _TINY_LAUNCH_NS)

    def work(self, device: Device, elapsed: int | None) -> Ticket | None:
        if not self._active:
            return None
        lane, parent, _, untracked = self._cause(device)
        if self.timeline.is_on:
            self.timeline.work(lane, parent, elapsed)
        return self._bill(lane, None, untracked, elapsed)

    def copy(self, device: Device, copy: Copy, elapsed: int | None) -> Ticket | None:
        if not self._active:
            if self.synced_ns and self._lanes[get_ident()] is not self._main:
                self.warn(_COPY_BETWEEN_CALLS, always=True)
            return None
        faults = self._faults.new(self.clock()) if copy.faults is None else copy.faults
        lane, parent, func, _ = self._cause(device)
        frames = self._funcs.user_frames(sys._getframe())
        frame = next(frames, None)
        name, source = name_buffer(
            copy, chain([frame] if frame else [], frames), self._names, self._finders
        )
        slot = parent.child(copy.direction, name, func)
        _note_line(slot, frame, copy.size)
        slot.count += 1
        slot.size += copy.size
        if self.timeline.is_on:
            arrays = arrays_in(self._funcs.user_frames(frame), self._finders)
            self.timeline.copy(lane, slot, copy._replace(source=source), elapsed, arrays)
        if elapsed is None:
            slot.untimed += 1
            return _Deferred(slot, [], lane, get_ident())
        slot.nanoseconds += elapsed
        slot.faults += faults
        lane.copying += elapsed
        lane.copy_faults += faults
        return None

    def pipeline(self, parts: Sequence[Part], steps: Sequence[Span | PastCopy]) -> None:
        if not self._active:
            return
        lane, parent, caller, untracked = self._cause(None)
        branches = {}
        for part in parts:
            if part.kind == "func":
                func = self._funcs.of_library(part.name, sys._getframe())
                branches[part] = parent.child("func", "", func)
            else:
                branches[part] = parent.child(part.kind, part.name, caller)
                branches[part].uncounted = True
            branches[part].count += 1
        self.pools.add(branches, [step for step in steps if isinstance(step, Span)], self._keeping)
        for step in steps:
            if isinstance(step, PastCopy):
                self.copy(*step)
                continue
            if self.timeline.is_on:
                self.timeline.span(lane, step, branches)
            if step.on_device:
                self._bill(lane, None, untracked, step.nanoseconds)
                continue
            lane.unbilled -= step.nanoseconds
            for branch in untracked:
                branch.nanoseconds += step.nanoseconds

    def saw(self, device: Device) -> None:
        if self._active:
            self.devices_ever_used.add(device)
        if self._keeping:
            self.devices.add(device)

    def waited(self, elapsed: int) -> None:
        if elapsed > IDLE_WAIT_NS:
            lane = self._lanes[get_ident()]
            lane.unbilled -= elapsed
            lane.on_device += elapsed

    def spent(self, elapsed: int) -> None:
        self._lanes[get_ident()].unbilled -= elapsed

    def billed(self) -> int:
        lane = self._lanes[get_ident()]
        return lane.on_device + lane.copying

    def is_capturing(self) -> bool:
        return self._backends.is_capturing()

    def blind_spot(self, text: str) -> None:
        if self._keeping:
            self.remarks.blind_spots[text] = None

    def warn(self, text: str, always: bool = False) -> None:
        if self._keeping or always:
            self.remarks.warnings[text] = None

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
            funcs = [self._stacks.innermost(self._lanes[get_ident()]).func]
        else:
            funcs = [self._funcs.of_library(name, sys._getframe()) for name in func_ids]
        self.remarks.add_unobserved(kinds, reason, funcs or [None], is_certain)

    def letting_others_in(self) -> AbstractContextManager[None]:
        return self.turn.letting_others_in()

    def fail(self, reason: str) -> None:
        if self._active:
            self.remarks.errors[reason] = None

    def _drain_at_boundary(self, lane: Lane) -> int:
        """Returns the time up to which the funcs that are open have to pay."""
        start, lock = self.clock(), self.turn.lock
        if not lane.may_wait:
            return start
        # A func that left nothing on the device is not made to wait for another thread's work.
        if lock.acquire(False) or (self._backends.may_have_unseen_work() and lock.acquire()):
            try:
                self._backends.drain()
            finally:
                lock.release()
        end = self.clock()
        if end - start <= IDLE_WAIT_NS:
            return start
        lane.on_device += end - start
        return end

    def _cause(self, device: Device | None) -> tuple[Lane, Branch, Func | None, list[Branch]]:
        """The thread, branch and func behind an event, and its callers that no tracker times."""
        if device is not None:
            self.saw(device)
        lane = self._lanes[get_ident()]
        parent = self._stacks.innermost(lane)
        if lane.stack:
            for func in lane.open:
                func.uses_device = True
            return lane, parent, lane.stack[-1].func, []
        untracked = []
        if lane is not self._main:
            frames = self._funcs.user_frames(sys._getframe())
            found = dict.fromkeys(filter(None, map(self._funcs.of, frames)))
            found.pop(JOB, None)
            for func in reversed(found):
                func.uses_device = True
                parent = parent.child("func", "", func)
                parent.uncounted = True
                untracked.append(parent)
        return lane, parent, parent.func, untracked

    def _bill(
        self, lane: Lane, slot: Branch | None, untracked: list[Branch], elapsed: int | None
    ) -> Ticket | None:
        if elapsed is None:
            callers = [*lane.open.values(), *untracked]
            for branch in filter(None, (slot, *callers)):
                branch.untimed += 1
            return _Deferred(slot, callers, lane, get_ident())
        lane.unbilled -= elapsed
        lane.on_device += elapsed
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
