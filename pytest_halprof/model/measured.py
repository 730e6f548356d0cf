"""What was measured, before anything is decided. The field names are those of the results file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import astuple

from pytest_halprof.model.figures import Figures, Natural
from pytest_halprof.model.names import DIRECTIONS, TOTAL, Kind, is_func_named

_Number = TypeVar("_Number", int, float)
Seconds = Annotated[float, Meta(ge=0, le=1e19)]
ClockName = Literal["host", "device"]
Track = Literal["host", "kernel", "copy"]
SlotKey = tuple[Kind, str, str]
Warnings = Mapping[str, str]
"""The code of each warning, by its text."""


def slot_key(kind: Kind, name: str, func_id: str | None) -> SlotKey:
    # A func's short name changes when another collides with it; its id does not.
    return kind, "" if kind == "func" else name, func_id or ""


class Site(Struct, frozen=True):
    """Where a func is defined, a kernel first launched, or copies made."""

    file: str
    line: int
    count: Natural | None = None
    bytes: Natural | None = None


class MeasuredSlot(Struct, frozen=True, kw_only=True):
    """One func, kernel or buffer. Figures are per call, and None where not observed."""

    kind: Kind
    name: str
    func: str | None = None
    func_id: str | None = None
    time_s: Seconds | None
    clock: ClockName = "host"
    sampling_error_s: Seconds | None = None
    device_s: Seconds | None = None
    count: Natural | None
    min_count: Natural | None = None
    bytes: Natural | None
    sites: tuple[Site, ...] = ()
    samples_s: tuple[Seconds, ...] = ()
    page_faults: tuple[Natural, ...] = ()

    @property
    def key(self) -> SlotKey:
        return slot_key(self.kind, self.name, self.func_id)


class Node(Struct, frozen=True):
    """The part of a slot that lies under one chain of callers.

    It has a time for each round, and other figures for each counted call.
    """

    slot: Natural
    parent: Natural | None
    samples_s: tuple[Seconds, ...] | None
    counts: tuple[Natural, ...] | None
    bytes: tuple[Natural, ...] | None
    peak_bytes: tuple[Natural, ...] | None = None


class Step(Struct, frozen=True, omit_defaults=True):
    """A function, module or region on a call path, and the line that it has reached."""

    name: str
    parent: Natural | None = None
    func_id: str | None = None
    file: str | None = None
    line: int | None = None
    is_op: bool = False
    """Such a step ends a path of `op_bytes`, and is named after the op and its types."""


class Tally(Struct, frozen=True):
    """What the call path that ends in `step` added to a count, in each counted call."""

    count: str
    step: Natural | None
    amounts: tuple[Natural, ...]


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One call, launch or copy on the timeline."""

    slot: Natural
    track: Track
    start_s: Seconds | None
    time_s: Seconds | None
    order: tuple[Natural, Natural] | None = None
    """Where there are no times: how many launches and copies came before its start and its end."""
    thread: Natural = 0
    bytes: Natural | None = None
    returns: bool = False
    """An upload that directly follows a download, and whose data is no older than that."""


class Reading(Struct, frozen=True, omit_defaults=True):
    """A number of waits, or the bytes of memory in use, at one point of the timeline."""

    at_s: Seconds | None
    amount: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    order: Natural | None = None


class Calibration(Struct, frozen=True):
    """How long fixed work took around each round. What did not run has no values."""

    host_s: tuple[Seconds, ...] = ()
    kernel_s: tuple[Seconds, ...] = ()
    copy_s: tuple[Seconds, ...] = ()
    sync_s: tuple[Seconds, ...] = ()


class Unobserved(Struct, frozen=True):
    """Work of these kinds that is in no slot, so that a budget which could match it cannot pass."""

    kinds: tuple[Kind, ...]
    reason: str
    func_ids: tuple[str, ...] = ()
    """The funcs that it lies inside. With none, it may be anywhere."""
    is_certain: bool = True
    """If not, there may well be no such work."""
    counts: tuple[str, ...] = ()
    """The counts that it is missing from."""


