"""The one place where a measurement gets its verdicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from dataclasses import replace as changed

from msgspec.structs import asdict, replace

from pytest_halprof.checks.accept import has_judged_times
from pytest_halprof.checks.budget_keywords import Budget
from pytest_halprof.checks.budgets import check_budgets
from pytest_halprof.checks.compare import compare
from pytest_halprof.checks.policy import Policy
from pytest_halprof.checks.warnings import DECIDED, warnings_about
from pytest_halprof.model.baseline import Entry
from pytest_halprof.model.checks import DEFAULT_TOLERANCE, OWN
from pytest_halprof.model.measured import Measured, MeasuredSlot, warning_fields, warnings_of
from pytest_halprof.model.results import BudgetResult, Profile, is_gone
from pytest_halprof.model.timeline import in_order_only


@dataclass(frozen=True)
class Subject:
    """The test that was measured, and what it asks for."""

    id: str
    label: str | None = None
    line: int | None = None
    host_only: bool = False
    benchmark_only: bool = False
    is_benchmarked: bool = False
    """Whether pytest-benchmark reports a time of its own for the same call."""
    was_called_before: bool = False
    """By pytest-benchmark, so that our first call was not the first."""
    tolerance: float | None = None
    tolerance_is_marked: bool = False
    budgets: Sequence[Budget] = ()
    checked_budgets: tuple[BudgetResult, ...] = ()
    has_passed: bool = True
    errors: tuple[str, ...] = ()
    accept_command: Callable[[], str] | None = None


def evaluate(
    subject: Subject, measured: Measured, entries: Sequence[Entry], policy: Policy
) -> Profile:
    """Checks the budgets, compares with the test's baseline `entries`, and decides what fails."""
    if subject.was_called_before:
        measured = replace(measured, first_call_s=None)
    given = None if subject.tolerance_is_marked else policy.tolerance
    tolerance = next(t for t in (given, subject.tolerance, DEFAULT_TOLERANCE) if t is not None)
    own = [entry for entry in entries if entry.label == subject.label]
    declared = subject.budgets if policy.checks_budgets else ()
    budgets = subject.checked_budgets + check_budgets(measured, declared, policy.untimed)
    limited = (index for b in budgets if b.measure == "max_time" for index in b.slots)
    budgeted = {measured.slots[index].key for index in limited if index < len(measured.slots)}
    compared, of_counts = compare(measured, own, tolerance, policy, budgeted)
    fields = asdict(measured) | compared
    fields["errors"] += subject.errors
    if policy.untimed:  # An event's place is a time too.
        fields |= in_order_only(measured) | {"first_call_s": None}
    profile = Profile(
        **fields,
        id=subject.id,
        label=subject.label,
        line=subject.line,
        host_only=subject.host_only,
        benchmark_only=subject.benchmark_only,
        tolerance=tolerance,
        tolerance_is_marked=subject.tolerance_is_marked,
        budgets=budgets,
    )
    failures = policy.failures(profile)
    warnings = dict(warnings_about(profile, own, policy, subject.is_benchmarked)) | dict(of_counts)
    return replace(
        profile,
        failures=failures,
        test_passed=subject.has_passed and not set(failures) & set(OWN),
        accept_command=subject.accept_command() if failures and subject.accept_command else None,
        not_time_gated=policy.why_not_time_gated(profile),
        **warning_fields({text: c for text, c in warnings.items() if c not in policy.muted}),
    )


def evaluate_again(
    saved: Profile, entries: Sequence[Entry], policy: Policy, measured: Measured | None = None
) -> Profile:
    """For a profile from a results file. `measured` takes the place of its own rounds."""
    same = "id", "label", "line", "host_only", "benchmark_only", "tolerance", "tolerance_is_marked"
    subject = Subject(
        **{name: getattr(saved, name) for name in same},
        checked_budgets=saved.budgets,
        has_passed=saved.test_passed,
    )
    policy = changed(policy, counts_only=policy.counts_only or not has_judged_times(saved))
    return evaluate(subject, measured or as_measured(saved), entries, policy)


def as_measured(profile: Profile) -> Measured:
    """Without all that `evaluate` added."""
    fields = {name: getattr(profile, name) for name in Measured.__struct_fields__}
    for part in ("slots", "totals"):
        fields[part] = tuple(
            MeasuredSlot(**{name: getattr(slot, name) for name in MeasuredSlot.__struct_fields__})
            for slot in fields[part]
            if not is_gone(slot)
        )
    warnings = {text: code for text, code in warnings_of(profile).items() if code not in DECIDED}
    return Measured(**fields | warning_fields(warnings))


def with_failed_test(profile: Profile) -> Profile:
    """The one thing that is learnt after the verdicts: the rest of the test did not pass."""
    return replace(profile, test_passed=False)
