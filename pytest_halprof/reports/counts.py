"""Counts in words: what has changed, on which call path, and what to do about it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from pytest_halprof.model.call_paths import SEPARATOR
from pytest_halprof.model.counts import COUNTS, OF_COPIES, Count, Unit
from pytest_halprof.model.figures import Figure, Varying, highest, summed
from pytest_halprof.model.measured import Site, warnings_of, why_unobserved
from pytest_halprof.model.results import Cause, CountChange, Profile
from pytest_halprof.reports.lines import Line, figure_words, where

_MOST_CAUSES, _MOST_LINES = 3, 4


def count_failures(profile: Profile, failures: Sequence[str]) -> Iterator[str]:
    """All but the totals of copies, which are told with their buffers."""
    changes = [c for c in profile.count_changes if c.region is not None or c.count not in OF_COPIES]
    totals = {c.count: c.verdict for c in profile.count_changes if c.region is None}
    # A region says nothing new if the total has gone the same way.
    changes = [c for c in changes if c.region is None or totals.get(c.count) != c.verdict]
    for change in _without_bytes_beside_copies(changes):
        count = COUNTS[change.count]
        subject = count.words + (f" in {change.region}" if change.region else "")
        if change.verdict == "regressed" and count.check in failures:
            has_fallen_back = summed(change.figure or 0, change.calls) < summed(
                change.baseline, change.calls
            )
            has_fallen_back &= count.name == "graphs"
            finding = "Compiled code now runs eagerly. Fewer" if has_fallen_back else "More"
            yield f"{finding} {subject} than the baseline: {against(change)}"
            yield from cause_lines(change.causes, count.unit, change.calls)
            if count.name == "compiles":
                reasons = [
                    text for text, code in warnings_of(profile).items() if code == "recompile"
                ]
                yield from (f"  {reason}" for reason in reasons[:1])
            yield f"  {count.remedy}"
        elif change.verdict == "gone" and count.check in failures:
            reason = why_unobserved(profile, count.name)
            yield f"The baseline has {count.name}, which this run could not observe. {reason}"
        elif change.verdict == "improved" and "stale" in failures:
            yield f"The baseline is stale. Less of {subject}: {against(change)}"
        elif change.verdict == "inconclusive" and "inconclusive" in failures:
            why = "Threads allocate" if profile.allocates_on_threads else "Memory grows"
            yield f"{why}, so {subject} cannot be judged: {against(change)}"


def copy_paths(profile: Profile, direction: str) -> Iterator[str]:
    """Only where they tell more than the buffers do."""
    for change in copy_changes(profile, direction)[:1]:
        is_in_sum = isinstance(change.baseline, Varying)
        if is_in_sum or any(cause.starts != cause.ends for cause in change.causes):
            yield from cause_lines(change.causes, COUNTS[change.count].unit, change.calls)


def copy_changes(profile: Profile, direction: str) -> list[CountChange]:
    changes = (c for c in profile.count_changes if c.region is None and c.verdict == "regressed")
    return [change for change in changes if COUNTS[change.count].storage == direction]


def against(change: CountChange) -> str:
    return _against(COUNTS[change.count].unit, change.figure or 0, change.baseline, change.calls)


def cause_lines(causes: Sequence[Cause], unit: Unit, calls: int) -> Iterator[str]:
    for cause in causes[:_MOST_CAUSES]:
        start = cause.steps[0] + (f" ({_lines(cause.starts)})" if cause.starts else "")
        path = SEPARATOR.join((start, *cause.steps[1:]))
        figures = _against(unit, cause.figure, cause.baseline or None, calls)
        figures = f"new, {figures}" if cause.baseline == 0 else figures
        yield f"  {path}: {figures}{where(cause.ends) if cause.ends != cause.starts else ''}"
    if len(causes) > _MOST_CAUSES:
        yield "  and other paths"


def has_count_failure(profile: Profile, failures: Sequence[str]) -> bool:
    changes = (c for c in profile.count_changes if c.verdict in ("regressed", "gone"))
    return any(COUNTS[change.count].check in failures for change in changes)


def move_notes(profile: Profile) -> Iterator[Line]:
    for (source, destination), moves in groupby(profile.moves, lambda m: (m.source, m.destination)):
        amounts = ", ".join(f"{COUNTS[move.count].words} ({move.amount:,})" for move in moves)
        yield Line(
            f"note: Moved from {source} to {destination}: {amounts}. The totals are as they were. "
            "To gate a part by itself, make it a region.",
            "doubtful",
        )


def ungated_counts(profile: Profile) -> list[str]:
    """Those that were observed, and that the test's baseline lacks."""
    new = (name for name, verdict in profile.count_verdicts.items() if verdict == "new")
    return [] if profile.baseline == "none" else list(new)


def figure_text(count: Count, figure: Figure) -> str:
    if isinstance(figure, Varying):
        most, whole = figure_words(count.unit, figure.highest, figure.sum)
        return f"at most {most}, {whole} in all"
    return figure_words(count.unit, figure)[0]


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


def _lines(sites: Sequence[Site]) -> str:
    lines = [str(site.line) for site in sites if site.file == sites[0].file]
    return (
        f"{sites[0].file}:{', '.join(lines[:_MOST_LINES] + ['...'] * (len(lines) > _MOST_LINES))}"
    )
