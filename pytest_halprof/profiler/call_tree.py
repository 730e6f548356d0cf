"""The tree of funcs, kernels and copies that the recorder adds to, round after round."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pytest_halprof.model.names import Kind
from pytest_halprof.profiler.tracing.funcs import Func
from pytest_halprof.text import storable

Line = tuple[str, int]
BranchKind = Kind | Literal["count"]
BranchKey = tuple[BranchKind, str, str]
UNOBSERVED = -1


class History(NamedTuple):
    """A branch's figures for each round. It ends with the last round in which the branch ran."""

    nanoseconds: array[int]
    occurrences: array[int]
    size: array[int]
    on_device: array[int]
    faults: array[int]


@dataclass(eq=False, slots=True)
class Branch:
    """A func, kernel, copy or count under one chain of callers, with this round's figures."""

    kind: BranchKind = "func"
    name: str = ""
    func: Func | None = None
    """The func that it is, or belongs to."""
    children: dict[tuple[BranchKind, str, Func | None], Branch] = field(default_factory=dict)
    history: History = field(
        default_factory=lambda: History(*(array("q") for _ in History._fields))
    )
    sampled: History | None = None
    """Its share of the times that samples divide. It comes on top of `history`."""
    sampling_error_ns: float = 0
    most_per_line: Counter[Line] = field(default_factory=Counter)
    most_bytes_per_line: Counter[Line] = field(default_factory=Counter)
    nanoseconds: int = 0
    on_device: int = 0
    count: int = 0
    size: int = 0
    faults: int = 0
    untimed: int = 0
    uncounted: bool = False
    lines: Counter[Line] = field(default_factory=Counter)
    line_bytes: Counter[Line] = field(default_factory=Counter)

    def child(self, kind: BranchKind, name: str, func: Func | None) -> Branch:
        key = kind, name, func
        return self.children.get(key) or self.children.setdefault(key, Branch(kind, name, func))

    def reset(self) -> None:
        self.nanoseconds = self.on_device = self.count = self.size = self.faults = self.untimed = 0
        self.uncounted, self.lines, self.line_bytes = False, Counter(), Counter()

    def keep(self, round_number: int) -> None:
        if self.count or self.nanoseconds or self.uncounted:
            figures = (
                UNOBSERVED if self.untimed else max(self.nanoseconds, 0),
                UNOBSERVED if self.uncounted else self.count,
                UNOBSERVED if self.uncounted else self.size,
                self.on_device,
                max(self.faults, 0),
            )
            for column, figure in zip(self.history, figures, strict=True):
                column.extend([0] * (round_number - len(column)) + [figure])
            self.most_per_line |= self.lines
            self.most_bytes_per_line |= self.line_bytes

    @property
    def key(self) -> BranchKey:
        return self.kind, storable(self.name), self.func.id if self.func else ""

    @property
    def histories(self) -> tuple[History, ...]:
        return (self.history,) if self.sampled is None else (self.history, self.sampled)

    @property
    def has_run(self) -> bool:
        return bool(self.history.size)

    def callers_of(self, func: Func) -> list[Func]:
        """The innermost funcs above `func` that are not hot helpers themselves."""
        callers: dict[Func, None] = {}
        pending: list[tuple[Branch, Func | None]] = [(self, None)]
        while pending:
            branch, caller = pending.pop()
            if branch.func is func and caller is not None:
                callers[caller] = None
            elif branch.func is not None and not branch.func.is_hot:
                caller = branch.func
            pending += [(child, caller) for child in list(branch.children.values())]
        return sorted(callers, key=lambda caller: caller.id)

    def descendants(self) -> Iterator[Branch]:
        pending = [self]
        while pending:
            children = list(pending.pop().children.values())
            yield from children
            pending += children
