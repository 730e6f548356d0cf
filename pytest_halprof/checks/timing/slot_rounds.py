"""Reads a slot's rounds from a measurement or a baseline, and says what its time is made of."""

from collections import Counter
from math import sqrt
from statistics import median

from msgspec.structs import replace

from pytest_halprof.checks.timing.rounds import PARTS, Part, Rounds, Shares, known_shares, thin
from pytest_halprof.checks.timing.speeds import is_partly_crowded
from pytest_halprof.model.baseline import StoredCalibration, StoredLevels, StoredTime
from pytest_halprof.model.measured import Measured, MeasuredSlot, SlotKey, callers_above, outermost
from pytest_halprof.model.names import DIRECTIONS, TOTAL

STORED_ROUNDS = 31
# What a few cold caches cost the host.
_LEAST_FLOOR_S = 20e-6
# With no calibration, or from samples: waking a thread on a shared machine varies about this much.
_FIXED_FLOOR_S, _FIXED_FLOOR_PER_SYNC_S = 100e-6, 25e-6
# For each launch or copy that the device's clock has timed. CUDA promises no finer events.
_DEVICE_FLOOR_S = 0.5e-6
_ROOM_IF_CROWDED = 3


def is_worth_storing(slot: MeasuredSlot) -> bool:
    """Not if it could triple and stay under the floor. Its caller's time still covers it."""
    floor = _DEVICE_FLOOR_S if slot.clock == "device" else _LEAST_FLOOR_S
    return slot.name == TOTAL or (slot.time_s or 0) >= floor / 2 or bool(slot.sampling_error_s)


def is_surely_stored(slot: MeasuredSlot) -> bool:
    """With a margin, so that a time near the limit does not come and go with each update."""
    return is_worth_storing(replace(slot, time_s=(slot.time_s or 0) / 2))


