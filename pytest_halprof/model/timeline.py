"""Where a measurement's events lie: in time or, where there are no times, in order."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any, TypeVar

from msgspec.structs import replace

from pytest_halprof.model.measured import Event, Measured, Reading

_M = TypeVar("_M", bound=Measured)

MOST_EVENTS = 100_000
EVENTS_FOR_ADVICE = 1000
"""Enough where no report shows the timeline."""
MOST_EVENTS_OF_A_RUN = 2_000_000


def extent(event: Event) -> tuple[float, float]:
    """Its start and end, in seconds or in launches and copies."""
    start = event.start_s or 0
    return event.order or (start, start + (event.time_s or 0))


def callers_first(events: Iterable[Event]) -> list[Event]:
    """By their start. A caller comes before a callee that starts with it."""
    return sorted(events, key=lambda event: (extent(event)[0], -extent(event)[1]))


def position(reading: Reading) -> float:
    return (reading.order or 0) if reading.at_s is None else reading.at_s


def is_in_order_only(measured: Measured) -> bool:
    return any(event.order for event in measured.timeline[:1])


def in_order_only(measured: Measured) -> dict[str, Any]:
    """The fields of its timeline, without any time."""
    if is_in_order_only(measured):
        return {}
    starts = [event.start_s or 0 for event in measured.timeline if event.track != "host"]
    numbers = count()

    def ordered(event: Event) -> Event:
        start, end = extent(event)
        if event.track == "host":
            order = bisect_left(starts, start), bisect_right(starts, end)
        else:
            order = (number := next(numbers)), number + 1
        return replace(event, start_s=None, time_s=None, order=order)

    def readings(old: tuple[Reading, ...]) -> tuple[Reading, ...]:
        return tuple(Reading(None, r.amount, bisect_left(starts, position(r))) for r in old)

    return {"timeline": tuple(map(ordered, measured.timeline)), **_changed(measured, readings)}


def cut_short(measured: _M, events: int = EVENTS_FOR_ADVICE) -> _M:
    if len(measured.timeline) <= events:
        return measured
    end = extent(measured.timeline[events])[0]
    readings = _changed(measured, lambda old: tuple(r for r in old if position(r) < end))
    return replace(measured, timeline=measured.timeline[:events], timeline_is_cut=True, **readings)


def _changed(
    measured: Measured, change: Callable[[tuple[Reading, ...]], tuple[Reading, ...]]
) -> dict[str, Any]:
    fields = {name: getattr(measured, name) for name in ("timeline_waits", "timeline_memory")}
    return {name: readings and change(readings) for name, readings in fields.items()}
