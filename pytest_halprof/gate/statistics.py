"""Decides whether times have changed, without assuming how they are distributed."""

from collections.abc import Iterator, Sequence
from functools import cache
from math import exp, lgamma, log
from statistics import median
from typing import NamedTuple

from pytest_halprof.model.results import Verdict

_MISS_RATE = 0.01
_STORED_SAMPLES = 31


class Interval(NamedTuple):
    low: float
    median: float
    high: float


def median_interval(samples: Sequence[float]) -> Interval:
    """The extremes under 11 samples. From 7 on, each bound holds with 99% confidence."""
    ordered = sorted(samples)
    outside = _samples_outside(len(ordered))
    return Interval(ordered[outside], median(ordered), ordered[-1 - outside])


@cache
def _samples_outside(count: int) -> int:
    """The largest k such that k or fewer heads in `count` coin flips is a 1% chance."""
    chance = 0.0
    for k in range(count):
        ways = lgamma(count + 1) - lgamma(k + 1) - lgamma(count - k + 1)
        chance += exp(ways - count * log(2))
        if chance > _MISS_RATE:
            return max(k - 1, 0)
    return 0


def by_pass(samples: Sequence[float], passes: Sequence[int]) -> Iterator[Sequence[float]]:
    start = 0
    for length in passes or (len(samples),):
        yield samples[start : start + length]
        start += length


def time_verdict(
    before: Sequence[float],
    now: Sequence[float],
    passes: Sequence[int],
    tolerance: float,
    floor: float,
    doubt: float = 0,
) -> Verdict:
    """A change counts only if every pass shows it, beyond the `doubt` seconds of other causes."""
    # One hiccup in a short baseline would blind the gate for good.
    baseline = median_interval(sorted(before)[1:-1] if 5 <= len(before) < 11 else before)
    verdict = _judge(baseline, median_interval(now), tolerance, floor)
    if verdict in ("regressed", "improved"):
        floor += max(doubt if verdict == "regressed" else -doubt, 0)
        for samples in by_pass(now, passes):
            if _judge(baseline, median_interval(samples), tolerance, floor) != verdict:
                return "inconclusive"
    return verdict


def _judge(before: Interval, now: Interval, tolerance: float, floor: float) -> Verdict:
    def allowance(seconds: float) -> float:
        return seconds * (1 + tolerance) + floor

    if now.low > allowance(before.high):
        return "regressed"
    if allowance(now.high) < before.low:
        return "improved"
    return "unchanged" if now.high <= allowance(before.median) else "inconclusive"


def thin(samples: Sequence[float]) -> list[float]:
    """Evenly spaced quantiles, which keep the median and can only widen its interval."""
    ordered = sorted(samples)
    if len(ordered) <= _STORED_SAMPLES:
        return ordered
    step = len(ordered) / _STORED_SAMPLES
    return [ordered[int((index + 0.5) * step)] for index in range(_STORED_SAMPLES)]
