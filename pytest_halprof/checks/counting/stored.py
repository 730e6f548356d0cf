"""Takes a test's figures out of its baseline entry, and puts new ones in."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec.structs import asdict, replace

from pytest_halprof.model.baseline import DeviceFigures, Entry
from pytest_halprof.model.call_paths import figures_of
from pytest_halprof.model.counts import COUNTS, OF_COPIES, SLOT_FIELDS
from pytest_halprof.model.figures import ByCount, Figures, Varying, highest
from pytest_halprof.model.measured import has_uncounted_copies, library_versions
from pytest_halprof.model.names import TOTAL
from pytest_halprof.model.results import Profile

_PER_DEVICE = {name for name, count in COUNTS.items() if count.storage == "per_device"}


def stored_figures(entry: Entry | None, device_kind: str) -> Figures:
    """All that apply to a run on this kind of device."""
    if entry is None:
        return Figures()
    on_device = entry.devices.get(device_kind, Figures())
    return _merged((Figures(counts=copy_totals(entry)), entry.shared, on_device))


def copy_totals(entry: Entry) -> ByCount:
    copies: ByCount = {}
    for copy in entry.copies:
        for name, count in OF_COPIES.items():
            if copy.key == (count.storage, TOTAL, ""):
                field = SLOT_FIELDS[count.unit]
                most, whole = getattr(copy, field), getattr(copy, f"{field}_sum")
                copies[name] = most if whole is None else Varying(most, whole)
    return copies


def stored_versions(entry: Entry | None, device_kind: str) -> tuple[str, ...]:
    """The libraries that the counts were recorded with: on this kind of device, or else another."""
    devices = entry.devices if entry else {}
    return devices.get(device_kind, next(iter(devices.values()), DeviceFigures())).versions


def accepted_figures(profile: Profile, old: Entry | None) -> Figures:
    """A rise that passed is not stored, so that small ones add up."""
    now, stored = figures_of(profile), stored_figures(old, profile.device_kind)
    if has_uncounted_copies(profile):
        return stored
    changed = {change.count for change in profile.count_changes}
    has_same_calls = old is not None and old.calls == profile.counted_calls
    kept = {
        name
        for name in stored.counts.keys() & now.counts.keys() - changed
        if has_same_calls and (COUNTS[name].threshold or _has_risen(name, now, stored))
    }
    if profile.counted_calls is None:  # The results of an earlier release, which counted less.
        kept = stored.counts.keys() - now.counts.keys()
    merged = _merged(
        (Figures(regions=now.regions), _only(now, COUNTS.keys() - kept), _only(stored, kept))
    )
    regions = {name: f for name, f in merged.regions.items() if name in now.regions}
    return replace(merged, regions=regions)


def entry_fields(profile: Profile, old: Entry | None, figures: Figures) -> dict[str, Any]:
    """Those of an `Entry` that hold the counts, but for the totals of copies."""
    calls = profile.counted_calls or (old and old.calls)
    devices = dict(old.devices) if old else {}
    if old and old.calls and old.calls != calls:  # Their sums are of another number of calls.
        devices = {kind: _without_sums(of_kind) for kind, of_kind in devices.items()}
    if (on_device := _only(figures, _PER_DEVICE)).counts or profile.device_kind in devices:
        is_same = figures == stored_figures(old, profile.device_kind)
        versions = (
            stored_versions(old, profile.device_kind) if is_same else library_versions(profile)
        )
        devices[profile.device_kind] = DeviceFigures(**asdict(on_device), versions=versions)
    shared = _only(figures, COUNTS.keys() - _PER_DEVICE)
    return {
        "regions": shared.regions,
        "paths": shared.paths,
        "counts": {name: figure for name, figure in shared.counts.items() if name not in OF_COPIES},
        "calls": calls,
        "devices": dict(sorted(devices.items())),
    }


def _has_risen(name: str, now: Figures, stored: Figures) -> bool:
    """Which an exact count can do and pass, if a second run has excused it."""
    pairs = [(now.counts, stored.counts)]
    pairs += ((counts, stored.regions.get(region, {})) for region, counts in now.regions.items())
    return any(highest(a[name]) > highest(b[name]) for a, b in pairs if name in a and name in b)


def _without_sums(figures: DeviceFigures) -> DeviceFigures:
    steady = {name for name, figure in figures.counts.items() if not isinstance(figure, Varying)}
    return DeviceFigures(**asdict(_only(figures, steady)), versions=figures.versions)


def _only(figures: Figures, names: Collection[str]) -> Figures:
    def chosen(table: dict[str, ByCount]) -> dict[str, ByCount]:
        rows = ((key, {n: f for n, f in row.items() if n in names}) for key, row in table.items())
        return {key: row for key, row in rows if row}

    counts = chosen({"": figures.counts}).get("", {})
    regions, paths, ops = map(chosen, (figures.regions, figures.paths, figures.ops))
    return Figures(counts=counts, regions=regions, paths=paths, ops=ops)


def _merged(parts: Iterable[Figures]) -> Figures:
    """The later wins. Keys are sorted, and counts are in the order of their table."""

    def joined(tables: list[dict[str, ByCount]]) -> dict[str, ByCount]:
        rows: dict[str, ByCount] = {key: {} for key in sorted(set().union(*tables))}
        for table in tables:
            for key, row in table.items():
                rows[key] |= row
        return {key: {n: row[n] for n in COUNTS if n in row} for key, row in rows.items()}

    listed = list(parts)
    return Figures(
        counts=joined([{"": part.counts} for part in listed])[""],
        regions=joined([part.regions for part in listed]),
        paths=joined([part.paths for part in listed]),
        ops=joined([part.ops for part in listed]),
    )
