"""Attributes time, launches, copies and other counts to the funcs that are running."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from threading import get_ident
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from pytest_halprof.backend_api import Copy, Device, DeviceTime, PendingEvent
from pytest_halprof.backend_api.extended import Clock, Launch, OpName, Part, PastCopy, Span
from pytest_halprof.model.counts import OTHER_COUNTS
from pytest_halprof.profiler.active_backends import ActiveBackends
from pytest_halprof.profiler.call_tree import Branch
from pytest_halprof.profiler.counting.paths import Path, Paths, Place
from pytest_halprof.profiler.counting.sites import Sites
from pytest_halprof.profiler.naming.buffers import (
    ExplicitNames,
    MemoryFinders,
    arrays_in,
    name_buffer,
    values_in,
)
from pytest_halprof.profiler.round_recorder import RoundRecorder
from pytest_halprof.profiler.thread_state import ThreadState
from pytest_halprof.profiler.tracing.funcs import JOB, Func, Funcs

__tracebackhide__ = True

_T = TypeVar("_T")
# A longer launch hides the cost of the general path, which also counts its page faults.
_TINY_LAUNCH_NS = 200_000
_UNKNOWN_COUNT = "which this pytest-halprof does not know. Upgrade them both."
_COPY_BETWEEN_CALLS = (
    "A worker thread made a copy between two calls, and it is not counted. If the call started it, "
    "wait for the worker before returning."
)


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


class Recorder(RoundRecorder):
    """Receives the events of every back end."""

    def __init__(
        self,
        funcs: Funcs,
        paths: Paths,
        names: ExplicitNames,
        backends: ActiveBackends,
        clock: Clock,
        most_events: int,
    ) -> None:
        super().__init__(funcs, paths, backends, clock, most_events)
        self.devices: set[Device] = set()
        self.devices_ever_used: set[Device] = set()
        self.finders: MemoryFinders = ()
        self._names = names
        self.sites = Sites(self.ledger, self._stacks.context, paths.root)

    def values_in_scope(self) -> Iterator[object]:
        return values_in(self._funcs.user_frames(sys._getframe()))

    def kernel(
        self, device: Device, name: str, elapsed: int | None, launches: int = 1
    ) -> PendingEvent | None:
        if not self.is_tracking:
            return None
        state, parent, func, untracked = self._cause(device)
        slot = parent.child("kernel", name, func)
        if not slot.count and not slot.most_per_line:
            _note_line(slot, next(self._funcs.user_frames(sys._getframe()), None))
        slot.count += 1
        if self._round.keeps_counts and launches:
            path = self._path(state)
            self.ledger.add("launches", path, launches)
            if self.is_timing:
                self._launches[slot] = path, self._launches.get(slot, (path, 0))[1] + 1
        if self.timeline.is_on:
            self.timeline.work(state, slot, elapsed if self.is_timing else None)
        return self._attribute(state, slot, untracked, elapsed)

    def op(
        self,
        name: OpName,
        launches: int,
        op_bytes: int,
        elapsed: int | None = None,
        allocates: bool = False,
    ) -> int:
        if not self.is_tracking:
            return 0
        if name.kernel is not None:
            self.kernel(name.device, name.kernel, elapsed, launches=0)
        elif elapsed is not None:
            self.work(name.device, elapsed)
        if not self.ledger.is_open:
            return 0
        state = self._states[get_ident()]
        self.ledger.allocates_on_threads |= bool(allocates) and state is not self._main
        self.ledger.memory.in_use()  # It takes in the blocks that have piled up.
        parent = self._stacks.innermost(state)
        slot = parent.children.get(("kernel", name.kernel, parent.owner)) if name.kernel else None
        site = self.sites.number(self._path(state), name.label, slot)
        self.sites.repeat(site, 0, launches, op_bytes)
        return site

    def relauncher(
        self, launches: list[Launch], wait_list_at: int, otherwise: Callable[..., Any]
    ) -> Callable[..., Any]:
        try:
            from pytest_halprof.profiler._relaunch import Relauncher
        except ImportError:
            return otherwise
        lock = self.clock, self._states, self.lock.mutex.acquire, self.lock.mutex.release
        return Relauncher(*lock, launches, otherwise, wait_list_at, _TINY_LAUNCH_NS)

    def work(self, device: Device, elapsed: int | None) -> PendingEvent | None:
        if not self.is_tracking:
            return None
        state, parent, _, untracked = self._cause(device)
        if self.timeline.is_on:
            self.timeline.work(state, parent, elapsed if self.is_timing else None)
        return self._attribute(state, None, untracked, elapsed)

    def copy(self, device: Device, copy: Copy, elapsed: int | None) -> PendingEvent | None:
        if not self.is_tracking:
            if self.ledger.calls and self._states[get_ident()] is not self._main:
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
        if self._round.keeps_counts:
            self._count_copy(self._path(state), copy)
        elapsed = elapsed if self.is_timing else None
        self._note_clock(slot, elapsed)
        if self.timeline.is_on:
            arrays = arrays_in(self._funcs.user_frames(frame), self.finders)
            self.timeline.copy(state, slot, copy._replace(source=source), elapsed, arrays)
        if elapsed is None:
            slot.untimed += 1
            return _Deferred(slot, [], state, get_ident()) if self.is_timing else None
        slot.nanoseconds += elapsed
        slot.faults += faults
        state.copying += elapsed
        state.copy_faults += faults
        return None

    def count(self, name: str, amount: int = 1, func_id: str | None = None) -> None:
        if name not in OTHER_COUNTS:
            self.fail(f"A back end reports the count {name!r}, {_UNKNOWN_COUNT}")
            return
        if name == "waits" and amount and self.timeline.is_on:
            with self.lock:
                self.timeline.wait(self._states[get_ident()], amount)
        if self.ledger.is_open and amount and (name == "compiles" or not self.ledger.is_first_call):
            with self.lock:
                self.ledger.add(name, self._path(self._states[get_ident()], func_id), amount)

    def allocate(self, size: int, func_id: str | None = None) -> Callable[[], None]:
        if not self.ledger.is_open:
            return _nothing
        with self.lock:
            state, memory = self._states[get_ident()], self.ledger.memory
            self.ledger.allocates_on_threads |= state is not self._main
            release = memory.allocate(self._path(state, func_id), size)
            self._stacks.note_memory(state, memory.in_use())
        return release

    def counts_launches_of(self, library: str) -> None:
        self._funcs.libraries.counted.add(library)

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
                branches[part].clocks.add("host")
            branches[part].count += 1
        if self.is_timing:
            spans = [step for step in steps if isinstance(step, Span)]
            self.sampled_times.add(branches, spans, self._round.keeps_times)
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
        if self.is_keeping:
            self.devices.add(device)

    def timed(self, call: Callable[[], _T], wait: Callable[[], object]) -> tuple[_T, int]:
        start = self.start_when_idle(wait)
        result = call()
        if self.is_timing:
            wait()
        return result, self.clock() - start

    def spent(self, elapsed: int) -> None:
        self._states[get_ident()].overhead -= elapsed

    def attributed(self) -> int:
        state = self._states[get_ident()]
        return state.on_device + state.copying

    def is_capturing(self) -> bool:
        return any(backend.is_capturing() for backend in self._backends.extended)

    def released(self) -> AbstractContextManager[None]:
        return self.lock.released()

    def _path(self, state: ThreadState, func_id: str | None = None) -> Path:
        path = self.paths.here(state, self._stacks.innermost(state))
        if func_id is None:
            return path
        return path.to(Place(self._funcs.of_library(func_id, sys._getframe())))

    def _count_copy(self, path: Path, copy: Copy) -> None:
        amounts = {
            f"copies_{copy.direction}": 1,
            f"bytes_{copy.direction}": copy.size,
            "waits": copy.blocks,
            "pageable_copies": copy.is_pageable,
        }
        for name, amount in amounts.items():
            if amount:
                self.ledger.add(name, path, amount)

    def _cause(
        self, device: Device | None
    ) -> tuple[ThreadState, Branch, Func | None, list[Branch]]:
        """The thread, branch and func behind an event, and its callers that no tracker times."""
        if device is not None:
            self.saw(device)
        state = self._states[get_ident()]
        parent = self._stacks.innermost(state)
        if not self.has_tracker:
            parent = self.root
        elif state.stack:
            for func in state.open:
                func.uses_device = True
            return state, parent, state.stack[-1].owner, []
        untracked = []
        if state is not self._main or not self.has_tracker:
            frames = self._funcs.user_frames(sys._getframe())
            found = dict.fromkeys(filter(None, map(self._funcs.of, frames)))
            found.pop(JOB, None)
            for func in reversed(found):
                func.uses_device = True
                parent = parent.child("func", "", func)
                parent.uncounted = True
                untracked.append(parent)
        return state, parent, parent.owner, untracked

    def _note_clock(self, slot: Branch | None, elapsed: int | None) -> None:
        if not self._round.keeps_times:
            return
        by_device = isinstance(elapsed, DeviceTime)
        self.has_device_times |= by_device
        if slot is not None:
            slot.clocks.add("device" if by_device else "host")

    def _attribute(
        self, state: ThreadState, slot: Branch | None, untracked: list[Branch], elapsed: int | None
    ) -> PendingEvent | None:
        if not self.is_timing:
            return None
        self._note_clock(slot, elapsed)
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


def _nothing() -> None:
    pass
