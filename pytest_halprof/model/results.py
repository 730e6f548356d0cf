"""A run's results. The field names are those of the results file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import astuple

from pytest_halprof.model.names import DIRECTIONS, TOTAL, Kind

RESULTS_FORMAT = 1

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Seconds = Annotated[float, Meta(ge=0, le=1e19)]
Verdict = Literal["regressed", "improved", "unchanged", "inconclusive", "new", "gone"]
Doubt = Literal[
    "noise",
    "borderline",
    "noisy_baseline",
    "slower_machine",
    "faster_machine",
    "page_faults",
    "few_samples",
    "untimed",
]
Ratio = Annotated[float, Meta(ge=0, le=1e30)]
Track = Literal["host", "kernel", "copy"]
SlotKey = tuple[Kind, str, str]


def slot_key(kind: Kind, name: str, func_id: str | None) -> SlotKey:
    # A func's short name changes when another collides with it; its id does not.
    return kind, "" if kind == "func" else name, func_id or ""


class Site(Struct, frozen=True):
    """Where a func is defined, a kernel first launched, or copies made."""

    file: str
    line: int
    count: Count | None = None
    bytes: Count | None = None


class Slot(Struct, frozen=True, kw_only=True):
    """One func, kernel or buffer. Figures are per call, and None where not observed."""

    kind: Kind
    name: str
    func: str | None = None
    func_id: str | None = None
    time_s: Seconds | None
    sampling_error_s: Seconds | None = None
    device_s: Seconds | None = None
    count: Count | None
    min_count: Count | None = None
    bytes: Count | None
    time_verdict: Verdict | None = None
    time_ratio: Ratio | None = None
    reference_ratio: Ratio | None = None
    doubt: Doubt | None = None
    blamed: bool = False
    copies_verdict: Verdict | None = None
    baseline_time_s: Seconds | None = None
    baseline_count: Count | None = None
    baseline_bytes: Count | None = None
    sites: tuple[Site, ...] = ()
    samples_s: tuple[Seconds, ...] = ()
    baseline_samples_s: tuple[Seconds, ...] = ()
    page_faults: tuple[Count, ...] = ()

    @property
    def key(self) -> SlotKey:
        return slot_key(self.kind, self.name, self.func_id)


class Node(Struct, frozen=True, kw_only=True):
    """The part of a slot that lies under one chain of callers, with a value for each round."""

    slot: Count
    parent: Count | None
    samples_s: tuple[Seconds, ...] | None
    counts: tuple[Count, ...] | None
    bytes: tuple[Count, ...] | None


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One call, launch or copy in the first synced round."""

    slot: Count
    track: Track
    start_s: Seconds
    time_s: Seconds | None
    thread: Count = 0
    bytes: Count | None = None
    returns: bool = False
    """An upload that directly follows a download, and whose data is no older than that."""


class Calibration(Struct, frozen=True):
    """How long fixed work took around each round. What did not run has no values."""

    host_s: tuple[Seconds, ...] = ()
    kernel_s: tuple[Seconds, ...] = ()
    copy_s: tuple[Seconds, ...] = ()
    sync_s: tuple[Seconds, ...] = ()


class BudgetResult(Struct, frozen=True, kw_only=True):
    """One limit of one budget. `limit` and `actual` are seconds, a count or bytes."""

    selector: str
    measure: Literal["max_time", "max_count", "max_bytes"]
    limit: int | float
    actual: int | float | None = None
    outcome: Literal["passed", "exceeded", "inconclusive", "unobservable", "not_applied"]
    reason: str | None = None
    slots: tuple[Count, ...] = ()


class Unobserved(Struct, frozen=True):
    """Work of these kinds that is in no slot, so that a budget which could match it cannot pass."""

    kinds: tuple[Kind, ...]
    reason: str
    func_ids: tuple[str, ...] = ()
    """The funcs that it lies inside. With none, it may be anywhere."""
    is_certain: bool = True
    """If not, there may well be no such work."""


