"""Gives each slot its time verdict, allowing for refactoring and for known noise."""

from collections import Counter
from collections.abc import Iterable
from math import copysign
from statistics import median

from msgspec.structs import replace

from pytest_halprof.gate.statistics import time_verdict
from pytest_halprof.model.baseline import MachineTimes, StoredTime
from pytest_halprof.model.names import DIRECTIONS, TOTAL
from pytest_halprof.model.results import (
    Profile,
    Slot,
    SlotKey,
    Verdict,
    callers_above,
    callers_of,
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


class TimeJudge:
    def __init__(self, profile: Profile, machine: MachineTimes | None, tolerance: float) -> None:
        self.stored = {time.key: time for time in machine.times} if machine else {}
        self._profile, self._tolerance = profile, tolerance
        self._extra_launches = _launches(profile.slots)
        self._extra_launches.subtract(_launches(self.stored.values()))
        self._syncs = _syncs_by_slot(profile)
        self.warnings: set[str] = set()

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
        if not doubt:
            return verdict
        doubted = time_verdict(
            before, slot.samples_s, profile.passes, self._tolerance, floor, doubt
        )
        if verdict != doubted:
            self.warnings.add(_PAGE_FAULTS)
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
            for caller in callers_above(profile, node):
                syncs[caller.key] += max(node.counts or (0,))
    for slot in profile.totals:
        if slot.kind == "wall":
            syncs[slot.key] = sum(total.count or 0 for total in profile.totals)
    return syncs
