"""Keeps the order of events in one synced round, on a clock without our bookkeeping."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pytest_halprof.backend_api import Copy, MemoryRange
from pytest_halprof.backend_api.extended import Part, Span
from pytest_halprof.model.measured import Event, MeasuredSlot, Reading, Track
from pytest_halprof.profiler.call_tree import Branch, BranchKey
from pytest_halprof.profiler.counting.memory import DeviceMemory
from pytest_halprof.profiler.thread_state import ThreadState

# A helper's many short calls must leave room for the device's events.
_MOST_SHORT_CALLS, _SHORT_NS = 50, 50_000


class _Mark(NamedTuple):
    branch: Branch
    track: Track
    start: int
    nanoseconds: int | None
    thread: int
    size: int | None = None
    returns: bool = False


class _Download(NamedTuple):
    destination: MemoryRange | None
    older: list[MemoryRange]
    """The arrays that existed by then, and so were not computed from it."""

    def may_have_led_to(self, source: MemoryRange | None) -> bool:
        if source is None or (self.destination and self.destination.contains(source)):
            return True
        return not any(memory.contains(source) for memory in self.older)


class Timeline:
    def __init__(self, main: ThreadState, memory: DeviceMemory, most_events: int) -> None:
        self.is_on = self._is_cut = False
        self._main, self._memory, self._most_events = main, memory, most_events
        self._marks: list[_Mark] = []
        self._waits: list[Reading] = []
        self._levels = [Reading(0, 0)]
        self._origins: dict[ThreadState, tuple[int, int]] = {}
        self._short_calls: Counter[Branch] = Counter()
        self._downloads: dict[ThreadState, _Download] = {}

    def begin(self, now: int) -> None:
        self.is_on = True
        self._origins[self._main] = 0, now

    def end(self, now: int) -> None:
        if self.is_on:
            self._read_memory(self._main.position(now) - self._origins[self._main][1])
        self._stop()

    def _stop(self) -> None:
        self.is_on = False
        self._downloads.clear()

    def func(self, state: ThreadState, branch: Branch, start: int, now: int) -> None:
        """`start` is a `ThreadState.position`. A func that began before the cut is still added."""
        thread, origin = self._origin(state, now)
        took = state.position(now) - start
        self._short_calls[branch] += took < _SHORT_NS
        if took >= _SHORT_NS or self._short_calls[branch] <= _MOST_SHORT_CALLS:
            self._add(_Mark(branch, "host", start - origin, took, thread))

    def wait(self, state: ThreadState, number: int) -> None:
        """Call this under the lock."""
        if len(self._waits) < self._most_events:
            position = max(self._now(state)[1], 0)
            self._waits.append(Reading(position / 1e9, int(number)))
            self._read_memory(position)

    def work(self, state: ThreadState, branch: Branch, took: int | None) -> None:
        """Call this, `span` and `copy` under the lock, before the time is attributed."""
        self._downloads.pop(state, None)
        thread, start = self._now(state)
        self._add(_Mark(branch, "kernel", start, took, thread))

    def span(self, state: ThreadState, span: Span, branches: Mapping[Part, Branch]) -> None:
        """Its parts follow each other in the order of their first samples."""
        if span.on_device:
            self._downloads.pop(state, None)
        thread, start = self._now(state)
        samples = span.samples if span.samples and any(span.samples.values()) else {span.owner: 1}
        for part, hits in samples.items():
            took = round(span.nanoseconds * hits / sum(samples.values()))
            if part is not None and hits:
                is_kernel = span.on_device and part == span.owner
                track: Track = "kernel" if is_kernel else "host" if part.kind == "func" else "copy"
                self._add(_Mark(branches[part], track, start, took, thread))
            start += took

    def copy(
        self,
        state: ThreadState,
        branch: Branch,
        copy: Copy,
        took: int | None,
        arrays: Iterable[MemoryRange],
    ) -> None:
        download = self._downloads.pop(state, None)
        if copy.direction == "to_host":
            self._downloads[state] = _Download(copy.destination, list(arrays))
            download = None
        returns = download is not None and download.may_have_led_to(copy.source)
        thread, start = self._now(state)
        self._add(_Mark(branch, "copy", start, took, thread, copy.size, returns))
        if copy.blocks:
            self.wait(state, 1)

    def fields(self, slots: Sequence[MeasuredSlot], observed: Collection[str]) -> dict[str, Any]:
        """Those of a `Measured`. `observed` are names of counts."""
        waits = sorted(self._waits, key=lambda wait: wait.at_s or 0)
        has_run = bool(self._origins)
        return {
            "timeline": tuple(self._events(slots)),
            "timeline_is_cut": self._is_cut,
            "timeline_waits": tuple(waits) if has_run and "waits" in observed else None,
            "timeline_memory": (
                tuple(self._levels) if has_run and "peak_bytes" in observed else None
            ),
        }

    def _events(self, slots: Sequence[MeasuredSlot]) -> Iterator[Event]:
        indices: dict[BranchKey, int] = {slot.key: index for index, slot in enumerate(slots)}
        for mark in sorted(self._marks, key=lambda mark: mark.start):
            if (index := indices.get(mark.branch.key)) is not None:
                yield Event(
                    slot=index,
                    track=mark.track,
                    start_s=max(mark.start, 0) / 1e9,
                    time_s=None if mark.nanoseconds is None else max(mark.nanoseconds, 0) / 1e9,
                    thread=mark.thread,
                    bytes=mark.size,
                    returns=mark.returns,
                )

    def _add(self, mark: _Mark) -> None:
        self._marks.append(mark)
        if not self.is_on:
            return
        self._read_memory(mark.start + (mark.nanoseconds or 0) * (mark.track == "host"))
        if len(self._marks) >= self._most_events:
            self._is_cut = True
            self._stop()

    def _read_memory(self, position: int) -> None:
        # The threads' clocks differ, and the levels must stay in their order.
        at_s = max(position / 1e9, self._levels[-1].at_s or 0)
        for level in self._memory.take_levels():
            if level != self._levels[-1].amount:
                self._levels.append(Reading(at_s, level))

    def _now(self, state: ThreadState) -> tuple[int, int]:
        thread, origin = self._origin(state, state.stopped_at)
        return thread, state.position(state.stopped_at) - origin

    def _origin(self, state: ThreadState, now: int) -> tuple[int, int]:
        """A worker's clock is set by the measuring thread's, when it is first seen."""
        if state not in self._origins:
            elapsed = self._main.position(now) - self._origins[self._main][1]
            self._origins[state] = len(self._origins), state.position(now) - elapsed
        return self._origins[state]
