"""Why a test failed: what, by how much and where; then the causes, the remedy and the command."""

from collections.abc import Hashable, Iterator, Sequence

from pytest_halprof.model.checks import NO_DEVICE, OWN
from pytest_halprof.model.measured import library_versions, warnings_of
from pytest_halprof.model.results import Profile
from pytest_halprof.reports.findings.budgets import budget_findings
from pytest_halprof.reports.findings.copies import copy_findings
from pytest_halprof.reports.findings.counts import count_findings, has_count_failure
from pytest_halprof.reports.findings.finding import Finding
from pytest_halprof.reports.findings.times import other_time_findings, slowdowns
from pytest_halprof.reports.lines import Line, as_text

_MOST_CAUSES, _MOST_EXPLAINED, _MOST_FINDINGS = 3, 4, 12


def explain(profile: Profile, in_full: bool = False) -> str:
    prefix = "" if profile.label is None else f"[{profile.label}] "
    causes = cause_lines(profile, profile.failures, in_full)
    lines = [text if text.startswith(" ") else prefix + text for text in causes]
    return as_text(map(Line, (*lines, *how_to_accept(profile))))


def how_to_accept(profile: Profile) -> list[str]:
    """The line with the update command, or none where that would not mend the failure."""
    command = profile.accept_command
    can_be_accepted = command and set(profile.failures) - {"inconclusive", *OWN}
    return [f"To accept this as the baseline: {command}"] if can_be_accepted else []


def findings(profile: Profile, failures: Sequence[str]) -> Iterator[Finding]:
    """What these checks have found, with the likeliest cause of the others first."""
    yield from map(Finding, profile.errors)
    yield from budget_findings(profile, failures)
    if "empty" in failures and profile.tree:
        unwatched = f" It uses {', '.join(profile.unwatched)}." if profile.unwatched else ""
        yield Finding(f"Nothing was profiled on a device.{unwatched}", notes=[NO_DEVICE])
    elif "empty" in failures:
        yield Finding(
            "Nothing was profiled: no func of yours ran, and no back end saw device work."
        )
    if "vanished" in failures:
        yield Finding(
            f"The baseline used {', '.join(profile.vanished)}, but this run did no work there. "
            "Has it fallen back to the CPU? See `halprof doctor`."
        )
    yield from copy_findings(profile, failures)
    yield from count_findings(profile, failures)
    yield from slowdowns(profile, failures)
    yield from other_time_findings(profile, failures)
    if "missing" in failures:
        what = "baseline" if profile.baseline == "none" else f"times from {profile.machine}"
        yield Finding(f"This test has no {what}.")


def cause_lines(profile: Profile, failures: Sequence[str], in_full: bool = False) -> Iterator[str]:
    found = list(findings(profile, failures))
    shown = found if in_full else found[:_MOST_FINDINGS]
    sources: set[Hashable] = set()
    notes: set[str] = set()
    explained, is_cut = 0, False
    for finding in shown:
        if not in_full and finding.sources and finding.sources <= sources:
            yield f"{finding.subject}, from the same code"
            continue
        yield finding.sentence
        if not in_full and explained == _MOST_EXPLAINED:
            is_cut |= any(finding.causes)
            continue
        explained += any(finding.causes)
        for causes in finding.causes:
            listed = causes if in_full else causes[:_MOST_CAUSES]
            yield from (f"  {cause}" for cause in listed)
            if more := len(causes) - len(listed):
                yield f"  and {more:,} more"
        yield from (f"  {note}" for note in finding.notes if note not in notes)
        sources |= finding.sources
        notes.update(finding.notes)
    if more := len(found) - len(shown):
        yield f"Add -v for {more:,} more, and for every cause."
    elif is_cut:
        yield "Add -v for every cause."
    yield from (f"  {note}" for note in dict.fromkeys(_circumstances(profile, failures)))


def _circumstances(profile: Profile, failures: Sequence[str]) -> Iterator[str]:
    if has_count_failure(profile, failures):
        yield from _versions(profile.counted_with, library_versions(profile))
        if profile.is_whole_test and profile.rerun:
            yield "It is still so in a second run."
    if any(slowdowns(profile, failures)):
        yield from (text for text, code in warnings_of(profile).items() if code == "growing-time")
        yield from _versions(profile.baseline_versions, profile.versions)


def _versions(stored: Sequence[str], current: Sequence[str]) -> Iterator[str]:
    if stored and (changed := set(stored) ^ set(current)):
        then, now = (", ".join(sorted(changed & set(side))) for side in (stored, current))
        yield f"The baseline was recorded with {then}; this run has {now}."
