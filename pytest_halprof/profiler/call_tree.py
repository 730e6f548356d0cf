"""The tree of funcs, kernels and copies that the recorder adds to, round after round."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_halprof.model.measured import ClockName
from pytest_halprof.model.names import Kind
from pytest_halprof.profiler.tracing.funcs import Func
from pytest_halprof.text import storable

Line = tuple[str, int]
BranchKey = tuple[Kind, str, str]
UNOBSERVED = -1


class History(NamedTuple):
    """A branch's figures for each round or counted call, up to the last in which it ran."""

    nanoseconds: array[int]
    occurrences: array[int]
    size: array[int]
    on_device: array[int]
    faults: array[int]
    peak: array[int]


@dataclass(eq=False, slots=True)
class Branch:
    """A func, kernel or copy under one chain of callers, with this round's figures."""

    kind: Kind = "func"
    name: str = ""
    func: Func | None = None
    """The func that it is, or belongs to."""
    parent: Branch | None = None
    children: dict[tuple[Kind, str, Func | None], Branch] = field(default_factory=dict)
    history: History = field(
        default_factory=lambda: History(*(array("q") for _ in History._fields))
    )
    sampled: History | None = None
    """Its share of the times that samples divide. It comes on top of `history`."""
    sampling_error_ns: float = 0
    clocks: set[ClockName] = field(default_factory=set)
    """Those that have timed this kernel or copy, in any round."""
    most_per_line: Counter[Line] = field(default_factory=Counter)
    most_bytes_per_line: Counter[Line] = field(default_factory=Counter)
    nanoseconds: int = 0
    on_device: int = 0
    count: int = 0
    size: int = 0
    faults: int = 0
    peak: int = UNOBSERVED
    """The most device memory in use while it was open, over what was in use as it opened."""
    untimed: int = 0
    uncounted: bool = False
    lines: Counter[Line] = field(default_factory=Counter)
    line_bytes: Counter[Line] = field(default_factory=Counter)

    def child(self, kind: Kind, name: str, func: Func | None) -> Branch:
        key = kind, name, func
        return self.children.get(key) or self.children.setdefault(
            key, Branch(kind, name, func, self)
        )

    def reset(self) -> None:
        self.nanoseconds = self.on_device = self.count = self.size = self.faults = self.untimed = 0
        self.uncounted, self.peak = False, UNOBSERVED
        self.lines.clear()
        self.line_bytes.clear()

    def keep(self, round_number: int | None, call_number: int | None) -> None:
        """Keeps its times as those of that round, and its counts as those of that counted call."""
        if not (self.count or self.nanoseconds or self.uncounted or self.peak > 0):
            return
        history = self.history
        if round_number is not None:
            time = UNOBSERVED if self.untimed else max(self.nanoseconds, 0)
            _put(history.nanoseconds, round_number, time)
            _put(history.on_device, round_number, self.on_device)
            _put(history.faults, round_number, max(self.faults, 0))
        if call_number is not None:
            _put(history.occurrences, call_number, UNOBSERVED if self.uncounted else self.count)
            _put(history.size, call_number, UNOBSERVED if self.uncounted else self.size)
            _put(history.peak, call_number, self.peak)
        if self.lines and (call_number is not None or not self.most_per_line):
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
        return bool(self.history.size or self.history.nanoseconds)

    @property
    def owner(self) -> Func | None:
        """The innermost func that is not a region."""
        if self.func is not None and self.func.is_region and self.parent is not None:
            return self.parent.owner
        return self.func

    def funcs(self) -> list[Func]:
        """Its callers, outermost first, and itself."""
        found, branch = [], self
        while branch.func is not None and branch.parent is not None:
            found.append(branch.func)
            branch = branch.parent
        return found[::-1]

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


def _put(column: array[int], index: int, figure: int) -> None:
    column.extend([0] * (index - len(column)))
    column.append(figure)
