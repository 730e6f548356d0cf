"""Cuts one call's log at its device events, into copies and spans of time."""

import struct
from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from pytest_halprof.backend_api.extended import Part, Span
from pytest_halprof.backends.halide.names import IDLE


class What(IntEnum):
    BEGIN, END, SAMPLE, SYNC, WAIT, MEMORY, TO_HOST, TO_DEVICE, REPORT = range(9)


class Event(NamedTuple):
    """As in _event_log.c. `func` is an index into the pipeline's rows, or -1 outside it."""

    what: int
    func: int = -1
    interface: int = -1
    is_worker: int = 0
    start: int = 0
    end: int = 0
    faults_before: int = 0
    faults: int = 0
    size: int = 0
    low: int = 0
    high: int = 0


def unpack(log: bytes) -> list[Event]:
    return list(map(Event._make, struct.iter_unpack(f"{len(Event._fields)}q", log)))


def spans(
    events: Sequence[Event], rows: Sequence[str], parts: Sequence[Part | None]
) -> list[Span | Event]:
    """The spans and copies, in order. Waits for an idle device and the printing are left out.

    Halide syncs after each launch, so the time from the previous event to the end of that sync is
    the Func's, unless samples find a CPU Func there too.
    """
    funcs = {index: part for index, part in enumerate(parts) if part and part.kind == "func"}
    idle = rows.index(IDLE) if IDLE in rows else None
    found: list[Span | Event] = []
    samples: Counter[Part | None] = Counter()
    begin = [event.what for event in events].index(What.BEGIN)
    previous, sampled = events[begin], None
    for event in events[begin + 1 :]:
        func = funcs.get(event.func)
        if event.what == What.SAMPLE:
            # Waiting for a parallel loop is that loop's time.
            sampled = sampled if event.func == idle else func
            samples[sampled] += 1
            continue
        owner = func if event.what == What.SYNC else None
        if owner is not None:
            del samples[None]
        if previous.what != What.REPORT:
            place = previous.what, previous.func, event.what, event.func
            faults = event.faults_before - previous.faults_before - previous.faults
            gap = max(event.start - previous.end, 0)
            found.append(Span(place, gap, samples, owner, owner is not None, max(faults, 0)))
        if owner is not None or event.what == What.MEMORY:
            took = event.end - event.start
            found.append(Span(owner, took, None, owner, owner is not None, event.faults))
        if is_copy(event):
            found.append(event)
        samples, previous, sampled = Counter(), event, None
    return found


def is_copy(event: Event) -> bool:
    return event.what in (What.TO_HOST, What.TO_DEVICE) and event.interface >= 0
