"""The lines around the tables, which every report shares."""

from collections import Counter
from collections.abc import Iterable, Iterator

from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.results import Profile, Results, lost_tests
from pytest_halprof.reports.advice import advice
from pytest_halprof.reports.counts import move_notes, ungated_counts
from pytest_halprof.reports.doubts import render_doubts, sensitivity
from pytest_halprof.reports.lines import TONES, Line, budget_words
from pytest_halprof.reports.table import time_verdict_words
from pytest_halprof.text import counted
from pytest_halprof.units import format_time

_MOST_NAMED = 5


def overview(profile: Profile) -> Line:
    devices = f"{', '.join(profile.backends)}: {', '.join(profile.devices)}"
    length = counted(profile.rounds, "round")
    if not profile.rounds:
        calls = counted(profile.counted_calls or 0, "counted call")
        length = "the whole test" if profile.is_whole_test else calls
    parts = [devices if profile.backends else "host only", length]
    wall = profile.totals[-1]
    if profile.wall_s is not None:
        parts.append(f"wall {format_time(profile.wall_s)}")
    if wall.baseline_time_s is not None:
        remarks = f"baseline {format_time(wall.baseline_time_s)}", time_verdict_words(wall)
        parts[-1] += f" ({', '.join(filter(None, remarks))})"
    if profile.synced_s is not None:
        parts.append(f"synced {format_time(profile.synced_s)}")
    if profile.rounds and profile.first_call_s is not None:
        parts.append(f"first call {format_time(profile.first_call_s)}")
    if profile.sm_clock_mhz is not None:
        parts.append(f"{profile.sm_clock_mhz:,} MHz")
    parts += ["cold cache"] * profile.cold_cache
    return Line("   ".join(parts), TONES.get(wall.time_verdict, "plain"))


def remarks(profile: Profile) -> Iterator[Line]:
    yield from sensitivity(profile)
    yield from render_doubts(profile)
    for budget in profile.budgets:
        if budget.outcome == "passed" and budget.reason:
            yield Line(f"warning: {budget_words(budget)}", "doubtful")
        else:
            yield Line(budget_words(budget), TONES.get(budget.outcome, "plain"))
    yield from move_notes(profile)
    for name in profile.vanished:
        yield Line(f"The baseline used {name}, and this run did not.", "bad")
    yield from (Line(f"advice: {text}") for text in advice(profile))
    yield from (
        Line(f"warning: {warning}", "doubtful") for warning in dict.fromkeys(profile.warnings)
    )
    yield from (Line(f"error: {error}", "bad") for error in profile.errors)


def notable_remarks(profile: Profile) -> list[Line]:
    """The remarks, less the budgets that were met."""
    lines = remarks(profile)
    return [line for line in lines if line.tone != "plain" or line.text.startswith("advice: ")]


def blind_spots(profiles: Iterable[Profile]) -> Iterator[Line]:
    for blind_spot in dict.fromkeys(spot for profile in profiles for spot in profile.blind_spots):
        yield Line(f"note: {blind_spot}")


def summary(results: Results) -> Iterator[Line]:
    tests = {profile.id for profile in results.tests}
    failed = {profile.id for profile in results.tests if profile.failures}
    reasons = {p.id: p.not_time_gated for p in results.tests if p.not_time_gated}
    noisy = {
        profile.id
        for profile in results.tests
        if any(slot.time_verdict == "inconclusive" for slot in (*profile.slots, *profile.totals))
    }
    yield Line(
        f"{counted(len(tests), 'test')} profiled, {len(failed)} failed a check, "
        f"{len(reasons)} not time-gated",
        "bad"
        if failed or lost_tests(results)
        else "doubtful"
        if reasons or not tests or not results.finished or results.switched_off
        else "good",
    )
    if results.switched_off:
        yield Line(f"  default checks that are off: {', '.join(results.switched_off)}", "doubtful")
    for reason, number in Counter(reasons.values()).most_common():
        yield Line(f"  {number} not time-gated: {reason}")
    if ungated := {p.id: names for p in results.tests if (names := ungated_counts(p))}:
        listed = ", ".join(name for name in COUNTS if any(name in new for new in ungated.values()))
        lacks = f"{len(ungated)} with counts that the baseline lacks, and that an update adds"
        yield Line(f"  {lacks}: {listed}", "doubtful")
    if noisy:
        yield Line(f"  {len(noisy)} with inconclusive times: their reports say why")
    if results.unmeasured:
        yield Line(f"  {len(results.unmeasured)} more skipped, failed or ended without measuring")
    for test_id in results.failed_unmeasured[:_MOST_NAMED]:
        yield Line(f"  {test_id} failed without a profile.", "bad")
    if more := len(results.failed_unmeasured[_MOST_NAMED:]):
        yield Line(f"  So did {more:,} more.", "bad")
    for test_id in results.crashed:
        yield Line(f"  A worker died in {test_id}. Its baseline is as it was.", "bad")
    if not results.finished:
        yield Line("  The run did not finish.", "doubtful")
