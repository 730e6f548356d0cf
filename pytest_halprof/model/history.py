"""The figures of the baselines, commit by commit."""

from typing import NamedTuple

from pytest_halprof.model.counts import Unit


class Commit(NamedTuple):
    id: str
    date: str
    subject: str = ""

    def __str__(self) -> str:
        return f"{self.id[:12]} {self.date} {self.subject}"


class Metric(NamedTuple):
    """A count, or the time of a slot."""

    name: str
    unit: Unit
    place: str = ""
    """The kind of device that it holds for, or the machine and the clock."""
    backends: tuple[str, ...] | None = None
    """Only where the test has had several sets of them."""
    is_detail: bool = False
    """The time of a func, kernel or buffer, as against the wall time."""


class Change(NamedTuple):
    metric: Metric
    before: float | None
    after: float | None
    path: str = ""
    """The call path that has changed most."""


class HistoryOfTest(NamedTuple):
    id: str
    label: str | None
    changes: list[tuple[Commit, list[Change]]]
    """Oldest first."""


class History(NamedTuple):
    commits: list[Commit]
    """Those that touch the baselines, oldest first."""
    tests: list[HistoryOfTest]
    notes: list[str]
