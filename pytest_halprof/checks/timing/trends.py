"""Finds times that keep growing, or that began slow, where the machine's speed did not."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import exp
from statistics import median

from pytest_halprof.checks.timing.rounds import known_shares
from pytest_halprof.checks.timing.slot_rounds import SlotRounds
from pytest_halprof.model.measured import Measured, MeasuredSlot
from pytest_halprof.units import format_time

_PARTS, _FEWEST_IN_PART = 5, 2
_CHANGE, _LEAST_CHANGE_S = 1.25, 20e-6
# Each part must add this much of the whole growth, which one step up does not.
_LEAST_STEP = 0.08
_GROWING = (
    "{} takes longer with each call: from {} to {} in these {:,} rounds. Something piles up, such "
    "as a list or a cache, so the figures depend on how long it is measured. Reset it in `setup`."
)
_SLOW_START = (
    "The first rounds were slow: the call took {} in them, and {} later. If that is the warm-up, "
    "set more warmup_rounds."
)


def trend_warnings(measured: Measured) -> Iterator[tuple[str, str]]:
    """Each one's text and code."""
    wall = measured.totals[-1]
    if len(wall.samples_s) < _PARTS * _FEWEST_IN_PART:
        return
    rounds = SlotRounds(measured)
    first, *later = times = _by_part(wall.samples_s)
    if _grows(times) and _is_own_change(rounds, wall, times[-1] / first):
        slot = _innermost_growing(measured, times[-1] - first) or wall
        start, *_, end = map(format_time, _by_part(slot.samples_s))
        name = "The call" if slot is wall else slot.name
        yield _GROWING.format(name, start, end, measured.rounds), "growing-time"
    elif _exceeds(first, max(later)) and _is_own_change(rounds, wall, times[-1] / first):
        yield _SLOW_START.format(format_time(first), format_time(median(later))), "slow-start"


def _by_part(values: Sequence[float]) -> list[float]:
    edges = (len(values) * part // _PARTS for part in range(_PARTS + 1))
    return [median(values[start:end]) for start, end in pairwise(edges)]


def _exceeds(more: float, less: float) -> bool:
    return less > 0 and more > max(less * _CHANGE, less + _LEAST_CHANGE_S)


def _grows(times: list[float]) -> bool:
    least = _LEAST_STEP * (times[-1] - times[0])
    return _exceeds(times[-1], times[0]) and all(b - a >= least for a, b in pairwise(times))


def _is_own_change(rounds: SlotRounds, slot: MeasuredSlot, ratio: float) -> bool:
    """Not if the calibration has gone half of the way."""
    series = rounds.of(slot)
    first, *_, last = _by_part(series.levels(known_shares(rounds.shares(slot), series)))
    left = ratio / exp(2 * (last - first))
    return left > 1 if ratio > 1 else left < 1


def _innermost_growing(measured: Measured, growth_s: float) -> MeasuredSlot | None:
    """The shortest slot that holds most of the growth."""
    timed = ((slot, _by_part(slot.samples_s)) for slot in measured.slots if slot.samples_s)
    growing = (slot for slot, times in timed if times[-1] - times[0] > growth_s / 2)
    return min(growing, key=lambda slot: slot.time_s or 0, default=None)
