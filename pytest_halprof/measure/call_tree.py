"""The tree of funcs, kernels and copies that the recorder adds to, round after round."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pytest_halprof.measure.funcs import Func
from pytest_halprof.model.names import Kind

Line = tuple[str, int]


class Tally(NamedTuple):
    """One round. A figure is None if some of it went unobserved."""

    nanoseconds: int | None
    occurrences: int | None
    size: int


NOTHING = Tally(0, 0, 0)


class Branch:
    """A func, kernel or copy under one chain of callers. `func` is the func that it belongs to."""

    __slots__ = (
        "children",
        "count",
        "func",
        "kind",
        "line_bytes",
        "lines",
        "most_bytes_per_line",
        "most_per_line",
        "name",
        "nanoseconds",
        "rounds",
        "size",
        "uncounted",
        "untimed",
    )

    def __init__(self, kind: Kind, name: str, func: Func | None) -> None:
        self.kind, self.name, self.func = kind, name, func
        self.children: dict[tuple[Kind, str, Func | None], Branch] = {}
        self.rounds: dict[int, Tally] = {}
        self.most_per_line: Counter[Line] = Counter()
        self.most_bytes_per_line: Counter[Line] = Counter()
        self.reset()

    def child(self, kind: Kind, name: str, func: Func | None) -> Branch:
        key = kind, name, func
        return self.children.get(key) or self.children.setdefault(key, Branch(kind, name, func))

    def reset(self) -> None:
        self.nanoseconds = self.count = self.size = self.untimed = 0
        self.uncounted = False
        self.lines: Counter[Line] = Counter()
        self.line_bytes: Counter[Line] = Counter()

    def keep(self, round_number: int) -> None:
        if self.count or self.nanoseconds or self.uncounted:
            self.rounds[round_number] = Tally(
                None if self.untimed else max(self.nanoseconds, 0),
                None if self.uncounted else self.count,
                self.size,
            )
            self.most_per_line |= self.lines
            self.most_bytes_per_line |= self.line_bytes

    def descendants(self) -> Iterator[Branch]:
        pending = [self]
        while pending:
            children = list(pending.pop().children.values())
            yield from children
            pending += children
