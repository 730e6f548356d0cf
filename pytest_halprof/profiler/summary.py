"""Reduces the recorder's tree to slots."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import zip_longest
from math import hypot
from statistics import median
from typing import Any, NamedTuple

from msgspec.structs import replace

from pytest_halprof.backend_api import Device
from pytest_halprof.model.measured import MeasuredSlot, Node, Site, compact
from pytest_halprof.model.names import DIRECTIONS, TOTAL, Kind, func_spellings
from pytest_halprof.profiler.call_tree import UNOBSERVED, Branch, BranchKey, Line
from pytest_halprof.profiler.machine import model_name
from pytest_halprof.text import storable

_Path = tuple[BranchKey, ...]
# As a part of the time. Under this, a sampled time is as good as any other.
_NEGLIGIBLE_ERROR = 0.01


class Extent(NamedTuple):
    rounds: int
    kept: Sequence[int]
    """Those of the rounds that were not discarded."""
    calls: int
    """The counted ones."""


def _times(branches: list[Branch], extent: Extent) -> tuple[float, ...] | None:
    times = _by_round(branches, "nanoseconds", extent)
    return tuple(time / 1e9 for time in times) if times else None


def _by_round(branches: list[Branch], column: str, extent: Extent) -> tuple[int, ...]:
    columns = (getattr(history, column) for branch in branches for history in branch.histories)
    sums = _sums(columns, extent.rounds)
    return tuple(map(sums.__getitem__, extent.kept)) if sums else ()


def _counts(branches: list[Branch], column: str, calls: int) -> tuple[int, ...] | None:
    return _sums((getattr(branch.history, column) for branch in branches), calls)


def _sums(columns: Iterable[Sequence[int]], rounds: int) -> tuple[int, ...] | None:
    listed = list(columns)
    if any(UNOBSERVED in column for column in listed):
        return None
    return tuple(map(sum, zip_longest([0] * rounds, *listed, fillvalue=0)))


def summarize(
    root: Branch,
    extent: Extent,
    devices: Collection[Device],
    wall: MeasuredSlot,
    display_path: Callable[[str], str] = str,
) -> dict[str, Any]:
    """The fields of a `Measured` that follow from the tree, in the order in which things ran."""
    paths = _merge_paths(root)
    sums: dict[BranchKey, list[Branch]] = {}
    for path, branches in paths.items():
        of_slot = sums.setdefault(path[-1], [])
        # A func can lie under itself on another thread. Its time counts once.
        if path[-1] not in path[:-1]:
            of_slot += branches
    names = _short_names({key[2] for key in sums if key[2]})
    calls = extent.calls
    slots = tuple(
        _slot(kind, name or names[func], func, names.get(func), branches, extent, display_path)
        for (kind, name, func), branches in sums.items()
    )
    slot_index = {key: index for index, key in enumerate(sums)}
    node_index = {path: index for index, path in enumerate(paths)}
    has_peaks = bool(devices) and all("peak_bytes" in device.counts for device in devices)
    tree = []
    for path, branches in paths.items():
        kind, parent = path[-1][0], node_index.get(path[:-1])
        series = (
            _counts(branches, "occurrences", calls),
            _counts(branches, "size", calls) if kind in DIRECTIONS else None,
            _counts(branches, "peak", calls) if kind == "func" and has_peaks else None,
        )
        figures = (compact(values) if values else None for values in series)
        tree.append(Node(slot_index[path[-1]], parent, _times(branches, extent), *figures))
    totals = [_copy_total(root, d, extent, devices) for d in DIRECTIONS if devices]
    return {
        "backends": tuple(sorted({device.backend for device in devices})),
        "devices": tuple(sorted({model_name(device.name) for device in devices})),
        "device_kind": " + ".join(sorted({model_name(d.kind or d.name) for d in devices})),
        "rounds": len(extent.kept),
        "wall_s": wall.time_s,
        "slots": slots,
        "totals": (*totals, wall),
        "tree": tuple(tree),
    }


def _copy_total(
    root: Branch, kind: Kind, extent: Extent, devices: Iterable[Device]
) -> MeasuredSlot:
    branches = [branch for branch in root.descendants() if branch.kind == kind]
    total = _slot(kind, TOTAL, "", None, branches, extent, None)
    is_counted = all(device.has_counted_copies for device in devices)
    return total if is_counted else replace(total, count=None, min_count=None, bytes=None)


def wall_total(seconds: Sequence[float], faults: Sequence[int] = ()) -> MeasuredSlot:
    return MeasuredSlot(
        kind="wall",
        name=TOTAL,
        time_s=median(seconds) if seconds else None,
        count=None,
        bytes=None,
        samples_s=tuple(seconds),
        page_faults=tuple(faults) if any(faults) else (),
    )


def _merge_paths(root: Branch) -> dict[_Path, list[Branch]]:
    """Leaves out hot helpers and what ran only during warm-up. Parents come before children."""
    paths: dict[_Path, list[Branch]] = {}
    pending: list[tuple[_Path, Branch]] = [((), child) for child in _children_last_first(root)]
    while pending:
        path, branch = pending.pop()
        is_hot = branch.kind == "func" and branch.func is not None and branch.func.is_hot
        if not is_hot and (branch.has_run or any(child.has_run for child in branch.descendants())):
            path = (*path, branch.key)
            paths.setdefault(path, []).append(branch)
        pending += [(path, child) for child in _children_last_first(branch)]
    return paths


def _children_last_first(branch: Branch) -> Sequence[Branch]:
    return list(branch.children.values())[::-1]


def _short_names(identities: Iterable[str]) -> dict[str, str]:
    spellings = {identity: func_spellings(identity) for identity in identities}
    uses = Counter(name for names in spellings.values() for name in set(names))
    return {
        identity: next((name for name in names if uses[name] == 1), names[-1])
        for identity, names in spellings.items()
    }


def _slot(
    kind: Kind,
    name: str,
    func_id: str,
    func: str | None,
    branches: list[Branch],
    extent: Extent,
    display_path: Callable[[str], str] | None,
) -> MeasuredSlot:
    times, calls = _times(branches, extent), extent.calls
    counts, sizes = (_counts(branches, column, calls) for column in ("occurrences", "size"))
    is_copy = kind in DIRECTIONS
    on_device, faults = (_by_round(branches, column, extent) for column in ("on_device", "faults"))
    by_device = times and {clock for branch in branches for clock in branch.clocks} == {"device"}
    error = hypot(*(branch.sampling_error_ns for branch in branches)) / 1e9
    return MeasuredSlot(
        kind=kind,
        name=name,
        func=func,
        func_id=func_id or None,
        time_s=median(times) if times else None,
        clock="device" if by_device else "host",
        sampling_error_s=error if times and error > _NEGLIGIBLE_ERROR * median(times) else None,
        device_s=median(on_device) / 1e9 if kind == "func" and times and on_device else None,
        count=max(counts) if counts else None,
        min_count=min(counts) if counts else None,
        bytes=max(sizes) if is_copy and sizes else None,
        sites=tuple(_sites(kind, branches, display_path)) if display_path else (),
        samples_s=times or (),
        page_faults=faults if times and any(faults) else (),
    )


def _sites(
    kind: Kind, branches: list[Branch], display_path: Callable[[str], str]
) -> Iterable[Site]:
    counts: Counter[Line] = Counter()
    sizes: Counter[Line] = Counter()
    for branch in branches:
        definition = branch.func.definition if kind == "func" and branch.func else None
        counts.update([definition] if definition else branch.most_per_line)
        sizes.update(branch.most_bytes_per_line)
    for line, count in counts.most_common():
        figures = (count, sizes[line]) if kind in DIRECTIONS else ()
        yield Site(storable(display_path(line[0])), line[1], *figures)
