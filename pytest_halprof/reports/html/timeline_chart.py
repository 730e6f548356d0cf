"""One call's host code, kernels, copies, waits and memory, laid out in rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_halprof.model.measured import Event, Reading
from pytest_halprof.model.results import Profile, Slot
from pytest_halprof.model.timeline import (
    callers_first,
    cut_short,
    extent,
    is_in_order_only,
    position,
)
from pytest_halprof.reports.html.flame_graph import path_amounts, stored_amounts
from pytest_halprof.reports.lines import figure_words, slot_words, where
from pytest_halprof.text import printable

_MOST_DEPTH, _MOST_THREADS, _MOST_ALIVE = 16, 4, 8


class Lane(NamedTuple):
    track: str
    label: str
    events: list[float]
    """The slot, start and length of each in turn."""


class Timeline(NamedTuple):
    is_timed: bool
    """If so its numbers are microseconds, or else launches and copies."""
    slots: dict[int, tuple[str, str, str]]
    """The name, the colour and the details of each."""
    lanes: list[Lane]
    waits: list[tuple[float, int]] | None
    memory: list[tuple[float, int]] | None
    is_cut: bool


class Alive(NamedTuple):
    path: str
    line: str
    size: str
    baseline: str
    has_grown: bool


def timeline_chart(profile: Profile, most_events: int) -> Timeline | None:
    profile = cut_short(profile, most_events)
    if not profile.timeline:
        return None
    is_timed = not is_in_order_only(profile)

    def scaled(number: float) -> float:
        return round(number * 1e6, 1) if is_timed else number

    def points(readings: Sequence[Reading] | None) -> list[tuple[float, int]] | None:
        return None if readings is None else [(scaled(position(r)), r.amount) for r in readings]

    rows: dict[tuple[int, int, int], list[float]] = {}
    for row, event in _in_rows(profile.timeline):
        start, end = extent(event)
        rows.setdefault(row, []).extend((event.slot, scaled(start), scaled(end - start)))
    used = dict.fromkeys(event.slot for event in profile.timeline)
    return Timeline(
        is_timed,
        {index: _slot(profile, profile.slots[index]) for index in used},
        [Lane(*_lane_words(*row), events) for row, events in sorted(rows.items())],
        points(profile.timeline_waits),
        points(profile.timeline_memory),
        profile.timeline_is_cut,
    )


def alive_at_peak(profile: Profile) -> list[Alive]:
    """By the call path that allocated it: what has grown, then the largest."""
    amounts, stored = path_amounts(profile, "peak_bytes"), stored_amounts(profile, "peak_bytes")
    before = {p: size if stored is None else stored.get(p, 0) for p, (size, _) in amounts.items()}
    paths = [path for path, (size, _) in amounts.items() if size]
    paths.sort(key=lambda path: (min(before[path] - amounts[path][0], 0), -amounts[path][0]))
    rows = []
    for path in paths[:_MOST_ALIVE]:
        size, line = amounts[path]
        now, was = figure_words("bytes", size, before[path])
        rows.append(Alive(path, line, now, was * (stored is not None), size > before[path]))
    if rest := paths[_MOST_ALIVE:]:
        size_of_rest = figure_words("bytes", sum(amounts[path][0] for path in rest))[0]
        rows.append(Alive(f"{len(rest):,} more", "", size_of_rest, "", False))
    return rows


def _in_rows(events: Sequence[Event]) -> Iterator[tuple[tuple[int, int, int], Event]]:
    """With its track's rank, its thread and its depth."""
    ends: dict[int, list[float]] = {}
    for event in callers_first(events):
        if event.track != "host":
            yield (1 if event.track == "kernel" else 2, 0, 0), event
            continue
        (start, end), callers = extent(event), ends.setdefault(event.thread, [])
        while callers and callers[-1] <= start:
            callers.pop()
        if len(callers) < _MOST_DEPTH and event.thread < _MOST_THREADS and end > start:
            yield (0, event.thread, len(callers)), event
        callers.append(end)


def _lane_words(rank: int, thread: int, depth: int) -> tuple[str, str]:
    track = ("host", "kernels", "copies")[rank]
    return track, "" if depth else f"thread {thread}" if thread else track


def _slot(profile: Profile, slot: Slot) -> tuple[str, str, str]:
    is_more = any(t.kind == slot.kind and t.copies_verdict == "regressed" for t in profile.totals)
    is_cause = slot.blamed or (is_more and slot.copies_verdict in ("regressed", "new"))
    details = slot_words(slot.kind, slot.name, slot.func_id) + where(slot.sites)
    return printable(slot.name), "blamed" if is_cause else "", printable(details)
