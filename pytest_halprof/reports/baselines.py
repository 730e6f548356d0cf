"""What a baseline holds, and what an update changed in it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median

from pytest_halprof.model.baseline import (
    Edit,
    Entry,
    MachineTimes,
    StoredBuffer,
    StoredCopy,
    StoredTime,
)
from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.names import TOTAL
from pytest_halprof.model.results import Profile
from pytest_halprof.reports.counts import figure_text
from pytest_halprof.reports.lines import Line, slot_words, title
from pytest_halprof.text import counted
from pytest_halprof.units import format_size, format_sizes, format_time

_Record = StoredBuffer | StoredTime


def render_entries(module: str, entries: Iterable[Entry]) -> Iterator[Line]:
    for entry in entries:
        yield Line(
            f"{_title(module, entry)}   {', '.join(entry.backends) or 'host only'}", "heading"
        )
        copies: tuple[_Record, ...] = (*entry.copies, *(entry.uncounted or ()))
        yield from (Line(f"  {_name(copy)}: {_figure(copy)}") for copy in copies)
        yield from (Line(f"  {name}: {figure}") for name, figure in _counts(entry).items())
        for machine in entry.machines:
            yield Line(f"  times on {machine.machine} ({', '.join(machine.versions)})")
            if machine.first_call_ns is not None:
                yield Line(f"    first call: {_first_call(machine)}")
            yield from (Line(f"    {_name(time)}: {_figure(time)}") for time in machine.times)
        if not entry.machines:
            yield Line("  no times")


def render_update(
    profiles: Sequence[Profile], edits: Sequence[Edit], folder: Path
) -> Iterator[Line]:
    for test_id in dict.fromkeys(profile.id for profile in profiles if not profile.test_passed):
        yield Line(f"not recorded, because the test did not pass: {test_id}", "doubtful")
    yield from render_edits(edits)
    if edits:
        yield Line(f"Wrote {counted(len(edits), 'file')} in {folder}")
    else:
        yield Line(f"No baseline was changed{'' if profiles else ': nothing was measured'}.")


def render_edits(edits: Iterable[Edit], removed: str = "removed") -> Iterator[Line]:
    for module, before, after in edits:
        old = {entry.key: entry for entry in before}
        for entry in after:
            previous = old.pop(entry.key, None)
            if entry != previous:
                verb = "updated" if previous else "recorded"
                yield Line(f"{verb} {_title(module, entry)}", "good")
                yield from (Line(f"  {change}") for change in _changes(previous, entry))
        yield from (Line(f"{removed} {_title(module, entry)}") for entry in old.values())


def _changes(old: Entry | None, new: Entry) -> Iterator[str]:
    if new.accepted_without != (old.accepted_without if old else ()):
        without = ", ".join(new.accepted_without)
        yield f"accepted that it runs without {without}" if without else "a fall-back fails again"
    if old is None:
        yield from (f"{_name(c)}: {_figure(c)}" for c in new.copies if c.name == TOTAL)
    else:
        yield from _differences(old.copies, new.copies)
    yield from _differences((old.uncounted or ()) if old else (), new.uncounted or ())
    before, after = _counts(old) if old else {}, _counts(new)
    for name in before | after:
        if old is None and after[name] not in ("0", "0 B"):
            yield f"{name}: {after[name]}"
        elif old is not None and before.get(name) != after.get(name):
            yield f"{name}: {before.get(name, 'new')} -> {after.get(name, 'gone')}"
    for machine in new.machines:
        previous = old.times_on(machine.machine) if old else None
        if previous is None:
            yield f"times on {machine.machine}"
            continue
        if (previous.clock, previous.cold_cache) != (machine.clock, machine.cold_cache):
            cache = "cold" if machine.cold_cache else "warm"
            yield f"times on {machine.machine}, now by the {machine.clock}'s clock, {cache} cache"
            continue
        yield from _differences(previous.times, machine.times)
        if previous.first_call_ns != machine.first_call_ns:
            yield f"first call: {_first_call(previous)} -> {_first_call(machine)}"


def _first_call(times: MachineTimes) -> str:
    return "new" if times.first_call_ns is None else format_time(times.first_call_ns / 1e9)


def _differences(before: Sequence[_Record], after: Sequence[_Record]) -> Iterator[str]:
    old = {record.key: record for record in before}
    for record in after:
        previous = old.pop(record.key, None)
        if record == previous:
            continue
        if isinstance(record, StoredCopy) and isinstance(previous, StoredCopy):
            was, now = format_sizes(previous.bytes, record.bytes)
            yield f"{_name(record)}: {_copies(previous)}, {was} -> {_copies(record)}, {now}"
        else:
            was = _figure(previous) if previous else "new"
            yield f"{_name(record)}: {was} -> {_figure(record)}"
    yield from (f"{_name(record)}: {_figure(record)} -> gone" for record in old.values())


def _counts(entry: Entry) -> dict[str, str]:
    """Each figure in words, by what it is of."""
    parts = {"": entry.shared} | {f" on {kind}": part for kind, part in entry.devices.items()}
    return {
        f"{name}{f' in {region}' if region else ''}{place}": figure_text(COUNTS[name], figure)
        for place, part in parts.items()
        for region, counts in {"": part.counts, **part.regions}.items()
        for name, figure in counts.items()
    }


def _title(module: str, entry: Entry) -> str:
    return title(f"{module}::{entry.test}", entry.label)


def _name(record: _Record) -> str:
    return slot_words(record.kind, record.name, record.func_id)


def _figure(record: _Record) -> str:
    if isinstance(record, StoredCopy):
        return f"{_copies(record)}, {format_size(record.bytes)}"
    if isinstance(record, StoredBuffer):
        return "not counted"
    return format_time(median(record.samples_s))


def _copies(record: StoredCopy) -> str:
    whole = "" if record.count_sum is None else f" ({record.count_sum:,} in all calls)"
    return counted(record.count, "copy", "copies") + whole
