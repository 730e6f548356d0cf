"""Decides whether times have changed, without assuming how they are distributed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from math import exp, hypot, lgamma, log
from statistics import NormalDist, median
from typing import NamedTuple

from pytest_halprof.checks.timing.rounds import (
    PAGE_FAULT_S,
    Rounds,
    Shares,
    known_shares,
    like_for_like,
)
from pytest_halprof.checks.timing.speeds import crowding, quiet_host_s, speeds
from pytest_halprof.model.results import Doubt, Verdict

MISS_RATE = 0.01
"""How often a confidence bound that can fail a test may be wrong."""
# To pass takes less, or a quick verdict would wait for the slowest round.
_PASSING_MISS_RATE = 0.2
# Stored times are quantiles of many more rounds, so they know the median better than it seems.
_STORED_MISS_RATE = 0.25
# A few rounds can agree by chance. This, over their number, is added to their interval's width.
_FEW_ROUNDS_WIDTH = 0.5
# By the device's clock, a kernel that only stores took 1.9x where the calibration took 1.45x.
_KERNEL_POWER = 2
_SCATTER, _USUAL_SPREAD, _MOST_SCATTER = 3, 0.06, 0.5
_CHANGED_SPEED, _LEAST_LAUNCH_FACTOR = 1.1, 0.5
# malloc keeps or returns up to 64 MiB. More fresh pages than that are the code's doing.
_MOST_CHANCE_FAULTS = 16384


class Interval(NamedTuple):
    low: float
    median: float
    high: float

    @property
    def width(self) -> float:
        """As a part of the median."""
        return (self.high - self.low) / self.median if self.median else 0


def median_interval(samples: Sequence[float], miss_rate: float = MISS_RATE) -> Interval:
    """Each bound is missed at most at that rate. Too few samples for that give their extremes."""
    ordered = sorted(samples)
    outside = _samples_outside(len(ordered), miss_rate)
    return Interval(ordered[outside], median(ordered), ordered[-1 - outside])


@cache
def _samples_outside(count: int, miss_rate: float) -> int:
    """The largest k such that k or fewer heads in `count` coin flips is that unlikely."""
    chance = 0.0
    for k in range(count):
        ways = lgamma(count + 1) - lgamma(k + 1) - lgamma(count - k + 1)
        chance += exp(ways - count * log(2))
        if chance > miss_rate:
            return max(k - 1, 0)
    return 0


def sampling_margins(error: float, slots: int = 1) -> tuple[float, float]:
    """How far a sampled time must be inside a limit to pass, and outside it to fail."""
    return error * _deviations(_PASSING_MISS_RATE), error * _deviations(MISS_RATE / slots)


@cache
def _deviations(miss_rate: float) -> float:
    return NormalDist().inv_cdf(1 - miss_rate)


def by_pass(samples: Sequence[float], passes: Sequence[int]) -> Iterator[Sequence[float]]:
    start = 0
    for length in passes or (len(samples),):
        yield samples[start : start + length]
        start += length


@dataclass(frozen=True)
class Rule:
    tolerance: float
    floor: float = 0
    shares: Shares = field(default_factory=dict)
    slots: int = 1
    """How many are judged in the test. They share its chance of a false alarm."""
    may_overlap: bool = False
    """A busy machine takes overlap away too, so its slowdown is allowed for twice."""
    launch_change_s: float = 0
    """What an empty kernel shows the slot to have gained, with no change of its own."""
    has_device_clock: bool = False
    """Then no sync pads a kernel's time or its floor, and its own variation is allowed for."""


class Judgement(NamedTuple):
    verdict: Verdict
    doubt: Doubt | None
    ratio: float | None = None
    """This run's median over the baseline's, in the rounds that were compared."""
    reference_ratio: float | None = None
    would_catch: float | None = None


def judge_times(before: Rounds, now: Rounds, passes: Sequence[int], rule: Rule) -> Judgement:
    """A change counts only if the latest pass does not contradict it."""
    comparison = _sharpest_comparison(before, now, rule)
    verdict = comparison.verdict()
    figures = comparison.ratio, comparison.reference_ratio, comparison.would_catch()
    if verdict in ("regressed", "improved") and len(passes) > 1:
        latest = now.pick(range(len(now) - passes[-1], len(now)))
        if _sharpest_comparison(before, latest, rule).contradicts(verdict):
            return Judgement("inconclusive", "noise", *figures)
    if verdict == "regressed" and _machine_explains_copy(before, now, rule):
        return Judgement("inconclusive", "noise", *figures)
    doubt = comparison.doubt() if verdict == "inconclusive" else None
    return Judgement(verdict, doubt, *figures)


def _machine_explains_copy(before: Rounds, now: Rounds, rule: Rule) -> bool:
    """In all rounds together. The few that met one speed in both runs may be odd ones."""
    shares = known_shares(rule.shares, before, now)
    if set(shares) != {"copy"}:
        return False
    usable = before.with_fewest_faults(), now.with_fewest_faults()
    return _Comparison(*usable, shares, rule, None).is_within_allowance()


def _sharpest_comparison(before: Rounds, now: Rounds, rule: Rule) -> "_Comparison":
    """Of several choices of rounds, the one with the narrowest interval, whatever its verdict."""
    shares = known_shares(rule.shares, before, now)
    usable = before.with_fewest_faults(), now.while_steady(shares).with_fewest_faults()
    quiet_s = quiet_host_s(shares, before, now)
    pairs = like_for_like(*usable, shares)
    choices = (_Comparison(*pair, shares, rule, quiet_s) for pair in pairs)
    return min(choices, key=lambda comparison: comparison.vagueness)


