"""What a baseline file holds."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import astuple

from pytest_halprof.model.figures import ByCount, Figures, Natural
from pytest_halprof.model.measured import ClockName, SlotKey, slot_key
from pytest_halprof.model.names import DIRECTIONS, TOTAL, Direction, Kind

BASELINE_FORMAT = 4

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
    count_sum: Natural | None = None
    bytes_sum: Natural | None = None
    """Over the counted calls. Only a total has them, and only if its calls differ."""


class DeviceFigures(Figures, frozen=True, kw_only=True):
    """The counts that hold for one kind of device."""

    versions: tuple[str, ...] = ()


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
    clock: ClockName = "host"
    device_ns: Natural = 0
    """The device's part of a func's time."""
    empty_kernel_ns: Natural = 0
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
    clock: ClockName = "host"
    cold_cache: bool = False
    first_call_ns: Natural | None = None
    times: tuple[StoredTime, ...]

    def __post_init__(self) -> None:
        _require_distinct("time", (time.key for time in self.times))


class _OfTest(_Record, frozen=True, kw_only=True):
    test: str
    label: str | None = None
    backends: tuple[str, ...]

    @property
    def key(self) -> tuple[str, str, tuple[str, ...]]:
        return self.test, self.label or "", tuple(sorted(self.backends))


class Entry(_OfTest, frozen=True, kw_only=True):
    """The baseline of one test, label and set of back ends."""

    accepted_without: tuple[str, ...] = ()
    calls: _Positive | None = None
    """How many calls were counted."""
    copies: tuple[StoredCopy, ...]
    uncounted: tuple[StoredBuffer, ...] | None = None
    """The buffers that a run which cannot count has seen copied. Then `copies` may be empty."""
    counts: ByCount = {}
    regions: dict[str, ByCount] = {}
    paths: dict[str, ByCount] = {}
    devices: dict[str, DeviceFigures] = {}
    machines: tuple[MachineTimes, ...] = ()
    """From format 4, each has a file of its own."""

    def __post_init__(self) -> None:
        _require_distinct("copy", (copy.key for copy in self.copies))
        self.shared  # noqa: B018 (it checks the names)
        _require_distinct("machine", (times.machine for times in self.machines))
        totals = {copy.kind for copy in self.copies if copy.key == (copy.kind, TOTAL, "")}
        _require_distinct("buffer", (buffer.key for buffer in self.uncounted or ()))
        needs_totals = self.copies or self.uncounted is None
        if self.backends and needs_totals and totals != set(DIRECTIONS):
            raise ValueError(f"the copies lack a {TOTAL} for each direction")

    @property
    def shared(self) -> Figures:
        return Figures(counts=self.counts, regions=self.regions, paths=self.paths)

    def times_on(self, machine: str) -> MachineTimes | None:
        return next((times for times in self.machines if times.machine == machine), None)


class BaselineFile(_Record, frozen=True):
    format: int
    baselines: tuple[Entry, ...]

    def __post_init__(self) -> None:
        _require_distinct("baseline", (entry.key for entry in self.baselines))


class TimesEntry(_OfTest, frozen=True, kw_only=True):
    versions: tuple[str, ...]
    clock: ClockName = "host"
    cold_cache: bool = False
    first_call_ns: Natural | None = None
    times: tuple[StoredTime, ...]

    def __post_init__(self) -> None:
        _require_distinct("time", (time.key for time in self.times))


class TimesFile(_Record, frozen=True):
    """The times of one module's tests on one machine."""

    format: int
    machine: str
    timings: tuple[TimesEntry, ...]

    def __post_init__(self) -> None:
        _require_distinct("test", (entry.key for entry in self.timings))


class Edit(NamedTuple):
    """A change to one module's baselines."""

    module: str
    before: tuple[Entry, ...]
    after: tuple[Entry, ...]


def _require_distinct(what: str, keys: Iterable[Hashable]) -> None:
    seen = set()
    for key in keys:
        if key in seen:
            raise ValueError(f"the {what} {key!r} appears twice")
        seen.add(key)
