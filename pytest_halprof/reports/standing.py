"""How a measurement stands as a whole, and where to look if it stands badly."""

from collections.abc import Iterable, Iterator
from typing import Literal, get_args

from pytest_halprof.model.checks import DEFAULT, budget_check, count_verdicts
from pytest_halprof.model.measured import Site
from pytest_halprof.model.results import Cause, Profile, Slot, slowdown_s
from pytest_halprof.reports.failure import cause_lines, findings
from pytest_halprof.reports.findings.finding import Finding
from pytest_halprof.reports.lines import Line, as_text

Standing = Literal["regressed", "failed", "inconclusive", "improved", "new", "unchanged"]
_MOST_SITES = 3
_OWN_FAILURE = "The test itself did not pass."


def standing(profile: Profile) -> Standing:
    """One word for it. It is `regressed` even if that check is off, or an update accepts it."""
    verdicts: set[str | None] = {slot.time_verdict for slot in (*profile.slots, *profile.totals)}
    verdicts |= {profile.first_call_verdict} & {"regressed"}
    verdicts |= {verdict for _, verdict in count_verdicts(profile)}
    reasons: tuple[tuple[object, Standing], ...] = (
        ("regressed" in verdicts or profile.vanished, "regressed"),
        (profile.failures or not profile.test_passed, "failed"),
        ("inconclusive" in verdicts, "inconclusive"),
        ("improved" in verdicts, "improved"),
        (profile.baseline == "none", "new"),
    )
    return next((word for applies, word in reasons if applies), "unchanged")


def is_alarming(profile: Profile) -> bool:
    return standing(profile) in ("regressed", "failed")


def ranked(profiles: Iterable[Profile]) -> list[Profile]:
    return sorted(profiles, key=lambda profile: get_args(Standing).index(standing(profile)))


def causes(profile: Profile) -> str:
    """The test's failure message, with the regressions that did not fail it too."""
    own_failure = "" if profile.test_passed else _OWN_FAILURE
    return as_text(map(Line, cause_lines(profile, _checks(profile)))) or own_failure


def all_findings(profile: Profile) -> list[Finding]:
    """Of an alarming profile. There is at least one."""
    return list(findings(profile, _checks(profile))) or [Finding(_OWN_FAILURE)]


def _checks(profile: Profile) -> tuple[str, ...]:
    return *profile.failures, *DEFAULT, *["vanished"] * bool(profile.vanished)


def offending_sites(profile: Profile) -> list[Site]:
    """The lines to annotate, likeliest first. Any of a buffer's lines may be the new one."""
    places = (o.starts + o.ends if isinstance(o, Cause) else o.sites for o in _offenders(profile))
    sites = (site for place in places for site in place)
    return list({(site.file, site.line): site for site in sites}.values())[:_MOST_SITES]


def _offenders(profile: Profile) -> Iterator[Slot | Cause]:
    for budget in profile.budgets:
        if budget.outcome == "exceeded" and budget_check(budget) in profile.failures:
            yield from (profile.slots[index] for index in budget.slots)
            yield from budget.causes
    yield from (cause for change in profile.count_changes for cause in change.causes[:1])
    more = {slot.kind for slot in profile.totals if slot.copies_verdict == "regressed"}
    yield from (
        slot
        for slot in profile.slots
        if slot.kind in more and slot.copies_verdict in ("regressed", "new")
    )
    blamed = (slot for slot in profile.slots if slot.blamed)
    yield from sorted(blamed, key=lambda slot: (slot.kind == "kernel", -slowdown_s(slot)))
