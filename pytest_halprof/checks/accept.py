"""Folds a profile into a baseline, changing no more than it must."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar, cast

from msgspec.structs import replace

from pytest_halprof.checks.counting.buffers import with_layers_folded
from pytest_halprof.checks.counting.stored import accepted_figures, entry_fields
from pytest_halprof.checks.matching import entry_for, vanished_backends
from pytest_halprof.checks.timing.slot_rounds import STORED_ROUNDS, SlotRounds, is_worth_storing
from pytest_halprof.model.baseline import (
    Edit,
    Entry,
    MachineTimes,
    StoredBuffer,
    StoredCopy,
)
from pytest_halprof.model.counts import OF_COPIES, SLOT_FIELDS
from pytest_halprof.model.figures import Figures, Varying, highest
from pytest_halprof.model.measured import has_uncounted_copies
from pytest_halprof.model.names import DIRECTIONS, TOTAL, Direction, split_test_id
from pytest_halprof.model.results import Profile, Slot, is_gone
from pytest_halprof.storage.store import Store

_ROUNDS_IN_MEMORY = 400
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

    return store.edit(list(by_module), editor, migrates=True)


def as_baseline(profile: Profile) -> Entry:
    """A baseline that is never written, and so can keep many more rounds."""
    return accept(profile, (), most_rounds=_ROUNDS_IN_MEMORY)


def has_judged_times(profile: Profile) -> bool:
    """False for a single call, and for a run for counts only, which has no calibration."""
    return any(slot.time_verdict for slot in (*profile.slots, *profile.totals))


def is_recorded_afresh(profile: Profile, slot: Slot) -> bool:
    """Whether an update stores this time. An unchanged one stays, so small slowdowns add up."""
    if not slot.samples_s or slot.time_verdict is None or profile.is_throttled:
        return False
    if profile.baseline_differs_in:
        return True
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
    most_rounds: int = STORED_ROUNDS,
) -> Entry:
    """The entry that this profile should have. It equals the old one if nothing changed."""
    old = entry_for(profile, entries)
    machines = {times.machine: times for times in old.machines} if old else {}
    if with_times and has_judged_times(profile) and not profile.is_throttled:
        machines[profile.machine] = _times(profile, machines.get(profile.machine), most_rounds)
    without = {*vanished_backends(profile, entries), *(old.accepted_without if old else ())}
    figures = accepted_figures(profile, old)
    # Machines that can count and those that cannot each leave the others' record alone.
    copies, uncounted = (old.copies, old.uncounted) if old else ((), None)
    if has_uncounted_copies(profile):
        uncounted = _sorted(_buffers(profile))
    else:
        copies = _sorted(_copies(profile, figures, copies))
    return Entry(
        test=split_test_id(profile.id)[1],
        label=profile.label,
        backends=profile.backends,
        accepted_without=tuple(sorted(without)),
        copies=copies,
        uncounted=uncounted,
        **entry_fields(profile, old, figures),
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


def _sorted(new: Iterable[_Buffer]) -> tuple[_Buffer, ...]:
    return tuple(sorted(new, key=lambda buffer: (buffer.kind, buffer.name == TOTAL, buffer.key)))


def _buffers(profile: Profile) -> Iterator[StoredBuffer]:
    for direction in DIRECTIONS:
        for slot in profile.slots:
            if slot.kind == direction and not is_gone(slot):
                yield StoredBuffer(kind=direction, name=slot.name, func_id=slot.func_id)


def _copies(
    profile: Profile, figures: Figures, old: tuple[StoredCopy, ...]
) -> Iterator[StoredCopy]:
    for total in profile.totals[:-1]:
        direction, fields = cast(Direction, total.kind), {}
        for name, count in OF_COPIES.items():
            if count.storage == direction:
                field = SLOT_FIELDS[count.unit]
                figure = figures.counts.get(name, getattr(total, field) or 0)
                fields[field] = highest(figure)
                fields |= {f"{field}_sum": figure.sum} if isinstance(figure, Varying) else {}
        if (fields["count"], fields["bytes"]) != (total.count, total.bytes):  # A rise was excused.
            yield from (copy for copy in old if copy.kind == direction and copy.name != TOTAL)
        else:
            yield from with_layers_folded(
                StoredCopy(
                    kind=direction,
                    name=s.name,
                    func_id=s.func_id,
                    count=s.count,
                    bytes=s.bytes or 0,
                )
                for s in profile.slots
                if s.kind == direction and s.count
            )
        yield StoredCopy(kind=direction, name=TOTAL, func_id=None, **fields)


def _times(profile: Profile, old: MachineTimes | None, most_rounds: int) -> MachineTimes:
    old = None if profile.baseline_differs_in else old
    stored = {time.key: time for time in old.times} if old else {}
    rounds, times = SlotRounds(profile), []
    for slot in sorted(_measured(profile), key=lambda slot: slot.key):
        if slot.key in stored and not is_recorded_afresh(profile, slot):
            times.append(stored[slot.key])
        elif slot.samples_s and (most_rounds == _ROUNDS_IN_MEMORY or is_worth_storing(slot)):
            times.append(rounds.to_store(slot, most_rounds))
    first_call_ns = old.first_call_ns if old else None
    is_changed = profile.first_call_verdict in ("regressed", "improved")
    if profile.first_call_s is not None and (first_call_ns is None or is_changed):
        first_call_ns = round(profile.first_call_s * 1e9)
    if old and set(old.times) == set(times):
        return replace(old, first_call_ns=first_call_ns)
    return MachineTimes(
        machine=profile.machine,
        versions=profile.versions,
        clock=profile.clock,
        cold_cache=profile.cold_cache,
        first_call_ns=first_call_ns,
        times=tuple(times),
    )
