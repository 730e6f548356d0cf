"""Gives each slot its time verdict, allowing for refactoring and for the machine's speed."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace as changed
from math import exp
from statistics import median

from msgspec.structs import replace

from pytest_halprof.checks.timing.rounds import Rounds, known_shares
from pytest_halprof.checks.timing.slot_rounds import SlotRounds, is_surely_stored, stored_rounds
from pytest_halprof.checks.timing.statistics import Judgement, Rule, judge_times
from pytest_halprof.model.baseline import MachineTimes, StoredTime
from pytest_halprof.model.measured import Measured, MeasuredSlot, callers_of
from pytest_halprof.model.names import DIRECTIONS, TOTAL
from pytest_halprof.model.results import Slot


class TimeJudge:
    def __init__(self, measured: Measured, machine: MachineTimes | None, tolerance: float) -> None:
        self.stored = {time.key: time for time in machine.times} if machine else {}
        self._measured, self._tolerance = measured, tolerance
        self._extra_launches = _launches(measured.slots)
        self._extra_launches.subtract(_launches(self.stored.values()))
        self._rounds = SlotRounds(measured)

    def judge(self, slot: Slot) -> Slot:
        stored = self.stored.get(slot.key)
        if stored is None or not self._is_comparable(slot, stored):
            is_new = slot.samples_s and (stored or not self.stored or is_surely_stored(slot))
            return replace(slot, time_verdict="new" if is_new else None)
        verdict, doubt, ratio, reference_ratio = self._judgement(slot, stored)
        if verdict == "regressed" and self._has_taken_over_work(slot, stored):
            return replace(slot, time_verdict="new")
        if slot.kind not in DIRECTIONS:
            slot = replace(slot, baseline_count=stored.count)
        return replace(
            slot,
            time_verdict=verdict,
            time_ratio=ratio,
            reference_ratio=reference_ratio,
            doubt=doubt,
            baseline_time_s=median(stored.samples_s),
            baseline_samples_s=tuple(stored.samples_s),
        )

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
        before, now = stored_rounds(stored), self._rounds.of(slot)
        before = changed(before, times=[seconds * scale for seconds in before.times])
        if stored.page_faults and now.faults:
            before = self._with_guessed_faults(before, now, stored.page_faults)
        floor = self._rounds.floor(slot, before)
        shares, is_wall = self._rounds.shares(slot), slot.kind == "wall"
        rule = Rule(self._tolerance, floor, shares, len(self.stored), may_overlap=is_wall)
        return judge_times(before, now, self._measured.passes, rule)

    def _with_guessed_faults(self, before: Rounds, now: Rounds, whole_call: int) -> Rounds:
        """Format 1 has only the whole call's faults. A slot cannot have gained more than that."""
        gained = max((self._measured.page_faults or 0) - whole_call, 0)
        return changed(before, faults=[max(round(median(now.faults)) - gained, 0)] * len(before))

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
        if slot.kind == "kernel":
            return slot.count == stored.count or self._extra_launches[slot.name] != 0
        if slot.kind not in DIRECTIONS:
            return True
        if slot.name == TOTAL:
            counts = (slot.count, stored.count), (slot.bytes, stored.bytes)
            return all((now or 0) <= (before or 0) for now, before in counts)
        return (slot.count, slot.bytes) == (stored.count, stored.bytes)


def _launches(slots: Iterable[MeasuredSlot | StoredTime]) -> Counter[str]:
    launches: Counter[str] = Counter()
    for slot in slots:
        if slot.kind == "kernel":
            launches[slot.name] += slot.count or 0
    return launches
