"""Compares a profile with its baseline and gives each slot its verdicts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from msgspec.structs import replace

from pytest_halprof.checks.matching import entry_for, entry_with_fewer_backends, vanished_backends
from pytest_halprof.checks.timing.blame import with_blame
from pytest_halprof.checks.timing.judge import TimeJudge
from pytest_halprof.checks.warnings import without_cautions
from pytest_halprof.model.baseline import Entry, StoredBuffer, StoredTime
from pytest_halprof.model.checks import DEFAULT_TOLERANCE, NO_DEVICE
from pytest_halprof.model.names import DIRECTIONS, TOTAL, func_spellings
from pytest_halprof.model.results import (
    Profile,
    Slot,
    SlotKey,
    Verdict,
    has_uncounted_copies,
    is_gone,
    is_single_call,
)


def compare(
    profile: Profile, entries: Sequence[Entry], tolerance: float, with_times: bool = True
) -> Profile:
    entry = entry_for(profile, entries)
    with_times = with_times and not is_single_call(profile)
    machine = entry.times_on(profile.machine) if entry and with_times else None
    without = entry.accepted_without if entry else ()
    entry = entry or entry_with_fewer_backends(profile, entries)
    is_counted = not has_uncounted_copies(profile)
    if entry and entry.backends and (not entry.copies if is_counted else entry.uncounted is None):
        entry = machine = None  # It was recorded the other way.
    copies = (_CopyJudge if is_counted else _BufferJudge)(profile, entry)
    times = TimeJudge(profile, machine, tolerance)

    def judged(slot: Slot) -> Slot:
        slot = copies.judge(slot) if slot.kind in DIRECTIONS else slot
        return times.judge(slot) if with_times else slot

    compared = replace(
        profile,
        slots=(*map(judged, profile.slots), *_gone(profile, copies.stored, times.stored)),
        totals=tuple(map(judged, profile.totals)),
        baseline="times" if machine else "copies" if entry else "none",
        baseline_versions=machine.versions if machine else (),
        tolerance=tolerance,
        machine_ratio=times.machine_ratio(),
        vanished=vanished_backends(profile, entries),
        warnings=(
            *profile.warnings,
            *(f"It runs without {name}, which an update has accepted." for name in without),
        ),
    )
    return with_blame(compared)


def tolerance_for(profile: Profile, given: float | None = None) -> float:
    """For a profile from a results file: its marker's, else the given one, else its run's."""
    if given is not None and not profile.tolerance_is_marked:
        return given
    return DEFAULT_TOLERANCE if profile.tolerance is None else profile.tolerance


def without_verdicts(profile: Profile) -> Profile:
    """A profile from a results file as it was measured, ready for another comparison."""
    verdicts = "time_verdict", "time_ratio", "reference_ratio", "doubt", "copies_verdict"
    figures = "baseline_time_s", "baseline_count", "baseline_bytes"
    blank = {**dict.fromkeys(verdicts + figures), "blamed": False, "baseline_samples_s": ()}
    profile = replace(profile, warnings=tuple(w for w in profile.warnings if w != NO_DEVICE))
    return replace(
        without_cautions(profile),
        accept_command=None,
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


class _BufferJudge:
    """Where copies cannot be counted, the buffers that are copied still can."""

    def __init__(self, profile: Profile, entry: Entry | None) -> None:
        self.stored = {buffer.key: buffer for buffer in entry.uncounted or ()} if entry else {}
        self._has_baseline = entry is not None
        self._growth = Counter(slot.kind for slot in profile.slots)
        self._growth.subtract(buffer.kind for buffer in self.stored.values())

    def judge(self, slot: Slot) -> Slot:
        verdict: Verdict = "unchanged" if slot.key in self.stored else "new"
        if slot.key == (slot.kind, TOTAL, "") and self._has_baseline:
            growth = self._growth[slot.kind]
            verdict = "regressed" if growth > 0 else "improved" if growth < 0 else "unchanged"
        return replace(slot, copies_verdict=verdict)


def _gone(
    profile: Profile, copies: Mapping[SlotKey, StoredBuffer], times: dict[SlotKey, StoredTime]
) -> Iterable[Slot]:
    present = {slot.key for slot in (*profile.slots, *profile.totals)}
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
