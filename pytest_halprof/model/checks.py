"""The names of the checks that can fail a test."""

from pytest_halprof.model.names import Kind
from pytest_halprof.model.results import BudgetResult

DEFAULT = ("copies", "copy-time", "func-time", "wall", "time-budgets")
OPTIONAL = ("missing", "stale", "inconclusive", "empty")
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


def budget_check(budget: BudgetResult) -> str | None:
    """The check that this outcome falls under, if it can fail a test."""
    return {
        "exceeded": "time-budgets" if budget.measure == "max_time" else "budgets",
        "unobservable": "budgets",
        "inconclusive": "inconclusive",
    }.get(budget.outcome)
