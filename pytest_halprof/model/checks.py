"""The names of the checks that can fail a test."""

from pytest_halprof.model.counts import COUNTS, LIMIT_UNITS, OTHER_COUNTS
from pytest_halprof.model.names import Kind
from pytest_halprof.model.results import BudgetResult, Profile

DEFAULT = (
    *dict.fromkeys(count.check for count in COUNTS.values()),
    "copy-time",
    "func-time",
    "wall",
    "time-budgets",
)
OPTIONAL = ("first-call", "missing", "stale", "inconclusive", "empty")
STRICT = ("missing", "empty")
ALWAYS = ("error", "budgets", "vanished")

OWN = ("error", "budgets", "time-budgets", "empty")
"""Failures of the test itself, as against baseline verdicts. An update does not accept them."""

TIME_CHECK: dict[Kind, str] = {
    "func": "func-time",
    "kernel": "func-time",
    "to_device": "copy-time",
    "to_host": "copy-time",
    "wall": "wall",
}

DEFAULT_TOLERANCE = 0.2

NO_DEVICE = (
    "No device work was seen, so no copy is checked. Does a C library use the device by itself? "
    "If the test needs no device, mark it with @pytest.mark.halprof(host_only=True)."
)


def count_verdicts(profile: Profile) -> set[tuple[str, str | None]]:
    """Each check of counts with its verdicts. One that is no longer observed has regressed."""
    verdicts = [(c, profile.count_verdicts.get(name)) for name, c in OTHER_COUNTS.items()]
    verdicts += ((COUNTS[change.count], change.verdict) for change in profile.count_changes)
    return {
        *(("copies", slot.copies_verdict) for slot in profile.totals),
        *((count.check, "regressed" if v == "gone" else v) for count, v in verdicts),
    }


def budget_check(budget: BudgetResult) -> str | None:
    """The check that this outcome falls under, if it can fail a test."""
    return {
        "exceeded": "time-budgets" if LIMIT_UNITS.get(budget.measure) == "seconds" else "budgets",
        "unobservable": "budgets",
        "inconclusive": "inconclusive",
    }.get(budget.outcome)
