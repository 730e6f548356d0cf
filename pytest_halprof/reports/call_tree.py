"""The funcs and kernels under their callers, for the tables and the flame graph."""

from collections import Counter
from collections.abc import Hashable, Iterator
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from pytest_halprof.model.measured import Node
from pytest_halprof.model.names import DIRECTIONS
from pytest_halprof.model.results import Profile, Slot, slowdown_s
from pytest_halprof.reports.folding import layer_groups, likeness, merged
from pytest_halprof.reports.lines import judged_ratio


class Frame(NamedTuple):
    slot: Slot
    parent: int | None
    depth: int
    is_part: bool = False
    """Its slot has other callers too, and is judged as a whole."""


def frames_of(profile: Profile, folds: bool) -> list[Frame]:
    """Each comes straight before those under it. What is only in the baseline comes last."""
    tree, uses = profile.tree, Counter(node.slot for node in profile.tree)
    parts = [profile.slots[n.slot] if uses[n.slot] == 1 else _part(profile, n) for n in tree]
    children: dict[int | None, list[int]] = {index: [] for index in (None, *range(len(tree)))}
    for index, node in enumerate(tree):
        if parts[index].kind not in DIRECTIONS:
            children[node.parent].append(index)
    # Layers are alike only if all under them is: `net.0` may be a Linear, and `net.1` a ReLU.
    shapes, numbers = list(range(len(tree))), dict[Hashable, int]()
    for index in reversed(range(len(tree))) if folds else ():
        shape = likeness(parts[index]), frozenset(shapes[child] for child in children[index])
        shapes[index] = numbers.setdefault(shape, len(numbers))

    def groups_under(nodes: list[int] | list[None]) -> Iterator[list[int]]:
        groups: dict[int, list[int]] = {}
        for child in (child for node in nodes for child in children[node]):
            groups.setdefault(shapes[child], []).append(child)
        return reversed(groups.values())

    frames: list[Frame] = []
    pending: list[tuple[list[int], int | None]] = [(group, None) for group in groups_under([None])]
    while pending:
        group, parent = pending.pop()
        depth = 1 if parent is None else frames[parent].depth + 1
        is_part = any(uses[tree[index].slot] > 1 for index in group)
        pending += ((inner, len(frames)) for inner in groups_under(group))
        frames.append(Frame(merged([parts[index] for index in group]), parent, depth, is_part))
    gone = [s for i, s in enumerate(profile.slots) if s.kind not in DIRECTIONS and i not in uses]
    gone = list(map(merged, layer_groups(gone))) if folds else gone
    return frames + [Frame(slot, None, 1) for slot in gone]


def weightiest(frames: list[Frame], most: int) -> set[int]:
    """The indices of about so many, with their callers: what is to blame, then what is large."""
    launches = [frame.slot.count or 0 if frame.slot.kind == "kernel" else 0 for frame in frames]
    for index, frame in reversed(list(enumerate(frames))):
        if frame.parent is not None:
            launches[frame.parent] += launches[index]

    def weight(index: int) -> tuple[float, ...]:
        slot = frames[index].slot
        has_regressed = slot.time_verdict == "regressed"
        size = slowdown_s(slot) if slot.blamed or has_regressed else slot.time_s or 0
        return slot.blamed, has_regressed, size, launches[index], -frames[index].depth

    chosen: set[int] = set()
    for index in sorted(range(len(frames)), key=weight, reverse=True):
        if len(chosen) >= most:
            break
        at: int | None = index
        while at is not None and at not in chosen:
            chosen.add(at)
            at = frames[at].parent
    return chosen


def _part(profile: Profile, node: Node) -> Slot:
    slot, counts = profile.slots[node.slot], node.counts or ()
    return replace(
        slot,
        time_s=median(node.samples_s) if node.samples_s else None,
        device_s=None,
        count=max(counts, default=None),
        min_count=min(counts, default=None),
        samples_s=node.samples_s or (),
        time_ratio=judged_ratio(slot),
        baseline_time_s=None,
        baseline_samples_s=(),
    )
