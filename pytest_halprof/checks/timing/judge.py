"""Gives each slot its time verdict, allowing for refactoring and for the machine's speed."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace as changed
from functools import cached_property
from math import exp
from statistics import median

from msgspec.structs import replace

from pytest_halprof.checks.timing.rounds import Rounds, known_shares
from pytest_halprof.checks.timing.slot_rounds import (
    STORED_ROUNDS,
    SlotRounds,
    is_surely_stored,
    stored_rounds,
)
from pytest_halprof.checks.timing.statistics import Judgement, Rule, judge_times
from pytest_halprof.model.baseline import MachineTimes, StoredTime
from pytest_halprof.model.measured import (
    Measured,
    MeasuredSlot,
    SlotKey,
    callers_above,
    callers_of,
    outermost,
)
from pytest_halprof.model.names import DIRECTIONS, TOTAL
from pytest_halprof.model.results import Slot

# What a slot must cost the whole test to fail it, as a part of the tolerance.
# A copy is a small part of most calls, and the calibration follows it closely.
_MATERIAL, _MATERIAL_COPY = 1 / 10, 1 / 40
_NEGLIGIBLE = 0.05
BUSY_LOAD = 0.3
"""The share of the processors, in use by other processes, from which a machine is busy."""


class TimeJudge:
    def __init__(
        self,
        measured: Measured,
        machine: MachineTimes | None,
        tolerance: float,
        budgeted: Collection[SlotKey] = (),
    ) -> None:
        """A slot that is `budgeted` matters, however small it is."""
        self.stored = {time.key: time for time in machine.times} if machine else {}
        self._measured, self._tolerance, self._budgeted = measured, tolerance, budgeted
        self._has_other_clock = bool(machine and machine.clock != measured.clock)
        self._extra_launches = _launches(measured.slots)
        self._extra_launches.subtract(_launches(self.stored.values()))
        self._rounds = SlotRounds(measured)
        wall = measured.totals[-1]
        whole = median(self.stored[wall.key].samples_s) if wall.key in self.stored else wall.time_s
        self._tolerated_s = tolerance * (whole or 0)

    def judge(self, slot: Slot) -> Slot:
        stored = self.stored.get(slot.key)
        if stored is None or not self._is_comparable(slot, stored):
            is_new = slot.samples_s and (stored or not self.stored or is_surely_stored(slot))
            return replace(slot, time_verdict="new" if is_new else None)
        verdict, doubt, ratio, reference_ratio, would_catch = self._judgement(slot, stored)
        if verdict == "regressed" and self._has_taken_over_work(slot, stored):
            return replace(slot, time_verdict="new")
        if verdict == "regressed" and slot.kind == "wall" and self._may_have_lost_cores(slot):
            verdict, doubt = "inconclusive", "busy_machine"
        if slot.kind not in DIRECTIONS:
            slot = replace(slot, baseline_count=stored.count)
        is_split = slot.kind == "func" and self._measured.clock == "device"
        return replace(
            slot,
            time_verdict=verdict,
            time_ratio=ratio,
            reference_ratio=reference_ratio,
            doubt=doubt,
            would_catch=would_catch,
            baseline_time_s=median(stored.samples_s),
            baseline_device_s=stored.device_ns / 1e9 if is_split else None,
            baseline_samples_s=tuple(stored.samples_s),
        )

    def as_if_stored(self, slot: Slot) -> Slot:
        """With what a baseline of these rounds would catch, if it is a large part of the time."""
        if not slot.time_s or slot.time_s < _NEGLIGIBLE * (self._measured.wall_s or 0):
            return replace(slot, would_catch=None)
        stored = self._rounds.to_store(slot, STORED_ROUNDS)
        return replace(slot, would_catch=self._judgement(slot, stored).would_catch)

    def is_too_noisy(self, slot: Slot) -> bool:
        """Whether noise more than doubles the slowdown that it takes to fail."""
        if not (slot.would_catch and slot.time_s):
            return False
        floor = self._floor(slot, self._rounds.of(slot))
        return slot.would_catch > 2 * max(self._tolerance, floor / slot.time_s, _NEGLIGIBLE)

    def machine_ratio(self) -> float | None:
        """How long the calibration took, against the baseline's, for the call's mix of work."""
        wall = self._measured.totals[-1]
        if wall.key not in self.stored or not wall.samples_s:
            return None
        before, now = stored_rounds(self.stored[wall.key]), self._rounds.of(wall)
        shares = known_shares(self._rounds.shares(wall), before, now)
        return exp(median(now.levels(shares)) - median(before.levels(shares))) if shares else None

    def _judgement(self, slot: MeasuredSlot, stored: StoredTime, scale: float = 1) -> Judgement:
        if not slot.samples_s:
            return Judgement("inconclusive", "untimed")
        if self._measured.is_throttled:
            return Judgement("inconclusive", "throttled")
        before, now = stored_rounds(stored), self._rounds.of(slot)
        before = changed(before, times=[seconds * scale for seconds in before.times])
        if stored.page_faults and now.faults:
            before = self._with_guessed_faults(before, now, stored.page_faults)
        floor, slots = self._floor(slot, before), len(self.stored) or len(self._measured.slots) + 1
        shares, is_wall = self._rounds.shares(slot), slot.kind == "wall"
        of_clock = self._rounds.launch_change_s(slot, stored), self._measured.clock == "device"
        rule = Rule(self._tolerance, floor, shares, slots, is_wall, *of_clock)
        return judge_times(before, now, self._measured.passes, rule)

    def _floor(self, slot: MeasuredSlot, before: Rounds) -> float:
        floor = self._rounds.floor(slot, before)
        material = (_MATERIAL_COPY if slot.kind in DIRECTIONS else _MATERIAL) * self._tolerated_s
        return floor if slot.key in self._budgeted else max(floor, material)

    def _with_guessed_faults(self, before: Rounds, now: Rounds, whole_call: int) -> Rounds:
        """Format 1 has only the whole call's faults. A slot cannot have gained more than that."""
        gained = max((self._measured.page_faults or 0) - whole_call, 0)
        return changed(before, faults=[max(round(median(now.faults)) - gained, 0)] * len(before))

    def _may_have_lost_cores(self, wall: Slot) -> bool:
        """Overlap needs a processor for each thread, and the calibration has only one at a time."""
        measured = self._measured
        if (measured.other_load or 0) < BUSY_LOAD or not measured.backends:
            return False
        parts = (*(measured.slots[index] for index in outermost(measured)), *measured.totals[:-1])
        in_turn = sum(median(self.stored[s.key].samples_s) for s in parts if s.key in self.stored)
        return (wall.time_s or 0) <= in_turn * (1 + self._tolerance)

    def _has_taken_over_work(self, slot: Slot, stored: StoredTime) -> bool:
        """Whether a func is only called more often, by callers that are no slower for it."""
        if slot.kind != "func" or not stored.count or (slot.count or 0) <= stored.count:
            return False
        if self._judgement(slot, stored, (slot.count or 0) / stored.count).verdict == "regressed":
            return False
        callers = [c for c in callers_of(self._measured, slot) if c.key in self.stored]
        verdicts = [self._judgement(caller, self.stored[caller.key]).verdict for caller in callers]
        return bool(verdicts) and "regressed" not in verdicts

    def _is_comparable(self, slot: Slot, stored: StoredTime) -> bool:
        """False if a refactoring, or a change accepted elsewhere, gave the slot other work."""
        if slot.samples_s and (slot.clock != stored.clock or self._depends_on_clock(slot)):
            return False
        if slot.kind == "kernel":
            return slot.count == stored.count or self._extra_launches[slot.name] != 0
        if slot.kind not in DIRECTIONS:
            return True
        if slot.name == TOTAL:
            counts = (slot.count, stored.count), (slot.bytes, stored.bytes)
            return all((now or 0) <= (before or 0) for now, before in counts)
        return (slot.count, slot.bytes) == (stored.count, stored.bytes)

    def _depends_on_clock(self, slot: Slot) -> bool:
        """A func that uses the device holds the time of its kernels."""
        is_on_device = (slot.device_s or 0) > _NEGLIGIBLE * (slot.time_s or 0)
        return slot.key in self._above_other_clock or (
            self._has_other_clock and slot.kind == "func" and is_on_device
        )

    @cached_property
    def _above_other_clock(self) -> set[SlotKey]:
        def has_other_clock(slot: MeasuredSlot) -> bool:
            stored = self.stored.get(slot.key, slot)
            return slot.kind == "kernel" and (self._has_other_clock or slot.clock != stored.clock)

        measured = self._measured
        kernels = (node for node in measured.tree if has_other_clock(measured.slots[node.slot]))
        return {caller.key for node in kernels for caller in callers_above(measured, node)}


def _launches(slots: Iterable[MeasuredSlot | StoredTime]) -> Counter[str]:
    launches: Counter[str] = Counter()
    for slot in slots:
        if slot.kind == "kernel":
            launches[slot.name] += slot.count or 0
    return launches
