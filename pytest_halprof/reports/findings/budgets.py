"""Budgets that were not met, and the slots and call paths that used them up."""

from collections.abc import Iterator, Sequence

from pytest_halprof.model.checks import budget_check
from pytest_halprof.model.counts import LIMIT_UNITS, SLOT_FIELDS
from pytest_halprof.model.results import Profile
from pytest_halprof.reports.findings.counts import cause_lines
from pytest_halprof.reports.findings.finding import Finding, place_in, place_of
from pytest_halprof.reports.folding import with_layers_folded
from pytest_halprof.reports.lines import budget_outcome, budget_subject, usage_words


def budget_findings(profile: Profile, failures: Sequence[str]) -> Iterator[Finding]:
    for budget in (budget for budget in profile.budgets if budget_check(budget) in failures):
        finding = Finding(budget_subject(budget), budget_outcome(budget))
        if budget.outcome != "exceeded":
            yield finding
            continue
        unit = LIMIT_UNITS.get(budget.measure, "number")
        slots = with_layers_folded(profile.slots[index] for index in budget.slots)
        slots.sort(key=lambda slot: -(getattr(slot, SLOT_FIELDS[unit]) or 0))
        place = place_in(slots[0].func, slots[0].sites) if slots else place_of(budget.causes)
        usage = [usage_words(slot, with_time=unit == "seconds") for slot in slots]
        yield finding._replace(place=place, causes=[usage, cause_lines(budget.causes, unit, 1)])