class Measured(Struct, frozen=True, kw_only=True):
    """All rounds of one measurement. The last of the `totals` is the wall time."""

    backends: tuple[str, ...]
    devices: tuple[str, ...] = ()
    machine: str
    versions: tuple[str, ...] = ()
    rounds: Natural
    passes: tuple[Natural, ...] = ()
    clock: ClockName = "host"
    cold_cache: bool = False
    sm_clock_mhz: Natural | None = None
    throttled_rounds: Natural | None = None
    is_throttled: bool = False
    """Too few other rounds were left, so its times are shown and never judged."""
    first_call_s: Seconds | None = None
    wall_s: Seconds | None
    synced_s: Seconds | None = None
    pending_s: Seconds | None = None
    page_faults: Natural | None = None
    reference: Calibration | None = None
    wall_reference: Calibration | None = None
    sync_jitter_s: Seconds | None = None
    empty_kernel_s: Seconds | None = None
    other_load: Annotated[float, Meta(ge=0, le=1)] | None = None
    slots: tuple[MeasuredSlot, ...]
    totals: tuple[MeasuredSlot, ...]
    tree: tuple[Node, ...] = ()
    device_kind: str = ""
    counted_calls: Natural | None = None
    first_calls: Natural | None = None
    is_whole_test: bool = False
    allocates_on_threads: bool = False
    counts: dict[str, Natural | None] = {}
    count_series: dict[str, tuple[Natural, ...]] = {}
    regions: dict[str, dict[str, tuple[Natural, ...]]] = {}
    rerun: Figures | None = None
    steps: tuple[Step, ...] = ()
    tallies: tuple[Tally, ...] = ()
    timeline: tuple[Event, ...] = ()
    timeline_is_cut: bool = False
    timeline_waits: tuple[Reading, ...] | None = None
    timeline_memory: tuple[Reading, ...] | None = None
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    warning_codes: tuple[str, ...] = ()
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
            if node.samples_s == () or () in (node.counts, node.bytes, node.peak_bytes):
                raise ValueError(f"tree[{index}] has no rounds")
        if any(s.parent is not None and s.parent >= index for index, s in enumerate(self.steps)):
            raise ValueError("a step points to a parent that does not exist")
        steps = len(self.steps)
        if any(not t.amounts or (t.step is not None and t.step >= steps) for t in self.tallies):
            raise ValueError("a tally has no calls, or points to a step that does not exist")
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


def warnings_of(measured: Measured) -> Warnings:
    return dict(zip(measured.warnings, measured.warning_codes, strict=True))


def warning_fields(warnings: Warnings) -> dict[str, Any]:
    return {"warnings": tuple(warnings), "warning_codes": tuple(warnings.values())}


def host_time(func: MeasuredSlot) -> float | None:
    """In seconds: its time less the device's."""
    if func.time_s is None or func.device_s is None:
        return None
    return max(func.time_s - func.device_s, 0)


def has_no_wall_time(measured: Measured) -> bool:
    """It was only counted, or ran just once, cold. Any times are shown but never judged."""
    return measured.wall_s is None


def has_uncounted_copies(measured: Measured) -> bool:
    return any(slot.count is None for slot in measured.totals[:-1])


def library_versions(measured: Measured) -> tuple[str, ...]:
    return tuple(version for version in measured.versions if not version.startswith("Python "))


def why_unobserved(measured: Measured, name: str) -> str:
    """For a count that is None."""
    reasons = (
        *((name in work.counts, work.reason) for work in measured.unobserved),
        (not measured.backends, "No back end saw any device work. See `halprof doctor`."),
        (name == "first_compiles" and not measured.first_calls, "There were no first calls."),
        (name == "kept_bytes" and measured.counted_calls == 1, "That takes two counted calls."),
        (True, f"{name} is not counted there on {' with '.join(measured.backends)}."),
    )
    return next(reason for applies, reason in reasons if applies)


def compact(values: Sequence[int]) -> tuple[int, ...]:
    return tuple(values[:1] if len(set(values)) == 1 else values)


def add_rounds(series: Sequence[Sequence[_Number]], rounds: int) -> list[_Number]:
    """Round by round. A series of one value had it in every round."""
    return [sum(values[index % len(values)] for values in series) for index in range(rounds)]


def region_funcs(slots: Iterable[MeasuredSlot], region: str) -> set[str | None]:
    """The ids of the ranges and funcs that make up a region."""
    ids = (slot.func_id or "" for slot in slots if slot.kind == "func")
    return {identity for identity in ids if is_func_named(identity, region)}


def outermost(measured: Measured) -> set[int]:
    """The indices of the slots that run outside any func."""
    return {node.slot for node in measured.tree if node.parent is None}


def callers_above(measured: Measured, node: Node) -> Iterator[MeasuredSlot]:
    """The funcs that a node lies under, innermost first."""
    while node.parent is not None:
        node = measured.tree[node.parent]
        yield measured.slots[node.slot]


def callers_of(measured: Measured, slot: MeasuredSlot) -> set[MeasuredSlot]:
    """The funcs that a slot lies under, at any depth."""
    nodes = (node for node in measured.tree if measured.slots[node.slot].key == slot.key)
    return {caller for node in nodes for caller in callers_above(measured, node)}
