"""A slot's times with the machine's state in each round, and which of them are alike."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf, log, sqrt
from statistics import median
from typing import Literal, Self

Part = Literal["host", "kernel", "copy", "sync"]
PARTS: tuple[Part, ...] = ("host", "kernel", "copy", "sync")
Shares = Mapping[Part, float]
"""How much of a slot's time is work of each kind that the calibration has."""

PAGE_FAULT_S = 5e-6
_NEGLIGIBLE = 0.05
_FEWEST_ALIKE = 5
# These are in the logarithm of the calibration's time.
_BAND_WIDTHS = (0.5, 0.25, 0.12)
_QUIET_MARGINS = (0.12, 0.03)
_STATE_WIDTH = 0.12
_STEADY, _NEAR = 0.2, 1


@dataclass(frozen=True)
class Rounds:
    times: Sequence[float]
    faults: Sequence[int] = ()
    calibration: Mapping[Part, Sequence[float]] = field(default_factory=dict)
    sampling_error: float = 0
    """What all the times may be off by together, which their spread does not show."""

    def __len__(self) -> int:
        return len(self.times)

    def pick(self, indices: Iterable[int]) -> Self:
        chosen = list(indices)
        return type(self)(
            [self.times[index] for index in chosen],
            [self.faults[index] for index in chosen] if self.faults else (),
            {
                part: [values[index] for index in chosen]
                for part, values in self.calibration.items()
            },
            self.sampling_error,
        )

    def levels(self, shares: Shares) -> list[float]:
        """How slow the machine was in each round, for this mix of work, as a logarithm."""
        whole, levels = max(sum(shares.values()), 1), [0.0] * len(self)
        for part, share in shares.items():
            pairs = zip(levels, self.calibration[part], strict=True)
            levels = [level + share / whole * log(seconds) for level, seconds in pairs]
        return levels

    def while_steady(self, shares: Shares) -> Self:
        """Near a change in the machine's speed, the calibration may not show what the round met."""
        levels = self.levels(shares)
        near = (levels[max(i - _NEAR, 0) : i + _NEAR + 1] for i in range(len(self)))
        steady = [i for i, around in enumerate(near) if max(around) - min(around) <= _STEADY]
        return self.pick(steady) if len(steady) >= max(len(self) / 3, _FEWEST_ALIKE) else self

    def with_fewest_faults(self) -> Self:
        """Whether malloc hands out used or fresh pages can change from one call to the next."""
        if not self.faults or len(self) <= _FEWEST_ALIKE:
            return self
        usual = sorted(self.faults)[max(len(self) // 5, _FEWEST_ALIKE - 1)]
        most = usual + _NEGLIGIBLE * median(self.times) / PAGE_FAULT_S
        return self.pick(index for index, faults in enumerate(self.faults) if faults <= most)


def known_shares(shares: Shares, *runs: Rounds) -> Shares:
    return {
        part: share
        for part, share in shares.items()
        if share >= _NEGLIGIBLE and all(run.calibration.get(part) for run in runs)
    }


def like_for_like(before: Rounds, now: Rounds, shares: Shares) -> Iterator[tuple[Rounds, Rounds]]:
    """All rounds, those in which the machine was most alike in both runs, and the quietest."""
    yield before, now
    if not shares:
        return
    levels = [run.levels(shares) for run in (before, now)]
    ordered = [sorted(of_run) for of_run in levels]
    bands = list(_full_bands(*ordered))
    if "host" in shares:  # A full band may be a crowded one, which says little of host code.
        bands += _quiet_bands(*ordered)
    for low, high in bands:
        chosen = ([i for i, level in enumerate(run) if low <= level <= high] for run in levels)
        yield before.pick(next(chosen)), now.pick(next(chosen))


def _full_bands(before: list[float], now: list[float]) -> Iterator[tuple[float, float]]:
    spread = max(before[-1], now[-1]) - min(before[0], now[0])
    for width in _BAND_WIDTHS:
        if spread <= width / 2:
            continue  # The fullest band is all rounds again.
        start = _fullest_band(before, now, width)
        if start is None:
            return
        yield start, start + width


def _quiet_bands(before: list[float], now: list[float]) -> Iterator[tuple[float, float]]:
    """Ranges of calibration levels that hold the quietest few rounds of both runs."""
    if min(len(before), len(now)) >= _FEWEST_ALIKE:
        enough = max(before[_FEWEST_ALIKE - 1], now[_FEWEST_ALIKE - 1])
        highs = (enough + margin for margin in _QUIET_MARGINS)
        yield from ((-inf, high) for high in highs if high < max(before[-1], now[-1]))


def _fullest_band(before: list[float], now: list[float], width: float) -> float | None:
    """Where it starts, among these sorted levels. None if none holds enough of both runs."""
    best, most = None, 0.0
    for level in dict.fromkeys(before[:: max(len(before) // 20, 1)]):
        for start in (level, level - width / 2, level - width):
            a = bisect_right(before, start + width) - bisect_left(before, start)
            b = bisect_right(now, start + width) - bisect_left(now, start)
            if min(a, b) >= _FEWEST_ALIKE and a * b / (a + b) > most:
                best, most = start, a * b / (a + b)
    return best


def thin(rounds: Rounds, shares: Shares, most: int) -> Rounds:
    """Evenly spaced quantiles from each state of the machine, with more room for the rare ones."""
    levels = rounds.levels(shares)
    typical = median(levels)
    states: dict[int, list[int]] = {}
    for index in sorted(range(len(rounds)), key=rounds.times.__getitem__):
        states.setdefault(round((levels[index] - typical) / _STATE_WIDTH), []).append(index)
    room = dict.fromkeys(states, 0)
    for _ in range(min(most, len(rounds))):
        unfilled = (state for state, members in states.items() if room[state] < len(members))
        room[max(unfilled, key=lambda state: _claim(len(states[state]), room[state]))] += 1
    chosen = (
        members[int((place + 0.5) * len(members) / room[state])]
        for state, members in states.items()
        for place in range(room[state])
    )
    return rounds.pick(sorted(chosen, key=rounds.times.__getitem__))


def _claim(members: int, room: int) -> float:
    return sqrt(max(members - 2, 0.1)) / (room + 1)
