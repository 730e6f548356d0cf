"""Reduces the recorder's tree to slots and counts."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import zip_longest
from math import hypot
from statistics import median
from typing import Any

from msgspec.structs import replace

from pytest_halprof.backend_api import Device
from pytest_halprof.model.counts import COUNTS, SLOT_FIELDS, Count
from pytest_halprof.model.measured import MeasuredSlot, Node, Site, Tally, add_rounds
from pytest_halprof.model.names import DIRECTIONS, TOTAL, Kind, func_spellings
from pytest_halprof.profiler.call_tree import UNOBSERVED, Branch, BranchKey, BranchKind, Line
from pytest_halprof.profiler.machine import model_name
from pytest_halprof.text import storable

_Path = tuple[BranchKey, ...]
# As a part of the time. Under this, a sampled time is as good as any other.
_NEGLIGIBLE_ERROR = 0.01


def _series(
    branches: list[Branch], rounds: int
) -> tuple[tuple[float, ...] | None, tuple[int, ...] | None, tuple[int, ...]]:
    """Their seconds, counts and bytes, summed round by round."""
    times = _sums((h.nanoseconds for branch in branches for h in branch.histories), rounds)
    counts = _sums((branch.history.occurrences for branch in branches), rounds)
    sizes = _sums((branch.history.size for branch in branches), rounds) or ()
    return times and tuple(time / 1e9 for time in times), counts, sizes


def _sums(columns: Iterable[Sequence[int]], rounds: int) -> tuple[int, ...] | None:
    listed = list(columns)
    if any(UNOBSERVED in column for column in listed):
        return None
    return tuple(map(sum, zip_longest([0] * rounds, *listed, fillvalue=0)))


def summarize(
    root: Branch,
    rounds: int,
    devices: Collection[Device],
    wall: MeasuredSlot,
    display_path: Callable[[str], str] = str,
) -> dict[str, Any]:
    """The fields of a `Measured` that follow from the tree, in the order in which things ran."""
    paths = _merge_paths(root)
    counted = {path: paths.pop(path) for path in list(paths) if path[-1][0] == "count"}
    sums: dict[BranchKey, list[Branch]] = {}
    for path, branches in paths.items():
        of_slot = sums.setdefault(path[-1], [])
        # A func can lie under itself on another thread. Its time counts once.
        if path[-1] not in path[:-1]:
            of_slot += branches
    names = _short_names({key[2] for key in sums if key[2]})
    slots = tuple(
        _slot(kind, name or names[func], func, names.get(func), branches, rounds, display_path)
        for (kind, name, func), branches in sums.items()
        if kind != "count"
    )
    slot_index = {key: index for index, key in enumerate(sums)}
    node_index = {path: index for index, path in enumerate(paths)}
    tree, tallies = [], []
    for path, branches in (paths | counted).items():
        (kind, name, _), parent = path[-1], node_index.get(path[:-1])
        times, counts, sizes = _series(branches, rounds)
        if kind == "count":
            sites = tuple(_sites(kind, branches, display_path))
            tallies.append(Tally(name, parent, _compact(sizes), sites))
        else:
            counts = counts and _compact(counts)
            copied = _compact(sizes) if kind in DIRECTIONS and sizes else None
            tree.append(Node(slot_index[path[-1]], parent, times, counts, copied))
    totals = {d: _copy_total(root, d, rounds, devices) for d in DIRECTIONS if devices}

    def figure(count: Count) -> int | None:
        if count.storage != "total":
            return getattr(totals.get(count.storage), SLOT_FIELDS[count.unit], None)
        is_observed = devices and all(count.name in device.counts for device in devices)
        amounts = [tally.amounts for tally in tallies if tally.count == count.name]
        return max(add_rounds(amounts, rounds)) if is_observed else None

    return {
        "backends": tuple(sorted({device.backend for device in devices})),
        "devices": tuple(sorted({model_name(device.name) for device in devices})),
        "rounds": rounds,
        "wall_s": wall.time_s,
        "slots": slots,
        "totals": (*totals.values(), wall),
        "tree": tuple(tree),
        "tallies": tuple(tallies),
        "counts": {count.name: figure(count) for count in COUNTS},
    }


def _copy_total(root: Branch, kind: Kind, rounds: int, devices: Iterable[Device]) -> MeasuredSlot:
    branches = [branch for branch in root.descendants() if branch.kind == kind]
    total = _slot(kind, TOTAL, "", None, branches, rounds, None)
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


def _compact(values: tuple[int, ...]) -> tuple[int, ...]:
    return values[:1] if len(set(values)) == 1 else values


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
    rounds: int,
    display_path: Callable[[str], str] | None,
) -> MeasuredSlot:
    times, counts, sizes = _series(branches, rounds)
    is_copy = kind in DIRECTIONS
    histories = [history for branch in branches for history in branch.histories]
    on_device = _sums((history.on_device for history in histories), rounds)
    faults = _sums((history.faults for history in histories), rounds) or ()
    error = hypot(*(branch.sampling_error_ns for branch in branches)) / 1e9
    return MeasuredSlot(
        kind=kind,
        name=name,
        func=func,
        func_id=func_id or None,
        time_s=median(times) if times else None,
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
    kind: BranchKind, branches: list[Branch], display_path: Callable[[str], str]
) -> Iterable[Site]:
    counts: Counter[Line] = Counter()
    sizes: Counter[Line] = Counter()
    for branch in branches:
        definition = branch.func.definition if kind == "func" and branch.func else None
        counts.update([definition] if definition else branch.most_per_line)
        sizes.update(branch.most_bytes_per_line)
    for line, count in counts.most_common():
        figures: tuple[int, ...] = ()
        if kind in DIRECTIONS:
            figures = count, sizes[line]
        elif kind == "count":
            figures = (sizes[line],)
        yield Site(storable(display_path(line[0])), line[1], *figures)
