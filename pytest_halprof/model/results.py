"""What was decided about a measurement. `checks.evaluate` makes these, and nothing changes them."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.figures import ByCount, Figure, Natural
from pytest_halprof.model.measured import Measured, MeasuredSlot, Seconds, Site

RESULTS_FORMAT = 1

Verdict = Literal["regressed", "improved", "unchanged", "inconclusive", "new", "gone"]
Doubt = Literal[
    "noise",
    "borderline",
    "noisy_baseline",
    "slower_machine",
    "faster_machine",
    "page_faults",
    "few_samples",
    "throttled",
    "busy_machine",
    "untimed",
]
Ratio = Annotated[float, Meta(ge=0, le=1e30)]


class Slot(MeasuredSlot, frozen=True, kw_only=True):
    """One func, kernel or buffer, with its verdicts and the baseline's figures."""

    time_verdict: Verdict | None = None
    time_ratio: Ratio | None = None
    reference_ratio: Ratio | None = None
    doubt: Doubt | None = None
    would_catch: Ratio | None = None
    """The smallest slowdown that these rounds could show, as a part of its time."""
    blamed: bool = False
    copies_verdict: Verdict | None = None
    baseline_time_s: Seconds | None = None
    baseline_device_s: Seconds | None = None
    baseline_count: Natural | None = None
    baseline_bytes: Natural | None = None
    baseline_samples_s: tuple[Seconds, ...] = ()


class Cause(Struct, frozen=True):
    """A call path that adds to a count. It starts where it leaves the paths of the baseline."""

    steps: tuple[str, ...]
    starts: tuple[Site, ...]
    """The lines that its first step has reached."""
    ends: tuple[Site, ...]
    """The innermost lines outside the device's library."""
    figure: Figure
    baseline: Figure | None


class CountChange(Struct, frozen=True):
    """A count that differs from the baseline's, in all or in a region."""

    count: str
    region: str | None
    verdict: Verdict
    figure: Figure | None
    baseline: Figure
    calls: Natural
    """How many calls its sums are of."""
    causes: tuple[Cause, ...] = ()


class Move(Struct, frozen=True):
    """Part of an unchanged count has left one func for another."""

    count: str
    amount: Natural
    source: str
    destination: str


class BudgetResult(Struct, frozen=True, kw_only=True):
    """One limit of one budget. `limit` and `actual` are seconds, a count or bytes."""

    selector: str
    measure: str
    limit: int | float
    actual: int | float | None = None
    outcome: Literal["passed", "exceeded", "inconclusive", "unobservable", "not_applied"]
    reason: str | None = None
    slots: tuple[Natural, ...] = ()
    causes: tuple[Cause, ...] = ()


class Profile(Measured, frozen=True, kw_only=True):
    """One measurement and what was decided about it."""

    id: str
    label: str | None = None
    line: Natural | None = None
    test_passed: bool = True
    host_only: bool = False
    benchmark_only: bool = False
    slots: tuple[Slot, ...]
    totals: tuple[Slot, ...]
    budgets: tuple[BudgetResult, ...] = ()
    baseline: Literal["none", "copies", "times"] = "none"
    baseline_versions: tuple[str, ...] = ()
    baseline_differs_in: Literal["clock", "cold_cache"] | None = None
    baseline_first_call_s: Seconds | None = None
    first_call_verdict: Verdict | None = None
    is_too_noisy: bool = False
    """Whether the times that an update records here would make a poor baseline."""
    baseline_counts: dict[str, Natural] = field(default_factory=dict)
    count_verdicts: dict[str, Verdict] = field(default_factory=dict)
    count_changes: tuple[CountChange, ...] = ()
    baseline_paths: dict[str, ByCount] = field(default_factory=dict)
    """Of the counts that have changed."""
    moves: tuple[Move, ...] = ()
    counted_with: tuple[str, ...] = ()
    tolerance: Ratio | None = None
    tolerance_is_marked: bool = False
    machine_ratio: Ratio | None = None
    vanished: tuple[str, ...] = ()
    not_time_gated: str | None = None
    failures: tuple[str, ...] = ()
    accept_command: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(index >= len(self.slots) for budget in self.budgets for index in budget.slots):
            raise ValueError("a budget points to slots that do not exist")
        names = [change.count for change in self.count_changes] + [m.count for m in self.moves]
        if not COUNTS.keys() >= {*names, *self.count_series}:
            raise ValueError("it has a count that this release does not know")

    def __hash__(self) -> int:
        return hash((self.id, self.label, self.slots))  # A dict has none.


class Results(Struct, frozen=True):
    format: int
    tests: tuple[Profile, ...]
    unmeasured: tuple[str, ...] = ()
    crashed: tuple[str, ...] = ()
    finished: bool = True
    failed_unmeasured: tuple[str, ...] = ()
    """Tests that failed without a profile, and modules that could not be collected."""
    skipped: tuple[str, ...] = ()
    """Tests that were skipped or are expected to fail. pytest fails none of them on a check."""
    switched_off: tuple[str, ...] = ()
    """The default checks that were off."""


def lost_tests(results: Results) -> tuple[str, ...]:
    """The tests that have no profile because something went wrong, and not because of a skip."""
    return (*results.failed_unmeasured, *results.crashed)


def is_gone(slot: Slot) -> bool:
    """Whether the slot is only in the baseline."""
    return "gone" in (slot.time_verdict, slot.copies_verdict)


def slowdown_s(slot: Slot) -> float:
    """How much of its time is more than the baseline's, with the machine in the same state."""
    if slot.time_s is None or slot.baseline_time_s is None:
        return 0
    return slot.time_s - (
        slot.time_s / slot.time_ratio if slot.time_ratio else slot.baseline_time_s
    )


def has_resolvable_doubt(slot: Slot) -> bool:
    """Whether more rounds could turn its time into a verdict."""
    return slot.doubt not in (None, "untimed")