class Profile(Struct, frozen=True, kw_only=True):
    """One measurement and what was decided about it."""

    id: str
    label: str | None = None
    line: Count | None = None
    test_passed: bool = True
    host_only: bool = False
    benchmark_only: bool = False
    backends: tuple[str, ...]
    devices: tuple[str, ...] = ()
    machine: str
    versions: tuple[str, ...] = ()
    rounds: Count
    passes: tuple[Count, ...] = ()
    wall_s: Seconds | None
    synced_s: Seconds | None = None
    pending_s: Seconds | None = None
    page_faults: Count | None = None
    reference: Calibration | None = None
    wall_reference: Calibration | None = None
    sync_jitter_s: Seconds | None = None
    other_load: Annotated[float, Meta(ge=0, le=1)] | None = None
    slots: tuple[Slot, ...]
    totals: tuple[Slot, ...]
    tree: tuple[Node, ...] = ()
    timeline: tuple[Event, ...] = ()
    timeline_is_cut: bool = False
    budgets: tuple[BudgetResult, ...] = ()
    baseline: Literal["none", "copies", "times"] = "none"
    baseline_versions: tuple[str, ...] = ()
    tolerance: Ratio | None = None
    tolerance_is_marked: bool = False
    machine_ratio: Ratio | None = None
    vanished: tuple[str, ...] = ()
    not_time_gated: str | None = None
    failures: tuple[str, ...] = ()
    accept_command: str | None = None
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    blind_spots: tuple[str, ...] = ()
    unobserved: tuple[Unobserved, ...] = ()
    unwatched: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        kinds = (*(DIRECTIONS if self.backends else ()), "wall")
        if [slot.key for slot in self.totals] != [(kind, TOTAL, "") for kind in kinds]:
            raise ValueError(f"totals must be those of {', '.join(kinds)}")
        keys = [slot.key for slot in self.slots + self.totals]
        if len(set(keys)) < len(keys):
            raise ValueError("a slot appears twice")
        for index, node in enumerate(self.tree):
            if node.slot >= len(self.slots) or (node.parent is not None and node.parent >= index):
                raise ValueError(f"tree[{index}] points to a slot or parent that does not exist")
            if node.samples_s == () or node.counts == () or node.bytes == ():
                raise ValueError(f"tree[{index}] has no rounds")
        if any(index >= len(self.slots) for budget in self.budgets for index in budget.slots):
            raise ValueError("a budget points to a slot that does not exist")
        if any(event.slot >= len(self.slots) for event in self.timeline):
            raise ValueError("an event points to a slot that does not exist")
        if self.passes and (0 in self.passes or sum(self.passes) != self.rounds):
            raise ValueError("passes do not add up to rounds")
        if any(len(slot.samples_s) not in (0, self.rounds) for slot in self.slots + self.totals):
            raise ValueError("a slot does not have one sample for each round")
        if any(len(s.page_faults) not in (0, len(s.samples_s)) for s in self.slots + self.totals):
            raise ValueError("a slot does not have page faults for each sample")
        for reference in filter(None, (self.reference, self.wall_reference)):
            if any(len(part) not in (0, self.rounds) or 0 in part for part in astuple(reference)):
                raise ValueError("a reference does not have a time above 0 for each round")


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
    """Those that have no profile because something went wrong, and not because of a skip."""
    return (*results.failed_unmeasured, *results.crashed)


def is_single_call(profile: Profile) -> bool:
    """Whether the callable ran just once, cold. Its times are shown but never judged."""
    return profile.wall_s is None


def total(profile: Profile, kind: Kind) -> Slot | None:
    return next((slot for slot in profile.totals if slot.kind == kind), None)


def has_uncounted_copies(profile: Profile) -> bool:
    return any(slot.kind in DIRECTIONS and slot.count is None for slot in profile.totals)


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


def outermost_slots(profile: Profile) -> set[Slot]:
    return {profile.slots[node.slot] for node in profile.tree if node.parent is None}


def callers_above(profile: Profile, node: Node) -> Iterator[Slot]:
    """The funcs that a node lies under, innermost first."""
    while node.parent is not None:
        node = profile.tree[node.parent]
        yield profile.slots[node.slot]


def callers_of(profile: Profile, slots: list[Slot]) -> set[Slot]:
    """The funcs that any of these slots lies under, at any depth."""
    nodes = (node for node in profile.tree if profile.slots[node.slot] in slots)
    return {caller for node in nodes for caller in callers_above(profile, node)}