class SlotRounds:
    def __init__(self, measured: Measured) -> None:
        self._measured = measured
        self._syncs, self._events = (_commands_by_slot(measured, c) for c in ("host", "device"))
        syncs = measured.reference.sync_s if measured.reference else ()
        self._sync_s = median(syncs) if syncs else 0

    def of(self, slot: MeasuredSlot) -> Rounds:
        measured = self._measured
        calibration = measured.wall_reference if slot.kind == "wall" else measured.reference
        series = {part: getattr(calibration, f"{part}_s", ()) for part in PARTS}
        present = {part: values for part, values in series.items() if values}
        return Rounds(slot.samples_s, slot.page_faults, present, slot.sampling_error_s or 0)

    def floor(self, slot: MeasuredSlot, stored: Rounds) -> float:
        """A slowdown under this could be the jitter of the slot's syncs."""
        if slot.clock == "device":
            # A small copy takes twice as long from another core's cache, and has no calibration.
            is_small_copy = slot.kind in DIRECTIONS and "copy" not in stored.calibration
            return max(_DEVICE_FLOOR_S * (slot.count or 1), _LEAST_FLOOR_S * is_small_copy)
        syncs = self._syncs[slot.key]
        if not stored.calibration or self._measured.reference is None:
            return _FIXED_FLOOR_S + _FIXED_FLOOR_PER_SYNC_S * syncs
        jitter = self._measured.sync_jitter_s or 0
        is_sampled = slot.sampling_error_s or stored.sampling_error
        # By the host's clock, even a func that launches nothing may have waited for unseen work.
        syncs = max(syncs, self._measured.clock == "host" or slot.kind != "func")
        return (_FIXED_FLOOR_S if is_sampled else _LEAST_FLOOR_S) + jitter * sqrt(syncs)

    def launch_change_s(self, slot: MeasuredSlot, stored: StoredTime) -> float:
        """How much more than for the baseline the device's clock counts into its commands."""
        if not (self._measured.empty_kernel_s and stored.empty_kernel_ns):
            return 0
        return self._events[slot.key] * (
            self._measured.empty_kernel_s - stored.empty_kernel_ns / 1e9
        )

    def shares(self, slot: MeasuredSlot) -> Shares:
        """The parts of its time. They add up to 1, or to more in a wall time with overlap."""
        if not slot.time_s:
            return {}
        seconds = self._wall_parts() if slot.kind == "wall" else _parts(slot)
        on_device = seconds.get("kernel", 0) + seconds.get("copy", 0)
        syncing = min(self._syncs[slot.key] * self._sync_s, on_device)
        for part in ("kernel", "copy"):
            if seconds.get(part):
                seconds[part] *= 1 - syncing / on_device
        return {part: min(s / slot.time_s, 1) for part, s in {**seconds, "sync": syncing}.items()}

    def to_store(self, slot: MeasuredSlot, most: int) -> StoredTime:
        rounds = self.of(slot)
        shares = known_shares(self.shares(slot), rounds)
        most *= _ROOM_IF_CROWDED if is_partly_crowded(rounds, shares) else 1
        rounds = thin(rounds.while_steady(shares).with_fewest_faults(), shares, most)
        levels = {part: _stored_levels(rounds, part) for part in shares}
        empty_kernel_s = self._measured.empty_kernel_s if self._events[slot.key] else 0
        return StoredTime(
            kind=slot.kind,
            name=slot.name,
            func_id=slot.func_id,
            count=slot.count,
            bytes=slot.bytes,
            clock=slot.clock,
            device_ns=round((slot.device_s or 0) * 1e9) if self._measured.clock == "device" else 0,
            empty_kernel_ns=round((empty_kernel_s or 0) * 1e9),
            samples_ns=tuple(round(sample * 1e9) for sample in rounds.times),
            sampling_error_ns=round(rounds.sampling_error * 1e9),
            faults=tuple(rounds.faults) if any(rounds.faults) else (),
            reference=StoredCalibration(**levels) if levels else None,
        )

    def _wall_parts(self) -> dict[Part, float]:
        measured = self._measured
        kernel = sum(_parts(measured.slots[i]).get("kernel", 0) for i in outermost(measured))
        copy = sum(total.time_s or 0 for total in measured.totals if total.kind in DIRECTIONS)
        return {
            "host": max((measured.synced_s or 0) - kernel - copy, 0),
            "kernel": kernel,
            "copy": copy,
        }


def stored_rounds(stored: StoredTime) -> Rounds:
    levels = {part: getattr(stored.reference, part, None) for part in PARTS}
    calibration = {
        part: [level.ns * percent / 1e11 for percent in level.percent]
        for part, level in levels.items()
        if level is not None
    }
    return Rounds(stored.samples_s, stored.faults, calibration, stored.sampling_error_ns / 1e9)


def _stored_levels(rounds: Rounds, part: Part) -> StoredLevels:
    typical = median(rounds.calibration[part])
    percents = (max(round(100 * seconds / typical), 1) for seconds in rounds.calibration[part])
    return StoredLevels(max(round(typical * 1e9), 1), tuple(percents))


def _parts(slot: MeasuredSlot) -> dict[Part, float]:
    seconds = slot.time_s or 0
    if slot.kind != "func":
        return {"kernel" if slot.kind == "kernel" else "copy": seconds}
    on_device = min(slot.device_s or 0, seconds)
    return {"host": seconds - on_device, "kernel": on_device}


def _commands_by_slot(measured: Measured, clock: str) -> Counter[SlotKey]:
    """How many in each slot that clock has timed. By the host's, each includes a wait."""
    commands: Counter[SlotKey] = Counter()
    for slot in (*measured.slots, *measured.totals[:-1]):
        if slot.kind != "func" and slot.clock == clock:
            commands[slot.key] = slot.count or 0
    for node in measured.tree:
        if (slot := measured.slots[node.slot]).kind == "kernel" and slot.clock == clock:
            for caller in callers_above(measured, node):
                commands[caller.key] += max(node.counts or (0,))
    if clock == "host":
        commands[measured.totals[-1].key] = sum(total.count or 0 for total in measured.totals)
    return commands
