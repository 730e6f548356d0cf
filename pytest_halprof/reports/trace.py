"""The timelines in the Trace Event Format, which Perfetto and chrome://tracing open.

The format has only times, so where there are none, each launch and copy is drawn 1 us long.
"""

import json
from collections.abc import Iterator
from typing import Any, get_args

from pytest_halprof.model.counts import OTHER_COUNTS
from pytest_halprof.model.measured import Event, Track
from pytest_halprof.model.results import Profile, Results
from pytest_halprof.model.timeline import callers_first, extent, is_in_order_only, position
from pytest_halprof.reports.lines import direction_words, title
from pytest_halprof.text import printable

_TRACKS: tuple[Track, ...] = get_args(Track)
_TRACK_NAMES = {"host": "host", "kernel": "kernels", "copy": "copies"}


def render_trace(results: Results) -> str:
    """A process for each measurement."""
    events = (e for pid, profile in enumerate(results.tests, 1) for e in _process(profile, pid))
    lines = ",\n".join(map(json.dumps, events))
    return f'{{"displayTimeUnit": "ms", "traceEvents": [\n{lines}\n]}}\n'


def _process(profile: Profile, pid: int) -> Iterator[dict[str, Any]]:
    def metadata(kind: str, tid: int, **args: object) -> dict[str, Any]:
        return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": args}

    def track_id(thread: int, track: Track) -> int:
        # Perfetto takes equal ids in two processes for one thread.
        return (pid * 1000 + thread) * len(_TRACKS) + _TRACKS.index(track)

    note = " (cut short)" if profile.timeline_is_cut else "" if profile.timeline else " (no events)"
    per_unit = 1 if is_in_order_only(profile) else 1e6
    note += " (order only, not times)" * is_in_order_only(profile)
    name = printable(title(profile.id, profile.label)) + note
    yield metadata("process_name", track_id(0, "host"), name=name)
    for thread in sorted({0, *(event.thread for event in profile.timeline)}):
        for track in _TRACKS:
            tid, suffix = track_id(thread, track), f", thread {thread}" if thread else ""
            yield metadata("thread_name", tid, name=_TRACK_NAMES[track] + suffix)
            yield metadata("thread_sort_index", tid, sort_index=tid)
    for name in OTHER_COUNTS:
        if (figure := profile.counts.get(name)) is not None:
            yield {"ph": "C", "name": name, "pid": pid, "ts": 0, "args": {"per call": figure}}
    for level in profile.timeline_memory or ():
        at = {"pid": pid, "ts": round(position(level) * per_unit, 3)}
        yield {"ph": "C", "name": "device memory", **at, "args": {"bytes": level.amount}}
    for wait in profile.timeline_waits or ():
        at = {"pid": pid, "tid": track_id(0, "host"), "ts": round(position(wait) * per_unit, 3)}
        yield {"ph": "i", "name": "wait", "cat": "wait", **at, "args": {"waits": wait.amount}}
    for event in callers_first(profile.timeline):
        tid = track_id(event.thread, event.track)
        yield {**_slice(profile, event, per_unit), "pid": pid, "tid": tid}


def _slice(profile: Profile, event: Event, per_unit: float) -> dict[str, Any]:
    slot = profile.slots[event.slot]
    args = {
        "func": slot.func and printable(slot.func),
        "bytes": event.bytes,
        "where": ", ".join(printable(f"{site.file}:{site.line}") for site in slot.sites[:3]),
    }
    suffix = f" {direction_words(slot.kind)}" if event.track == "copy" else ""
    start, end = extent(event)
    has_length = event.time_s is not None or event.order is not None
    length = {"ph": "X", "dur": round((end - start) * per_unit, 3)} if has_length else {"ph": "i"}
    return {
        "name": printable(slot.name) + suffix,
        "cat": slot.kind,
        "ts": round(start * per_unit, 3),
        **length,
        "args": {key: value for key, value in args.items() if value},
    }
