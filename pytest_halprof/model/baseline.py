"""What a baseline file holds."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import astuple

from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.measured import Natural, SlotKey, slot_key
from pytest_halprof.model.names import DIRECTIONS, TOTAL, Direction, Kind

BASELINE_FORMAT = max(3, *(count.format for count in COUNTS))

_Positive = Annotated[int, Meta(ge=1, le=2**63 - 1)]


# Unknown fields are refused, because an update would write the file back without them.
class _Record(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class StoredBuffer(_Record, frozen=True, kw_only=True):
    kind: Direction
    name: str
    func_id: str | None = None

    @property
    def key(self) -> SlotKey:
        return slot_key(self.kind, self.name, self.func_id)


class StoredCopy(StoredBuffer, frozen=True, kw_only=True):
    count: Natural
    bytes: Natural


class StoredCount(_Record, frozen=True):
    name: str
    value: Natural

    @property
    def key(self) -> str:
        return self.name


class StoredLevels(_Record, frozen=True):
    """One part of the calibration: its typical time, and its time around each sample."""

    ns: _Positive
    percent: tuple[_Positive, ...]


class StoredCalibration(_Record, frozen=True):
    host: StoredLevels | None = None
    kernel: StoredLevels | None = None
    copy: StoredLevels | None = None
    sync: StoredLevels | None = None


class StoredTime(_Record, frozen=True, kw_only=True):
    """A slot's times on one machine, with its work and the machine's state at the time."""

    kind: Kind
    name: str
    func_id: str | None = None
    count: Natural | None = None
    bytes: Natural | None = None
    page_faults: Natural | None = None
    """Those of the whole call, not of the slot. Only format 1 wrote them."""
    samples_ns: Annotated[tuple[Natural, ...], Meta(min_length=1)]
    sampling_error_ns: Natural = 0
    faults: tuple[Natural, ...] = ()
    reference: StoredCalibration | None = None

    def __post_init__(self) -> None:
        parts = filter(None, astuple(self.reference or StoredCalibration()))
        series = [self.faults or self.samples_ns, *(levels.percent for levels in parts)]
        if any(len(values) != len(self.samples_ns) for values in series):
            raise ValueError("faults and reference must have one value for each sample")

    @property
    def key(self) -> SlotKey:
        return slot_key(self.kind, self.name, self.func_id)

    @property
    def samples_s(self) -> list[float]:
        return [sample / 1e9 for sample in self.samples_ns]


class MachineTimes(_Record, frozen=True, kw_only=True):
    machine: str
    versions: tuple[str, ...]
    times: tuple[StoredTime, ...]

    def __post_init__(self) -> None:
        _require_distinct("time", (time.key for time in self.times))


class Entry(_Record, frozen=True, kw_only=True):
    """The baseline of one test, label and set of back ends."""

    test: str
    label: str | None = None
    backends: tuple[str, ...]
    accepted_without: tuple[str, ...] = ()
    copies: tuple[StoredCopy, ...]
    uncounted: tuple[StoredBuffer, ...] | None = None
    """The buffers that a run which cannot count has seen copied. Then `copies` may be empty."""
    counts: tuple[StoredCount, ...] = ()
    machines: tuple[MachineTimes, ...] = ()

    def __post_init__(self) -> None:
        _require_distinct("copy", (copy.key for copy in self.copies))
        _require_distinct("count", (count.key for count in self.counts))
        _require_distinct("machine", (times.machine for times in self.machines))
        totals = {copy.kind for copy in self.copies if copy.key == (copy.kind, TOTAL, "")}
        _require_distinct("buffer", (buffer.key for buffer in self.uncounted or ()))
        needs_totals = self.copies or self.uncounted is None
        if self.backends and needs_totals and totals != set(DIRECTIONS):
            raise ValueError(f"the copies lack a {TOTAL} for each direction")

    @property
    def key(self) -> tuple[str, str, tuple[str, ...]]:
        return self.test, self.label or "", tuple(sorted(self.backends))

    def times_on(self, machine: str) -> MachineTimes | None:
        return next((times for times in self.machines if times.machine == machine), None)


class BaselineFile(_Record, frozen=True):
    format: int
    baselines: tuple[Entry, ...]

    def __post_init__(self) -> None:
        _require_distinct("baseline", (entry.key for entry in self.baselines))


class Edit(NamedTuple):
    """A change to one module's baselines."""

    module: str
    before: tuple[Entry, ...]
    after: tuple[Entry, ...]


def oldest_format_for(entries: Sequence[Entry]) -> int:
    """The format to write, so that an older release still reads a file with nothing new in it."""
    times = [time for entry in entries for machine in entry.machines for time in machine.times]
    names = {count.name for entry in entries for count in entry.counts}
    needs = (
        (2, any(time.faults or time.reference for time in times)),
        (3, any(time.sampling_error_ns for time in times)),
        (3, any(entry.uncounted is not None for entry in entries)),
        *((count.format, count.name in names) for count in COUNTS),
    )
    return max((number for number, is_needed in needs if is_needed), default=1)


def _require_distinct(what: str, keys: Iterable[Hashable]) -> None:
    seen = set()
    for key in keys:
        if key in seen:
            raise ValueError(f"the {what} {key!r} appears twice")
        seen.add(key)
