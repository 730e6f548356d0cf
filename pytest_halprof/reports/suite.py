"""A run at a glance: a few figures for each test, and what has changed across them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.results import Profile
from pytest_halprof.reports.findings.counts import against
from pytest_halprof.reports.findings.finding import Finding
from pytest_halprof.reports.lines import figure_words, speed_words
from pytest_halprof.reports.standing import all_findings, is_alarming, standing
from pytest_halprof.units import format_time

_COUNTS = {
    "copies": ("copies_to_device", "copies_to_host"),
    "waits": ("waits",),
    "launches": ("launches",),
    "peak memory": ("peak_bytes",),
}
_COLUMNS = ("result", "wall", "would catch", *_COUNTS)
LEAST_NEEDED_FIRST = ("would catch", "peak memory", "launches", "copies", "waits", "wall")
_UNKNOWN = "unknown"


class Change(NamedTuple):
    finding: Finding
    """As the first of the profiles has it."""
    profiles: list[Profile]


def cells(profile: Profile) -> dict[str, str]:
    wall = profile.totals[-1]
    time = _UNKNOWN if wall.time_s is None else format_time(wall.time_s)
    if wall.time_verdict in ("regressed", "improved"):
        time += f" (was {format_time(wall.baseline_time_s or 0)})"
    return {
        "result": standing(profile),
        "wall": time,
        "would catch": "" if wall.would_catch is None else speed_words(1 + wall.would_catch),
        **{column: _count_cell(profile, names) for column, names in _COUNTS.items()},
    }


def columns(profiles: Iterable[Profile]) -> list[str]:
    """Those in which some test has a figure."""
    known = {n for p in profiles for n, cell in cells(p).items() if cell not in ("", _UNKNOWN)}
    return [column for column in _COLUMNS if column in known]


def changes(profiles: Sequence[Profile]) -> list[Change]:
    """The tests that have failed or improved, by their first finding and its place."""
    groups: dict[Hashable, Change] = {}
    for profile in profiles:
        found = iter(all_findings(profile)) if is_alarming(profile) else _improvements(profile)
        if finding := next(found, None):
            # Without a place, only a finding that is the same word for word has the same cause.
            key = finding.what, finding.place or finding.figures
            groups.setdefault(key, Change(finding, [])).profiles.append(profile)
    return list(groups.values())


def _improvements(profile: Profile) -> Iterator[Finding]:
    for change in profile.count_changes:
        if change.verdict == "improved" and change.region is None:
            count = COUNTS[change.count]
            less = "Fewer" if count.unit == "number" or "bytes" in count.words else "Less"
            yield Finding(f"{less} {count.words} than the baseline", against(change))
    wall = profile.totals[-1]
    if wall.time_verdict == "improved":
        now, before = figure_words("seconds", wall.time_s or 0, wall.baseline_time_s or 0)
        yield Finding("wall time is faster than the baseline", f"{now} against {before}")


def _count_cell(profile: Profile, names: Sequence[str]) -> str:
    figures = [profile.counts.get(name) for name in names]
    if None in figures:
        return _UNKNOWN
    stored = sum(profile.baseline_counts.get(name, 0) for name in names)
    now, before = figure_words(COUNTS[names[0]].unit, sum(filter(None, figures)), stored)
    verdicts = {profile.count_verdicts.get(name) for name in names}
    if now != before and verdicts & {"regressed", "improved"}:
        return f"{now} (was {before})"
    return figure_words(COUNTS[names[0]].unit, sum(filter(None, figures)))[0]
