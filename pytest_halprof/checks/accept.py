"""Folds a profile into a baseline, changing no more than it must."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from pytest_halprof.checks.matching import entry_for, vanished_backends
from pytest_halprof.checks.timing.slot_rounds import SlotRounds
from pytest_halprof.model.baseline import (
    Edit,
    Entry,
    MachineTimes,
    StoredBuffer,
    StoredCopy,
    StoredCount,
)
from pytest_halprof.model.counts import TALLIED
from pytest_halprof.model.measured import has_uncounted_copies
from pytest_halprof.model.names import DIRECTIONS, split_test_id
from pytest_halprof.model.results import Profile, Slot, is_gone
from pytest_halprof.storage.store import Store

_STORED_ROUNDS, _ROUNDS_IN_MEMORY = 31, 400
_Buffer = TypeVar("_Buffer", bound=StoredBuffer)


def accept_all(store: Store, profiles: Iterable[Profile], with_times: bool) -> list[Edit]:
    """Record the profiles of the tests that passed."""
    by_module: dict[str, list[Profile]] = {}
    for profile in profiles:
        if profile.test_passed:
            by_module.setdefault(split_test_id(profile.id)[0], []).append(profile)

    def editor(module: str, entries: Sequence[Entry]) -> Iterable[Entry]:
        by_test: dict[str, dict[object, Entry]] = {}
        for entry in entries:
            by_test.setdefault(entry.test, {})[entry.key] = entry
        for profile in by_module[module]:
            siblings = by_test.setdefault(split_test_id(profile.id)[1], {})
            own = [entry for entry in siblings.values() if entry.label == profile.label]
            accepted = accept(profile, own, with_times)
            siblings.update(
                {key: _without_old_fallback(entry, profile) for key, entry in siblings.items()}
            )
            siblings[accepted.key] = accepted
        return [entry for siblings in by_test.values() for entry in siblings.values()]

    return store.edit(list(by_module), editor)


def as_baseline(profile: Profile) -> Entry:
    """A baseline that is never written, and so can keep many more rounds."""
    return accept(profile, (), most_rounds=_ROUNDS_IN_MEMORY)


def has_judged_times(profile: Profile) -> bool:
    """False for a single call, and for a run for copies only, which has no calibration."""
    return any(slot.time_verdict for slot in (*profile.slots, *profile.totals))


def is_recorded_afresh(profile: Profile, slot: Slot) -> bool:
    """Whether an update stores this time. An unchanged one stays, so small slowdowns add up."""
    if not slot.samples_s or slot.time_verdict is None:
        return False
    if slot.time_verdict == "inconclusive":
        # These times are steady. It is the stored ones that are not, or are of other software.
        is_upgraded = profile.versions != profile.baseline_versions
        has_new_speed = slot.doubt in ("slower_machine", "faster_machine")
        return slot.doubt == "noisy_baseline" or (has_new_speed and is_upgraded)
    gains_calibration = (
        bool(profile.wall_reference and profile.wall_s) and not profile.machine_ratio
    )
    return slot.time_verdict != "unchanged" or gains_calibration


def accept(
    profile: Profile,
    entries: Sequence[Entry],
    with_times: bool = True,
    most_rounds: int = _STORED_ROUNDS,
) -> Entry:
    """The entry that this profile should have. It equals the old one if nothing changed."""
    old = entry_for(profile, entries)
    machines = {times.machine: times for times in old.machines} if old else {}
    if with_times and has_judged_times(profile):
        machines[profile.machine] = _times(profile, machines.get(profile.machine), most_rounds)
    without = {*vanished_backends(profile, entries), *(old.accepted_without if old else ())}
    # Machines that can count and those that cannot each leave the others' record alone.
    copies, uncounted = (old.copies, old.uncounted) if old else ((), None)
    if has_uncounted_copies(profile):
        uncounted = _sorted_unless_same(_buffers(profile), uncounted or ())
    else:
        copies = _sorted_unless_same(_copies(profile), copies)
    counts = {count.name: count.value for count in (old.counts if old else ())}
    for name in TALLIED:
        is_kept = name in counts and profile.count_verdicts.get(name) == "unchanged"
        if (value := profile.counts.get(name)) is not None and not is_kept:
            counts[name] = value
    return Entry(
        test=split_test_id(profile.id)[1],
        label=profile.label,
        backends=profile.backends,
        accepted_without=tuple(sorted(without)),
        copies=copies,
        uncounted=uncounted,
        counts=tuple(StoredCount(*pair) for pair in counts.items()),
        machines=tuple(machines[name] for name in sorted(machines)),
    )


def _without_old_fallback(entry: Entry, profile: Profile) -> Entry:
    """Withdraws the acceptance of a missing back end, if this machine now uses it again."""
    is_from_here = any(f" + {profile.machine}".endswith(f" + {m.machine}") for m in entry.machines)
    if entry.label != profile.label or (entry.machines and not is_from_here):
        return entry
    without = tuple(name for name in entry.accepted_without if name not in profile.backends)
    return replace(entry, accepted_without=without)


def _measured(profile: Profile) -> list[Slot]:
    return [slot for slot in (*profile.slots, *profile.totals) if not is_gone(slot)]


def _sorted_unless_same(new: Iterable[_Buffer], old: tuple[_Buffer, ...]) -> tuple[_Buffer, ...]:
    ordered = tuple(sorted(new, key=lambda buffer: buffer.key))
    return old if set(old) == set(ordered) else ordered


def _buffers(profile: Profile) -> Iterator[StoredBuffer]:
    for direction in DIRECTIONS:
        for slot in profile.slots:
            if slot.kind == direction and not is_gone(slot):
                yield StoredBuffer(kind=direction, name=slot.name, func_id=slot.func_id)


def _copies(profile: Profile) -> Iterator[StoredCopy]:
    for direction in DIRECTIONS:
        for slot in _measured(profile):
            if slot.kind == direction:
                yield StoredCopy(
                    kind=direction,
                    name=slot.name,
                    func_id=slot.func_id,
                    count=slot.count or 0,
                    bytes=slot.bytes or 0,
                )


def _times(profile: Profile, old: MachineTimes | None, most_rounds: int) -> MachineTimes:
    stored = {time.key: time for time in old.times} if old else {}
    rounds, times = SlotRounds(profile), []
    for slot in sorted(_measured(profile), key=lambda slot: slot.key):
        if slot.key in stored and not is_recorded_afresh(profile, slot):
            times.append(stored[slot.key])
        elif slot.samples_s:
            times.append(rounds.to_store(slot, most_rounds))
    if old and set(old.times) == set(times):
        return old
    return MachineTimes(machine=profile.machine, versions=profile.versions, times=tuple(times))
