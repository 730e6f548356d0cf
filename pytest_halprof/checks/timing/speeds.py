"""What a change in the machine's speed can have done to a slot's time."""

from collections.abc import Mapping
from statistics import median
from typing import NamedTuple

from pytest_halprof.checks.timing.rounds import Part, Rounds, Shares

_FOLLOWERS = ("copy", "sync")
_QUIETEST_PART = 0.1
# The host loop varies this much on a quiet machine.
_STILL_QUIET = 1.1
_MOST_CROWDING = 1.5


class Speeds(NamedTuple):
    """Factors by which the machine's change can have multiplied a slot's time."""

    least: float
    most: float
    in_full: float
    """If the slot feels the change just as the calibration does."""


def speeds(
    before: Rounds, now: Rounds, shares: Shares, lowest_most: float, kernel_power: int
) -> Speeds:
    """Bounds on how much the machine's change in speed has changed a slot's time.

    A busy neighbour slows the calibration in full, and work that waits on latency hardly at all.
    Copies are much alike, so a faster calibration lowers `most` for them, down to `lowest_most`.
    """
    ratios = {
        part: median(now.calibration[part]) / median(before.calibration[part]) for part in shares
    }

    def mixed(factors: Mapping[Part, float]) -> float:
        total = 1 + sum(shares[part] * (factor - 1) for part, factor in factors.items())
        return min(max(total, min([1, *factors.values()])), max([1, *factors.values()]))

    def most(part: Part, ratio: float) -> float:
        if part in _FOLLOWERS:
            return max(ratio, lowest_most)
        return max(ratio, 1) ** (kernel_power if part == "kernel" else 1)

    return Speeds(
        mixed({part: min(ratio, 1) for part, ratio in ratios.items()}),
        mixed({part: most(part, ratio) for part, ratio in ratios.items()}),
        mixed(ratios),
    )


def quiet_host_s(shares: Shares, *runs: Rounds) -> float | None:
    """The host loop's time in the quietest state that either run has seen."""
    if "host" not in shares:
        return None
    return min(sorted(run.calibration["host"])[int(_QUIETEST_PART * len(run))] for run in runs)


def is_partly_crowded(rounds: Rounds, shares: Shares) -> bool:
    """Whether mostly host code met both a quiet and a busy machine, so that few rounds count."""
    if shares.get("host", 0) < 0.5:
        return False
    ordered = sorted(rounds.calibration["host"])
    edge = int(_QUIETEST_PART * len(ordered))
    return ordered[-1 - edge] > ordered[edge] * _STILL_QUIET**2


def crowding(rounds: Rounds, shares: Shares, quiet_s: float | None) -> float:
    """The factor by which these rounds can have suffered more than the calibration did.

    The host loop fits in any cache. A neighbour that slows it may also be evicting the user's
    larger code, or may not, and the loop reads the same either way.
    """
    if quiet_s is None:
        return 1
    slowness = median(rounds.calibration["host"]) / (quiet_s * _STILL_QUIET)
    return 1 + shares["host"] * (min(max(slowness, 1), _MOST_CROWDING) - 1)
