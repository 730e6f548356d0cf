"""The files of one module's baselines: its counts, and beside them each machine's times."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_halprof.errors import FileError
from pytest_halprof.model.baseline import (
    BASELINE_FORMAT,
    BaselineFile,
    Entry,
    MachineTimes,
    TimesEntry,
    TimesFile,
)
from pytest_halprof.storage.json_input import FileKind
from pytest_halprof.storage.json_output import to_json
from pytest_halprof.text import printable
from pytest_halprof.units import format_size

BASELINE = FileKind(
    noun="baseline",
    format=BASELINE_FORMAT,
    most_bytes=32 * 2**20,
    remedy="Restore it from version control, or delete it and run `halprof update`.",
)
TIMES_SUFFIX = ".times"
_FIRST_WITH_TIMES_APART = 4
# With a line for each key, even while empty, so that a new fact changes one line of the diff.
_TABLES = ("counts", "regions", "paths", "ops", "devices")


def times_path(path: Path, machine: str) -> Path:
    """The digest keeps apart names that differ only in case or punctuation."""
    words = "-".join(re.findall("[a-z0-9]+", machine.lower()))[:60]
    digest = hashlib.sha256(machine.encode()).hexdigest()[:8]
    return path.with_suffix(TIMES_SUFFIX) / f"{words}-{digest}.json".lstrip("-")


def read_baseline(path: Path) -> BaselineFile:
    """With its times, wherever its format keeps them. Those of an unknown test are left out."""
    stored = BASELINE.convert(BASELINE.read_json(path), BaselineFile, path)
    if stored.format < _FIRST_WITH_TIMES_APART:
        return stored
    machines = {e.key: {times.machine: times for times in e.machines} for e in stored.baselines}
    for file in _times_files(path):
        for entry in file.timings:
            times = MachineTimes(machine=file.machine, **_timing(entry))
            machines.get(entry.key, {})[file.machine] = times
    entries = (
        replace(entry, machines=tuple(times for _, times in sorted(machines[entry.key].items())))
        for entry in stored.baselines
    )
    return replace(stored, baselines=tuple(entries))


def _timing(record: MachineTimes | TimesEntry) -> dict[str, Any]:
    """The fields that the two have in common."""
    names = (name for name in MachineTimes.__struct_fields__ if name != "machine")
    return {name: getattr(record, name) for name in names}


def _times_files(path: Path) -> Iterator[TimesFile]:
    for file in sorted(path.with_suffix(TIMES_SUFFIX).glob("[!.]*.json")):
        times = BASELINE.convert(BASELINE.read_json(file), TimesFile, file)
        if file != (expected := times_path(path, times.machine)):
            remedy = f"Rename it to {expected.name}, or delete it if it is a copy."
            raise FileError(printable(f"{file} holds the times of {times.machine}. {remedy}"))
        yield times


def encode(path: Path, entries: Sequence[Entry]) -> dict[Path, bytes]:
    """The counts come last: until they are replaced, an older format still has its times."""
    timings: dict[str, list[TimesEntry]] = {}
    for entry in entries:
        test: dict[str, Any] = {key: getattr(entry, key) for key in ("test", "label", "backends")}
        for times in entry.machines:
            timing = TimesEntry(**test, **_timing(times))
            timings.setdefault(times.machine, []).append(timing)
    files = {
        times_path(path, machine): to_json(TimesFile(BASELINE_FORMAT, machine, tuple(of_machine)))
        for machine, of_machine in timings.items()
    }
    if entries:
        counts = {"format": BASELINE_FORMAT, "baselines": list(map(_counts, entries))}
        files[path] = to_json(counts, _TABLES)
    for file, data in files.items():
        _require_readable(file, data, BaselineFile if file == path else TimesFile)
    return files


def _counts(entry: Entry) -> dict[str, Any]:
    fields = msgspec.to_builtins(replace(entry, machines=()))
    if entry.counts:
        fields.setdefault("paths", {})
    return {name: fields[name] for name in Entry.__struct_fields__ if name in fields}


def _require_readable(path: Path, data: bytes, schema: type) -> None:
    if len(data) > BASELINE.most_bytes:
        raise FileError(
            f"{path} would exceed {format_size(BASELINE.most_bytes)}, so nothing was written. "
            "Split the test module, or use --halprof-counts-only."
        )
    try:
        msgspec.json.decode(data, type=schema)
    except msgspec.MsgspecError as error:
        raise FileError(
            f"{path} could not be read again ({error}), so nothing was written. Measure again, in "
            "place of accepting these figures."
        ) from None