def _scatter(rounds: Rounds) -> float:
    """How far a whole run may be off, given how much its rounds differ at one machine speed.

    A kernel that is bound by memory feels neighbours and cores that the calibration does not.
    """
    ordered, quarter = sorted(rounds.times), len(rounds) // 4
    spread = ordered[-1 - quarter] - ordered[quarter]
    return _SCATTER * max(spread - _USUAL_SPREAD * median(ordered), 0)


class _Comparison:
    def __init__(
        self, before: Rounds, now: Rounds, shares: Shares, rule: Rule, quiet_s: float | None
    ) -> None:
        self._rule = rule
        # A copy that has not felt a faster machine at all must still be within the tolerance.
        lowest_most = 1 / (1 + 0.75 * rule.tolerance)
        power = _KERNEL_POWER if rule.has_device_clock else 1
        self._least, self._most, self.reference_ratio = speeds(
            before, now, shares, lowest_most, power
        )
        if rule.may_overlap and self._most > 1:
            self._most *= self._most
        if rule.launch_change_s and (typical := median(before.times)):
            launches = max(1 + rule.launch_change_s / typical, _LEAST_LAUNCH_FACTOR)
            self._least, self._most = self._least * launches, self._most * launches
        self._crowded_most = self._most * crowding(now, shares, quiet_s)
        self._crowded_least = min(self._least, 1) / crowding(before, shares, quiet_s)
        faults = median(now.faults or [0]) - median(before.faults or [0])
        self._fault_s = max(min(faults, _MOST_CHANCE_FAULTS), -_MOST_CHANCE_FAULTS) * PAGE_FAULT_S
        # One hiccup in a short baseline would blind the gate for good.
        stored = sorted(before.times)[1:-1] if 5 <= len(before) < 11 else before.times
        self._before = median_interval(stored, _STORED_MISS_RATE)
        self._now = median_interval(now.times, _PASSING_MISS_RATE)
        self._strict = median_interval(now.times, MISS_RATE / rule.slots)
        error = hypot(before.sampling_error, now.sampling_error)
        self._to_pass, self._to_fail = sampling_margins(error, rule.slots)
        in_kernels = shares.get("kernel", 0) if rule.has_device_clock else 0
        # A regression that varies must not excuse itself.
        scatter = min(max(map(_scatter, (before, now))), _MOST_SCATTER * self._before.median)
        self._scatter = in_kernels * scatter
        self.ratio = self._now.median / self._before.median if self._before.median else None
        widths = (
            self._before.width + _FEW_ROUNDS_WIDTH / len(before),
            self._strict.width + _FEW_ROUNDS_WIDTH / len(now),
        )
        self.vagueness = log(self._crowded_most / self._least) + hypot(*widths) / 2

    def verdict(self) -> Verdict:
        before, now, strict = self._before, self._now, self._strict
        # The intervals are independent, so their half-widths add in squares.
        above = hypot(strict.high - strict.median, before.median - before.low, self._to_fail)
        highest = now.median + above
        if now.median > self._regressed_above():
            return "regressed"
        if self._limit(highest) < before.median * self._crowded_least + min(self._fault_s, 0):
            return "improved"
        is_within = now.high + self._to_pass <= self._limit(before.median * self._least)
        return "unchanged" if is_within else "inconclusive"

    def would_catch(self) -> float | None:
        unchanged = self._before.median * self._least
        return self._regressed_above() / unchanged - 1 if unchanged else None

    def contradicts(self, verdict: Verdict) -> bool:
        before, now = self._before.median, self._now.median
        if verdict == "regressed":
            return now <= self._limit(before * self._least)
        return self._limit(now) >= before * self._most

    def is_within_allowance(self) -> bool:
        return self._now.median <= self._limit(self._before.median * self._most)

    def doubt(self) -> Doubt:
        before, now = self._before, self._now
        limit = self._limit(before.median)
        allowed = self._limit(before.median * self._crowded_most)
        is_within = now.high <= self._limit(before.median * self._least)
        if is_within or self._to_fail > max(limit - before.median, now.median - limit):
            return "few_samples"
        if self._most > _CHANGED_SPEED and limit < now.high <= allowed:
            return "slower_machine"
        if limit < now.high <= allowed + self._fault_s and self._fault_s > 0.05 * now.median:
            return "page_faults"
        if self._least < 1 / _CHANGED_SPEED and now.high <= limit:
            return "faster_machine"
        could_be_crowding = self._limit(before.median * self._most) < now.high <= allowed
        if could_be_crowding or self._strict.width > self._rule.tolerance / 2:
            return "noise"
        return "noisy_baseline" if before.width > self._rule.tolerance else "borderline"

    def _regressed_above(self) -> float:
        before, strict = self._before, self._strict
        below = hypot(strict.median - strict.low, before.high - before.median, self._to_fail)
        expected = before.median * self._crowded_most
        allowed = max(self._limit(expected), expected + self._scatter) + max(self._fault_s, 0)
        # A faster machine can make a slowdown surer, but is no slowdown in itself.
        return max(allowed + below, self._limit(before.median))

    def _limit(self, seconds: float) -> float:
        return seconds + max(seconds * self._rule.tolerance, self._rule.floor)
