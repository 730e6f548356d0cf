"""The warnings that follow from the verdicts, as against those of the measuring."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest_halprof.checks.accept import is_recorded_afresh
from pytest_halprof.checks.counting.judge import depends_on_threads
from pytest_halprof.checks.matching import entry_for
from pytest_halprof.checks.policy import Policy
from pytest_halprof.checks.timing.judge import BUSY_LOAD
from pytest_halprof.checks.timing.trends import trend_warnings
from pytest_halprof.model.baseline import Entry
from pytest_halprof.model.checks import NO_DEVICE
from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.measured import warnings_of
from pytest_halprof.model.results import Profile, Slot
from pytest_halprof.units import format_time

DECIDED = (
    "accepted-fallback",
    "no-device",
    "noisy-baseline",
    "stale-baseline",
    "cache-fill",
    "region-changed",
    "threaded-memory",
    "growing-time",
    "slow-start",
)
"""The codes that are worked out anew with each verdict."""
_SEED = "If the input is random, seed it inside the test, or this will pass and fail by chance."
_MOST_ODD_CALLS = 2
_LEAST_PENDING_SHARE, _LEAST_PENDING_S = 0.2, 50e-6


def warnings_about(
    profile: Profile, entries: Sequence[Entry], policy: Policy, is_benchmarked: bool
) -> Iterator[tuple[str, str]]:
    """Each one's text and code."""
    yield from warnings_of(profile).items()
    for name in getattr(entry_for(profile, entries), "accepted_without", ()):
        yield f"It runs without {name}, which an update has accepted.", "accepted-fallback"
    if policy.misses_a_device(profile):
        yield NO_DEVICE, "no-device"
    counts = (name for name in profile.count_series if not depends_on_threads(profile, name))
    if irregular := [name for name in counts if _is_irregular(profile.count_series[name])]:
        series = profile.count_series[irregular[0]]
        span = f"{COUNTS[irregular[0]].words} from {min(series):,} to {max(series):,}"
        yield f"Counts vary from call to call, with no pattern: {span}. {_SEED}", "varying-count"
    yield from trend_warnings(profile)
    slots = (*profile.slots, *profile.totals)
    if policy.updating:
        recorded = [slot for slot in slots if is_recorded_afresh(profile, slot)]
        if recorded and (noise := _noise(profile, recorded)):
            remedy = "It will catch less. Discard it, and record when all is quiet."
            yield (
                f"This baseline is being recorded under noise: {noise}. {remedy}",
                "noisy-baseline",
            )
    elif improved := [slot for slot in slots if slot.time_verdict == "improved"]:
        slot = max(improved, key=lambda slot: (slot.baseline_time_s or 0) - (slot.time_s or 0))
        stale = f"{_name(slot)} takes {slot.time_ratio or 0:.0%} of its stored time"
        remedy = "so it could slow down that far unnoticed. Run `halprof update`."
        yield f"The baseline is stale: {stale}, {remedy}", "stale-baseline"
    pending, least = profile.pending_s or 0, _LEAST_PENDING_SHARE * (profile.wall_s or 0)
    if is_benchmarked and profile.backends and pending >= max(least, _LEAST_PENDING_S):
        text = (
            f"The call returns {format_time(pending)} before the device has finished, so "
            "pytest-benchmark's own figure is only the time to launch. The wall time here includes "
            "the wait. Wait for the device in the benchmarked function."
        )
        yield text, "launch-time"


def _is_irregular(series: Sequence[int]) -> bool:
    """Not steady but for an odd call, nor only rising or falling, nor periodic once it settles."""
    odd_calls = len(series) - max(Counter(series).values(), default=0)
    is_monotonic = list(series) in (sorted(series), sorted(series, reverse=True))
    is_periodic = any(
        part[period:] == part[:-period]
        for part in (series, series[len(series) // 2 :])
        for period in range(1, len(part) // 2 + 1)
    )
    return odd_calls > _MOST_ODD_CALLS and not (is_periodic or is_monotonic)


def _noise(profile: Profile, recorded: list[Slot]) -> str | None:
    if (profile.other_load or 0) >= BUSY_LOAD:
        return f"other processes are using {profile.other_load:.0%} of the processors"
    if not profile.is_too_noisy:
        return None
    slot = max(recorded, key=lambda slot: (slot.would_catch or 0) * (slot.time_s or 0))
    return f"{_name(slot)} would have to be {slot.would_catch or 0:.0%} slower to fail"


def _name(slot: Slot) -> str:
    if slot.kind == "wall":
        return "the whole call"
    return f"{slot.name} {slot.kind.replace('_', ' ')}" if slot.bytes is not None else slot.name
