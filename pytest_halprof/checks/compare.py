"""Compares a measurement with its baseline and gives each slot its verdicts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import Any, get_args

from msgspec.structs import asdict, replace

from pytest_halprof.checks.matching import entry_for, entry_with_fewer_backends, vanished_backends
from pytest_halprof.checks.timing.blame import with_blame
from pytest_halprof.checks.timing.judge import TimeJudge
from pytest_halprof.model.baseline import Entry, StoredBuffer, StoredTime
from pytest_halprof.model.counts import COUNTS, SLOT_FIELDS, Count
from pytest_halprof.model.measured import (
    Measured,
    MeasuredSlot,
    SlotKey,
    has_uncounted_copies,
    is_single_call,
)
from pytest_halprof.model.names import DIRECTIONS, TOTAL, func_spellings
from pytest_halprof.model.results import Slot, Verdict


def compare(
    measured: Measured, entries: Sequence[Entry], tolerance: float, with_times: bool
) -> dict[str, Any]:
    """Returns the fields of a `Profile` that depend on the baseline."""
    entry = entry_for(measured, entries)
    with_times = with_times and not is_single_call(measured)
    machine = entry.times_on(measured.machine) if entry and with_times else None
    entry = entry or entry_with_fewer_backends(measured, entries)
    is_counted = not has_uncounted_copies(measured)
    if entry and entry.backends and (not entry.copies if is_counted else entry.uncounted is None):
        entry = machine = None  # Only one of the two runs could count copies.
    copies = (_CopyJudge if is_counted else _BufferJudge)(measured, entry)
    times = TimeJudge(measured, machine, tolerance)

    def judged(figures: MeasuredSlot) -> Slot:
        slot = Slot(**asdict(figures))
        slot = copies.judge(slot) if slot.kind in DIRECTIONS else slot
        return times.judge(slot) if with_times else slot

    slots = (*map(judged, measured.slots), *_gone(measured, copies.stored, times.stored))
    now, stored = measured.counts, dict(_stored_counts(entry))
    known = (c for c in COUNTS if c.name in now and (now[c.name] is not None or c.name in stored))
    return {
        "baseline_counts": stored,
        "count_verdicts": {c.name: _verdict(c, now[c.name], stored.get(c.name)) for c in known},
        "slots": with_blame(slots, measured.tree, tolerance),
        "totals": tuple(map(judged, measured.totals)),
        "baseline": "times" if machine else "copies" if entry else "none",
        "baseline_versions": machine.versions if machine else (),
        "machine_ratio": times.machine_ratio(),
        "vanished": vanished_backends(measured, entries),
    }


def _stored_counts(entry: Entry | None) -> Iterable[tuple[str, int]]:
    for copy in entry.copies if entry else ():
        rows = (count for count in COUNTS if copy.key == (count.storage, TOTAL, ""))
        yield from ((count.name, getattr(copy, SLOT_FIELDS[count.unit])) for count in rows)
    yield from ((count.name, count.value) for count in (entry.counts if entry else ()))


def _verdict(count: Count, now: int | None, stored: int | None) -> Verdict:
    if stored is None or now is None:
        return "new" if stored is None else "inconclusive"
    if now - stored > stored * count.threshold:
        return "regressed"
    return "improved" if stored - now > now * count.threshold else "unchanged"


class _CopyJudge:
    """Judges each direction's total. A buffer gets a verdict only if it changed the same way."""

    def __init__(self, measured: Measured, entry: Entry | None) -> None:
        self.stored = {copy.key: copy for copy in entry.copies} if entry else {}
        self._totals = {slot.kind: self._change(slot) for slot in measured.totals}

    def judge(self, slot: Slot) -> Slot:
        stored = self.stored.get(slot.key)
        if stored is None:
            return replace(slot, copies_verdict="new")
        change = self._change(slot)
        return replace(
            slot,
            copies_verdict=change if change == self._totals.get(slot.kind) else "unchanged",
            baseline_count=stored.count,
            baseline_bytes=stored.bytes,
        )

    def _change(self, slot: MeasuredSlot) -> Verdict:
        stored, verdicts = self.stored.get(slot.key), []
        for count in (count for count in COUNTS if count.storage == slot.kind):
            field = SLOT_FIELDS[count.unit]
            now, before = getattr(slot, field) or 0, getattr(stored, field, None)
            verdicts.append(_verdict(count, now, before))
        return min(verdicts, key=get_args(Verdict).index, default="new")


class _BufferJudge:
    """Where copies cannot be counted, the buffers that are copied still can."""

    def __init__(self, measured: Measured, entry: Entry | None) -> None:
        self.stored = {buffer.key: buffer for buffer in entry.uncounted or ()} if entry else {}
        self._has_baseline = entry is not None
        self._growth = Counter(slot.kind for slot in measured.slots)
        self._growth.subtract(buffer.kind for buffer in self.stored.values())

    def judge(self, slot: Slot) -> Slot:
        verdict: Verdict = "unchanged" if slot.key in self.stored else "new"
        if slot.key == (slot.kind, TOTAL, "") and self._has_baseline:
            growth = self._growth[slot.kind]
            verdict = "regressed" if growth > 0 else "improved" if growth < 0 else "unchanged"
        return replace(slot, copies_verdict=verdict)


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
