"""Compares a profile with its baseline and gives each slot its verdicts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import copysign
from statistics import median

from msgspec.structs import replace

from pytest_halprof.gate.statistics import time_verdict
from pytest_halprof.model.baseline import Entry, MachineTimes, StoredCopy, StoredTime
from pytest_halprof.model.names import DIRECTIONS, TOTAL, func_spellings, split_test_id
from pytest_halprof.model.results import (
    Profile,
    Slot,
    SlotKey,
    Verdict,
    callers_of,
    is_gone,
    is_single_call,
)

# Waking a sleeping thread takes about this long, and how long varies from process to process.
_FLOOR_S = 100e-6
_FLOOR_PER_SYNC_S = 25e-6
# Whether malloc gives a copy used or fresh pages can differ between two runs of the same code.
_PAGE_FAULT_S = 5e-6
_PAGE_BYTES = 4096
_PAGE_FAULTS = (
    "A copy's time is inconclusive because the call's page faults differ from the baseline's. "
    "Copying into buffers that are reused makes it steady."
)


def entry_for(profile: Profile, entries: Iterable[Entry]) -> Entry | None:
    backends = set(profile.backends)
    return next((e for e in _same_test(profile, entries) if set(e.backends) == backends), None)


def vanished_backends(profile: Profile, entries: Iterable[Entry]) -> tuple[str, ...]:
    """The back ends that this test has been recorded with, and now runs without."""
    siblings, now = _same_test(profile, entries), set(profile.backends)
    entry = entry_for(profile, siblings)
    if entry is not None:
        # Another set of back ends is an alternative; only a larger one shows a fall-back.
        siblings = [sibling for sibling in siblings if now < set(sibling.backends)]
        now.update(entry.accepted_without)
    return tuple(sorted({name for sibling in siblings for name in sibling.backends} - now))


def _entry_with_fewer_backends(profile: Profile, entries: Iterable[Entry]) -> Entry | None:
    """A back end that has joined since brings copies that nobody has accepted yet."""
    fewer = [e for e in _same_test(profile, entries) if set(e.backends) < set(profile.backends)]
    entry = max(fewer, key=lambda entry: len(entry.backends), default=None)
    if entry is None or entry.backends:
        return entry
    nothing = (StoredCopy(kind=kind, name=TOTAL, count=0, bytes=0) for kind in DIRECTIONS)
    return replace(entry, copies=tuple(nothing))


def _same_test(profile: Profile, entries: Iterable[Entry]) -> list[Entry]:
    name = split_test_id(profile.id)[1]
    return [entry for entry in entries if (entry.test, entry.label) == (name, profile.label)]


def compare(
    profile: Profile, entries: Sequence[Entry], tolerance: float, with_times: bool = True
) -> Profile:
    entry = entry_for(profile, entries)
    with_times = with_times and not is_single_call(profile)
    machine = entry.times_on(profile.machine) if entry and with_times else None
    without = entry.accepted_without if entry else ()
    entry = entry or _entry_with_fewer_backends(profile, entries)
    copies = _CopyJudge(profile, entry)
    times = _TimeJudge(profile, machine, tolerance)

    def judged(slot: Slot) -> Slot:
        slot = copies.judge(slot) if slot.kind in DIRECTIONS else slot
        return times.judge(slot) if with_times else slot

    return replace(
        profile,
        slots=(*map(judged, profile.slots), *_gone(profile, copies.stored, times.stored)),
        totals=tuple(map(judged, profile.totals)),
        baseline="times" if machine else "copies" if entry else "none",
        baseline_versions=machine.versions if machine else (),
        vanished=vanished_backends(profile, entries),
        warnings=(
            *profile.warnings,
            *[_PAGE_FAULTS] * times.blames_page_faults,
            *(f"It runs without {name}, which an update has accepted." for name in without),
        ),
    )


def without_verdicts(profile: Profile) -> Profile:
    """A profile from a results file as it was measured, ready for another comparison."""
    blank = dict.fromkeys(
        ("time_verdict", "copies_verdict", "baseline_time_s", "baseline_count", "baseline_bytes")
    )
    return replace(
        profile,
        slots=tuple(replace(slot, **blank) for slot in profile.slots if not is_gone(slot)),
        totals=tuple(replace(slot, **blank) for slot in profile.totals),
    )


class _CopyJudge:
    """The totals decide and the slots explain."""

    def __init__(self, profile: Profile, entry: Entry | None) -> None:
        self.stored = {copy.key: copy for copy in entry.copies} if entry else {}
        self._totals = {slot.kind: self._change(slot) for slot in profile.totals}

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

    def _change(self, slot: Slot) -> Verdict:
        stored = self.stored.get(slot.key)
        if stored is None:
            return "new"
        changes = (slot.count or 0) - stored.count, (slot.bytes or 0) - stored.bytes
        return "regressed" if max(changes) > 0 else "improved" if min(changes) < 0 else "unchanged"


class _TimeJudge:
    def __init__(self, profile: Profile, machine: MachineTimes | None, tolerance: float) -> None:
        self.stored = {time.key: time for time in machine.times} if machine else {}
        self._profile, self._tolerance = profile, tolerance
        self._extra_launches = _launches(profile.slots)
        self._extra_launches.subtract(_launches(self.stored.values()))
        self._syncs = _syncs_by_slot(profile)
        self.blames_page_faults = False

    def judge(self, slot: Slot) -> Slot:
        stored = self.stored.get(slot.key)
        if stored is None or not self._is_comparable(slot, stored):
            return replace(slot, time_verdict="new" if slot.samples_s else None)
        verdict = self._verdict(slot, stored)
        if verdict == "regressed" and self._has_taken_over_work(slot, stored):
            return replace(slot, time_verdict="new")
        if slot.kind not in DIRECTIONS:
            slot = replace(slot, baseline_count=stored.count)
        return replace(slot, time_verdict=verdict, baseline_time_s=median(stored.samples_s))

    def _verdict(self, slot: Slot, stored: StoredTime, scale: float = 1) -> Verdict:
        if not slot.samples_s:
            return "inconclusive"
        profile = self._profile
        before = [seconds * scale for seconds in stored.samples_s]
        floor = _FLOOR_S + _FLOOR_PER_SYNC_S * self._syncs[slot.key]
        copied = sum(
            copy.bytes or 0 for copy in (profile.totals if slot.kind == "wall" else [slot])
        )
        extra_faults = (profile.page_faults or 0) - (stored.page_faults or 0)
        doubt = copysign(min(abs(extra_faults), copied / _PAGE_BYTES) * _PAGE_FAULT_S, extra_faults)
        verdict = time_verdict(before, slot.samples_s, profile.passes, self._tolerance, floor)
        doubted = time_verdict(
            before, slot.samples_s, profile.passes, self._tolerance, floor, doubt
        )
        self.blames_page_faults |= verdict != doubted
        return doubted

    def _has_taken_over_work(self, slot: Slot, stored: StoredTime) -> bool:
        """Whether a func is only called more often, by callers that are no slower for it."""
        if slot.kind != "func" or not stored.count or (slot.count or 0) <= stored.count:
            return False
        if self._verdict(slot, stored, (slot.count or 0) / stored.count) == "regressed":
            return False
        callers = [c for c in callers_of(self._profile, [slot]) if c.key in self.stored]
        verdicts = [self._verdict(caller, self.stored[caller.key]) for caller in callers]
        return bool(verdicts) and "regressed" not in verdicts

    def _is_comparable(self, slot: Slot, stored: StoredTime) -> bool:
        """Not when a refactoring, or a change accepted elsewhere, gave the slot other work."""
        if slot.kind == "kernel":
            return slot.count == stored.count or self._extra_launches[slot.name] != 0
        if slot.kind not in DIRECTIONS:
            return True
        if slot.name == TOTAL:
            counts = (slot.count, stored.count), (slot.bytes, stored.bytes)
            return all((now or 0) <= (before or 0) for now, before in counts)
        return (slot.count, slot.bytes) == (stored.count, stored.bytes)


def _launches(slots: Iterable[Slot | StoredTime]) -> Counter[str]:
    launches: Counter[str] = Counter()
    for slot in slots:
        if slot.kind == "kernel":
            launches[slot.name] += slot.count or 0
    return launches


def _syncs_by_slot(profile: Profile) -> Counter[SlotKey]:
    """How many waits for the device each slot's time includes."""
    syncs: Counter[SlotKey] = Counter()
    for slot in (*profile.slots, *profile.totals):
        if slot.kind != "func":
            syncs[slot.key] = slot.count or 0
    for node in profile.tree:
        if profile.slots[node.slot].kind == "kernel":
            parent = node.parent
            while parent is not None:
                syncs[profile.slots[profile.tree[parent].slot].key] += max(node.counts or (0,))
                parent = profile.tree[parent].parent
    for slot in profile.totals:
        if slot.kind == "wall":
            syncs[slot.key] = sum(total.count or 0 for total in profile.totals)
    return syncs


def _gone(
    profile: Profile, copies: dict[SlotKey, StoredCopy], times: dict[SlotKey, StoredTime]
) -> Iterable[Slot]:
    present = {slot.key for slot in (*profile.slots, *profile.totals)}
    stored: dict[SlotKey, StoredCopy | StoredTime] = {**times, **copies}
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
            baseline_count=record.count,
            baseline_bytes=record.bytes,
        )
