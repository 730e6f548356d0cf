"""Compares a measurement with its baseline and gives each slot its verdicts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import median
from typing import Any

from msgspec.structs import asdict

from pytest_halprof.checks.counting.buffers import BufferJudge, CopyJudge
from pytest_halprof.checks.counting.judge import CountJudge
from pytest_halprof.checks.counting.stored import stored_versions
from pytest_halprof.checks.matching import entry_for, entry_with_fewer_backends, vanished_backends
from pytest_halprof.checks.policy import Policy
from pytest_halprof.checks.timing.blame import with_blame
from pytest_halprof.checks.timing.first_call import first_call_verdict
from pytest_halprof.checks.timing.judge import TimeJudge
from pytest_halprof.model.baseline import Entry, MachineTimes, StoredBuffer, StoredTime
from pytest_halprof.model.measured import (
    Measured,
    MeasuredSlot,
    SlotKey,
    Warnings,
    has_no_wall_time,
    has_uncounted_copies,
)
from pytest_halprof.model.names import DIRECTIONS, func_spellings
from pytest_halprof.model.results import Slot


def compare(
    measured: Measured,
    entries: Sequence[Entry],
    tolerance: float,
    policy: Policy,
    budgeted: Collection[SlotKey],
) -> tuple[dict[str, Any], Warnings]:
    """Returns the fields of a `Profile` that depend on the baseline, and what to warn of."""
    entry = entry_for(measured, entries)
    with_times = not (policy.counts_only or has_no_wall_time(measured))
    machine = entry.times_on(measured.machine) if entry and with_times else None
    entry = entry or entry_with_fewer_backends(measured, entries)
    is_counted = not has_uncounted_copies(measured)
    if entry and entry.backends and (not entry.copies if is_counted else entry.uncounted is None):
        entry = machine = None  # Only one of the two runs could count copies.
    difference = machine and _difference(measured, machine)
    machine = None if difference == "cold_cache" else machine
    counts = CountJudge(measured, entry)
    copies = (
        CopyJudge(measured, entry, counts.verdicts) if is_counted else BufferJudge(measured, entry)
    )
    times = TimeJudge(measured, machine, tolerance, budgeted)

    def judged(figures: MeasuredSlot) -> Slot:
        slot = Slot(**asdict(figures))
        slot = copies.judge(slot) if slot.kind in DIRECTIONS else slot
        slot = times.judge(slot) if with_times else slot
        is_recorded = policy.updating and slot.time_verdict in ("new", "regressed", "improved")
        return times.as_if_stored(slot) if is_recorded else slot

    slots = (*map(judged, measured.slots), *_gone(measured, copies.stored, times.stored))
    totals = tuple(map(judged, measured.totals))
    recorded = (s for s in (*slots, *totals) if policy.updating and s.time_verdict != "unchanged")
    noisy = [s for s in recorded if s.doubt is None and times.is_too_noisy(s)]
    first_call_ns = machine.first_call_ns if machine else None
    first_call_s = None if first_call_ns is None else first_call_ns / 1e9
    judges_first_call = with_times and ("first-call" in policy.fail_on or first_call_s is None)
    fields = {
        "baseline_differs_in": difference,
        "baseline_first_call_s": first_call_s,
        "first_call_verdict": (
            first_call_verdict(measured.first_call_s, first_call_s, tolerance)
            if judges_first_call
            else None
        ),
        "is_too_noisy": bool(noisy),
        "baseline_counts": counts.baseline,
        "count_verdicts": counts.verdicts,
        "count_changes": counts.changes,
        "baseline_paths": counts.baseline_paths(),
        "moves": tuple(counts.moves()),
        "counted_with": stored_versions(entry, measured.device_kind),
        "slots": with_blame(slots, measured.tree, tolerance),
        "totals": totals,
        "baseline": "times" if machine else "copies" if entry else "none",
        "baseline_versions": machine.versions if machine else (),
        "machine_ratio": times.machine_ratio(),
        "vanished": vanished_backends(measured, entries),
    }
    return fields, dict(counts.warnings())


def _difference(measured: Measured, machine: MachineTimes) -> str | None:
    """In how they were timed."""
    names = ("cold_cache", "clock")
    return next((n for n in names if getattr(measured, n) != getattr(machine, n)), None)


def _gone(
    measured: Measured, copies: Mapping[SlotKey, StoredBuffer], times: dict[SlotKey, StoredTime]
) -> Iterable[Slot]:
    present = {slot.key for slot in (*measured.slots, *measured.totals)}
    stored: dict[SlotKey, StoredBuffer | StoredTime] = {**times, **copies}
    for key, record in stored.items():
        # A copy that another machine's update removed lingers among this machine's times.
        if key in present or (record.kind in DIRECTIONS and key not in copies):
            continue
        yield Slot(
            kind=record.kind,
            name=record.name,
            func=func_spellings(record.func_id)[0] if record.func_id else None,
            func_id=record.func_id,
            time_s=None,
            count=0,
            bytes=0 if key in copies else None,
            time_verdict="gone" if key in times else None,
            copies_verdict="gone" if key in copies else None,
            baseline_time_s=median(times[key].samples_s) if key in times else None,
            baseline_count=getattr(record, "count", None),
            baseline_bytes=getattr(record, "bytes", None),
        )
