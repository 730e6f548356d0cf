"""A slot's times with the machine's state in each round, and which of them are alike."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import log, sqrt
from statistics import median
from typing import Literal, NamedTuple, Self

Part = Literal["host", "kernel", "copy", "sync"]
PARTS: tuple[Part, ...] = ("host", "kernel", "copy", "sync")
Shares = Mapping[Part, float]
"""How much of a slot's time is work of each kind that the reference has."""

PAGE_FAULT_S = 5e-6
_NEGLIGIBLE = 0.05
_FEWEST_ALIKE = 5
_FOLLOWERS = ("copy", "sync")
# These are in the logarithm of the reference's time.
_BAND_WIDTHS = (0.5, 0.25, 0.12)
_STATE_WIDTH = 0.12
_STEADY, _NEAR = 0.2, 1


@dataclass(frozen=True)
class Rounds:
    times: Sequence[float]
    faults: Sequence[int] = ()
    reference: Mapping[Part, Sequence[float]] = field(default_factory=dict)
    sampling_error: float = 0
    """What all the times may be off by together, which their spread does not show."""

    def __len__(self) -> int:
        return len(self.times)

    def pick(self, indices: Iterable[int]) -> Self:
        chosen = list(indices)
        return type(self)(
            [self.times[index] for index in chosen],
            [self.faults[index] for index in chosen] if self.faults else (),
            {part: [values[index] for index in chosen] for part, values in self.reference.items()},
            self.sampling_error,
        )

    def levels(self, shares: Shares) -> list[float]:
        """How slow the machine was in each round, for this mix of work, as a logarithm."""
        whole, levels = max(sum(shares.values()), 1), [0.0] * len(self)
        for part, share in shares.items():
            pairs = zip(levels, self.reference[part], strict=True)
            levels = [level + share / whole * log(seconds) for level, seconds in pairs]
        return levels

    def while_steady(self, shares: Shares) -> Self:
        """Near a change in the machine's speed, the reference may not show what the round met."""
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


def known_shares(shares: Shares, *sides: Rounds) -> Shares:
    return {
        part: share
        for part, share in shares.items()
        if share >= _NEGLIGIBLE and all(side.reference.get(part) for side in sides)
    }


def like_for_like(before: Rounds, now: Rounds, shares: Shares) -> Iterator[tuple[Rounds, Rounds]]:
    """All rounds, and then ever fewer in which the machine was ever more alike on both sides."""
    yield before, now
    if not shares:
        return
    sides = before, now
    levels = [side.levels(shares) for side in sides]
    ordered = [sorted(of_side) for of_side in levels]
    spread = max(side[-1] for side in ordered) - min(side[0] for side in ordered)
    for width in _BAND_WIDTHS:
        if spread <= width / 2:
            continue  # The fullest band is all rounds again.
        start = _fullest_band(ordered[0], ordered[1], width)
        if start is None:
            return
        chosen = (
            [i for i, level in enumerate(side) if start <= level <= start + width]
            for side in levels
        )
        yield before.pick(next(chosen)), now.pick(next(chosen))


def _fullest_band(before: list[float], now: list[float], width: float) -> float | None:
    """Where it starts, among these sorted levels. None if none holds enough of both sides."""
    best, most = None, 0.0
    for level in dict.fromkeys(before[:: max(len(before) // 20, 1)]):
        for start in (level, level - width / 2, level - width):
            a = bisect_right(before, start + width) - bisect_left(before, start)
            b = bisect_right(now, start + width) - bisect_left(now, start)
            if min(a, b) >= _FEWEST_ALIKE and a * b / (a + b) > most:
                best, most = start, a * b / (a + b)
    return best


class Speeds(NamedTuple):
    """Factors by which the machine's change can have multiplied a slot's time."""

    least: float
    most: float
    in_full: float
    """If the slot feels the change just as the reference does."""


def speeds(before: Rounds, now: Rounds, shares: Shares, lowest_most: float) -> Speeds:
    """Work that waits on latency hardly feels a busy neighbour; the reference feels it in full.

    Copies are much alike, so a faster reference does lower `most` for them, down to `lowest_most`.
    """
    ratios = {part: median(now.reference[part]) / median(before.reference[part]) for part in shares}

    def mixed(factors: Mapping[Part, float]) -> float:
        total = 1 + sum(shares[part] * (factor - 1) for part, factor in factors.items())
        return min(max(total, min([1, *factors.values()])), max([1, *factors.values()]))

    return Speeds(
        mixed({part: min(ratio, 1) for part, ratio in ratios.items()}),
        mixed({p: max(r, lowest_most if p in _FOLLOWERS else 1) for p, r in ratios.items()}),
        mixed(ratios),
    )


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
