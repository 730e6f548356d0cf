"""Keeps the order of events in one synced round, on a clock without our bookkeeping."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_halprof.backend_api import Copy, MemoryRange
from pytest_halprof.backend_api.extended import Part, Span
from pytest_halprof.model.measured import Event, MeasuredSlot, Track
from pytest_halprof.profiler.call_tree import Branch, BranchKey
from pytest_halprof.profiler.thread_state import ThreadState

MOST_EVENTS = 1000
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
    def __init__(self, main: ThreadState, most_events: int) -> None:
        self.is_on = self.is_cut = False
        self._main, self._most_events = main, most_events
        self._marks: list[_Mark] = []
        self._origins: dict[ThreadState, tuple[int, int]] = {}
        self._short_calls: Counter[Branch] = Counter()
        self._downloads: dict[ThreadState, _Download] = {}

    def begin(self, now: int) -> None:
        self.is_on = True
        self._origins[self._main] = 0, now

    def end(self) -> None:
        self.is_on = False
        self._downloads.clear()

    def func(self, state: ThreadState, branch: Branch, start: int, now: int) -> None:
        """`start` is a `ThreadState.position`. A func that began before the cut is still added."""
        thread, origin = self._origin(state, now)
        took = state.position(now) - start
        self._short_calls[branch] += took < _SHORT_NS
        if took >= _SHORT_NS or self._short_calls[branch] <= _MOST_SHORT_CALLS:
            self._add(_Mark(branch, "host", start - origin, took, thread))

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

    def events(self, slots: Sequence[MeasuredSlot]) -> Iterator[Event]:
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
        if len(self._marks) >= self._most_events:
            self.is_cut = True
            self.end()

    def _now(self, state: ThreadState) -> tuple[int, int]:
        thread, origin = self._origin(state, state.stopped_at)
        return thread, state.position(state.stopped_at) - origin

    def _origin(self, state: ThreadState, now: int) -> tuple[int, int]:
        """A worker's clock is set by the measuring thread's, when it is first seen."""
        if state not in self._origins:
            elapsed = self._main.position(now) - self._origins[self._main][1]
            self._origins[state] = len(self._origins), state.position(now) - elapsed
        return self._origins[state]
