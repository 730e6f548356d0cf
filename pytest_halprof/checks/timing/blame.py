"""Finds the innermost funcs, and the kernels and buffers, that explain a slowdown."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from pytest_halprof.model.measured import Node
from pytest_halprof.model.results import Slot, slowdown_s


def with_blame(slots: tuple[Slot, ...], tree: Sequence[Node], tolerance: float) -> tuple[Slot, ...]:
    callees = _Callees(slots, tree)
    blamed = set()
    for index, slot in enumerate(slots):
        if slot.time_verdict != "regressed":
            continue
        if slot.kind != "func":
            blamed.add(index)
            continue
        own = slowdown_s(slot) - callees.regressed_slowdown(index)
        allowance = ((slot.time_s or 0) - slowdown_s(slot)) * tolerance
        if own >= min(slowdown_s(slot) / 2, allowance):
            blamed.add(callees.innermost_with_most_of(index, own))
    return tuple(replace(s, blamed=True) if i in blamed else s for i, s in enumerate(slots))


class _Callees:
    def __init__(self, slots: Sequence[Slot], tree: Sequence[Node]) -> None:
        self._slots, self._tree = slots, tree
        self._children: dict[int | None, list[int]] = defaultdict(list)
        self._nodes_of: dict[int, list[int]] = defaultdict(list)
        for index, node in enumerate(tree):
            if slots[node.slot].kind == "func":
                self._children[node.parent].append(index)
                self._nodes_of[node.slot].append(index)

    def regressed_slowdown(self, slot: int) -> float:
        """How much of a func's slowdown lies in the outermost regressed funcs below it."""
        seconds, pending = 0.0, self._below(self._nodes_of[slot])
        while pending:
            node = pending.pop()
            if self._slot(node).time_verdict == "regressed":
                seconds += self._slowdown(node)
            else:
                pending += self._children[node]
        return seconds

    def innermost_with_most_of(self, slot: int, seconds: float) -> int:
        """A callee may be too noisy to have regressed on its own, and still be the cause."""
        nodes = self._nodes_of[slot]
        while True:
            doubtful = [n for n in self._below(nodes) if self._slot(n).doubt is not None]
            node = max(doubtful, key=self._slowdown, default=None)
            if node is None or self._slowdown(node) < seconds * 2 / 3:
                return slot
            nodes, slot = [node], self._tree[node].slot

    def _below(self, nodes: list[int]) -> list[int]:
        return [child for node in nodes for child in self._children[node]]

    def _slot(self, node: int) -> Slot:
        return self._slots[self._tree[node].slot]

    def _slowdown(self, node: int) -> float:
        """A func's slowdown is shared out among its callers by time."""
        slot, samples = self._slot(node), self._tree[node].samples_s
        return slowdown_s(slot) * median(samples) / slot.time_s if samples and slot.time_s else 0
