"""Counts that have changed, but for the totals of copies, which are told with their buffers."""

from collections.abc import Iterable, Iterator, Sequence

from pytest_halprof.model.call_paths import SEPARATOR
from pytest_halprof.model.counts import COUNTS, OF_COPIES, Unit
from pytest_halprof.model.figures import Figure, Varying, highest, summed
from pytest_halprof.model.measured import warnings_of, why_unobserved
from pytest_halprof.model.results import Cause, CountChange, Profile
from pytest_halprof.reports.findings.finding import Finding, lines_of, place_of, sources_of
from pytest_halprof.reports.lines import figure_words, where


def count_findings(profile: Profile, failures: Sequence[str]) -> Iterator[Finding]:
    changes = [c for c in profile.count_changes if c.region is not None or c.count not in OF_COPIES]
    totals = {c.count: c.verdict for c in profile.count_changes if c.region is None}
    # A region says nothing new if the total has gone the same way.
    changes = [c for c in changes if c.region is None or totals.get(c.count) != c.verdict]
    for change in _without_bytes_beside_copies(changes):
        count = COUNTS[change.count]
        subject = count.words + (f" in {change.region}" if change.region else "")
        if change.verdict == "regressed" and count.check in failures:
            yield _regression(profile, change, subject)
        elif change.verdict == "gone" and count.check in failures:
            reason = why_unobserved(profile, count.name)
            yield Finding(
                f"The baseline has {count.name}, which this run could not observe. {reason}"
            )
        elif change.verdict == "improved" and "stale" in failures:
            yield Finding(f"The baseline is stale. Less of {subject}", against(change))
        elif change.verdict == "inconclusive" and "inconclusive" in failures:
            why = "Threads allocate" if profile.allocates_on_threads else "Memory grows"
            yield Finding(f"{why}, so {subject} cannot be judged", against(change))


def has_count_failure(profile: Profile, failures: Sequence[str]) -> bool:
    changes = (c for c in profile.count_changes if c.verdict in ("regressed", "gone"))
    return any(COUNTS[change.count].check in failures for change in changes)


def against(change: CountChange) -> str:
    return _against(COUNTS[change.count].unit, change.figure or 0, change.baseline, change.calls)


def cause_lines(causes: Sequence[Cause], unit: Unit, calls: int) -> list[str]:
    lines = []
    for cause in causes:
        start = cause.steps[0] + (f" ({lines_of(cause.starts)})" if cause.starts else "")
        path = SEPARATOR.join((start, *cause.steps[1:]))
        figures = _against(unit, cause.figure, cause.baseline or None, calls)
        figures = f"new, {figures}" if cause.baseline == 0 else figures
        lines.append(f"{path}: {figures}{where(cause.ends) if cause.ends != cause.starts else ''}")
    return lines


def _regression(profile: Profile, change: CountChange, subject: str) -> Finding:
    count, calls = COUNTS[change.count], change.calls
    is_less = summed(change.figure or 0, calls) < summed(change.baseline, calls)
    more = "Compiled code now runs eagerly. Fewer" if is_less and count.name == "graphs" else "More"
    reasons = [text for text, code in warnings_of(profile).items() if code == "recompile"]
    return Finding(
        f"{more} {subject} than the baseline",
        against(change),
        place_of(change.causes),
        [cause_lines(change.causes, count.unit, calls)],
        [*reasons[: count.name == "compiles"], count.remedy],
        # A compile's reason and a leak are worth telling, whatever else their line does.
        frozenset() if count.name in ("compiles", "kept_bytes") else sources_of(change.causes),
    )


def _against(unit: Unit, now: Figure, before: Figure | None, calls: int) -> str:
    most, most_before = figure_words(unit, highest(now), highest(before or 0))
    if before is None:
        return f"at most {most}" if isinstance(now, Varying) else most
    if not (isinstance(now, Varying) or isinstance(before, Varying)):
        return f"{most}, against {most_before}"
    whole, whole_before = figure_words(unit, summed(now, calls), summed(before, calls))
    return (
        f"{whole} in {calls:,} calls, against {whole_before} "
        f"(at most {most} a call, against {most_before})"
    )


def _without_bytes_beside_copies(changes: list[CountChange]) -> Iterable[CountChange]:
    seen = {(change.region, change.verdict, change.count) for change in changes}
    for change in changes:
        copies = change.count.replace("bytes_to", "copies_to")
        if copies == change.count or (change.region, change.verdict, copies) not in seen:
            yield change
