"""Warnings about a baseline: that it is being recorded under noise, or has gone stale."""

from collections.abc import Iterator
from statistics import quantiles

from msgspec.structs import replace

from pytest_halprof.checks.accept import is_recorded_afresh
from pytest_halprof.model.checks import DEFAULT_TOLERANCE
from pytest_halprof.model.results import Profile, Slot

_NOISY = "This baseline is being recorded under noise"
_STALE = "The baseline is stale"
_BUSY_LOAD = 0.3
_LEAST_SPREAD_S = 200e-6


def cautions(profile: Profile, updating: bool) -> Iterator[str]:
    slots = (*profile.slots, *profile.totals)
    if updating:
        recorded = [slot for slot in slots if is_recorded_afresh(profile, slot)]
        if recorded and (noise := _noise(profile, recorded)):
            yield (
                f"{_NOISY}: {noise}. It will catch less. Discard it, and record when all is quiet."
            )
    elif improved := [slot for slot in slots if slot.time_verdict == "improved"]:
        slot = max(improved, key=lambda slot: (slot.baseline_time_s or 0) - (slot.time_s or 0))
        yield (
            f"{_STALE}: {_name(slot)} takes {slot.time_ratio or 0:.0%} of its stored time, so it "
            "could slow down that far unnoticed. Run `halprof update`."
        )


def without_cautions(profile: Profile) -> Profile:
    """For a comparison with something other than the stored baseline."""
    others = (text for text in profile.warnings if not text.startswith((_NOISY, _STALE)))
    return replace(profile, warnings=tuple(others))


def _noise(profile: Profile, recorded: list[Slot]) -> str | None:
    if (profile.other_load or 0) >= _BUSY_LOAD:
        return f"other processes are using {profile.other_load:.0%} of the processors"
    slot = max(recorded, key=_spread)
    tolerance = DEFAULT_TOLERANCE if profile.tolerance is None else profile.tolerance
    if _spread(slot) > tolerance:
        return f"the middle half of the times of {_name(slot)} spans {_spread(slot):.0%}"
    return None


def _spread(slot: Slot) -> float:
    if len(slot.samples_s) < 2 or not slot.time_s:
        return 0
    low, _, high = quantiles(slot.samples_s, method="inclusive")
    return (high - low) / slot.time_s if high - low > _LEAST_SPREAD_S else 0


def _name(slot: Slot) -> str:
    if slot.kind == "wall":
        return "the whole call"
    return f"{slot.name} {slot.kind.replace('_', ' ')}" if slot.bytes is not None else slot.name
