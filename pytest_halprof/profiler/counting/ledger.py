"""What each call path has added to each count, in each counted call."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.measured import Step, Tally, compact
from pytest_halprof.model.names import func_spellings
from pytest_halprof.profiler.counting.memory import DeviceMemory, positive
from pytest_halprof.profiler.counting.paths import Path
from pytest_halprof.text import storable

_MEASURED_APART = ("peak_bytes", "kept_bytes", "first_compiles")


class Ledger:
    def __init__(self) -> None:
        self.memory = DeviceMemory()
        self.is_open = self.is_first_call = self.allocates_on_threads = False
        self.first_calls = self.calls = 0
        self._allocated_on_threads = False
        self._now: dict[tuple[str, Path], int] = defaultdict(int)
        self._first_compiles: Counter[Path] = Counter()
        self._series: dict[str, list[int]] = {name: [] for name in COUNTS}
        self._by_path: dict[tuple[str, Path], dict[int, int]] = {}

    def open(self, is_first_call: bool) -> None:
        """Of a first call, only the compiles are kept."""
        self.memory.begin_call()
        self._allocated_on_threads = self.allocates_on_threads
        self.is_open, self.is_first_call = True, is_first_call

    def add(self, name: str, path: Path, amount: int) -> None:
        if amount:
            self._now[name, path] += amount

    def close(self, keeps: bool) -> None:
        if not self.is_open:
            return
        self.is_open, now, self._now = False, self._now, defaultdict(int)
        if not keeps:
            self.allocates_on_threads = self._allocated_on_threads
            self.memory.take_kept(collects=False)
            return
        by_count: dict[str, dict[Path, int]] = {name: {} for name in COUNTS}
        for (name, path), amount in now.items():
            by_count[name][path] = amount
        if self.is_first_call:
            self.first_calls += 1
            self._first_compiles.update(by_count["compiles"])
            return
        self.calls += 1
        self.memory.in_use()  # A back end may have reported blocks late.
        self._keep("peak_bytes", self.memory.peak, positive(self.memory.at_peak))
        for name, amounts in by_count.items():
            if name not in _MEASURED_APART:
                self._keep(name, sum(amounts.values()), amounts)

    def note_kept(self, collects: bool = True) -> None:
        """Call this after each call, once its result has been dropped."""
        kept = self.memory.take_kept(collects)
        if not self.is_first_call:
            self._keep("kept_bytes", *kept)

    def summary(self, observed: set[str], display_path: Callable[[str], str]) -> dict[str, Any]:
        """The fields of a `Measured` that hold these counts."""
        first = self._first_compiles
        all_series = self._series | {"first_compiles": [first.total()] * bool(self.first_calls)}
        series = {name: tuple(all_series[name]) for name in COUNTS if name in observed}
        series = {name: values for name, values in series.items() if values}
        by_path = self._by_path | {("first_compiles", path): {0: n} for path, n in first.items()}
        steps: list[Step] = []
        indices: dict[Path, int] = {}

        def index_of(path: Path) -> int | None:
            unlisted, at = [], path
            while at.parent is not None and at not in indices:
                unlisted.append(at)
                at = at.parent
            for at in reversed(unlisted):
                indices[at] = len(steps)
                steps.append(_step(at, indices, display_path))
            return indices.get(path)

        tallies = [
            Tally(name, index_of(path), compact([of.get(i, 0) for i in range(len(series[name]))]))
            for (name, path), of in by_path.items()
            if name in series
        ]
        return {
            "counted_calls": self.calls,
            "allocates_on_threads": self.allocates_on_threads,
            "first_calls": self.first_calls,
            "counts": {name: max(series[name]) if name in series else None for name in COUNTS},
            "count_series": series,
            "steps": tuple(steps),
            "tallies": tuple(tallies),
        }

    def total(self, name: str) -> int:
        return sum(self._series[name])

    def _keep(self, name: str, total: int, amounts: Mapping[Path, int]) -> None:
        series = self._series[name]
        for path, amount in amounts.items():
            self._by_path.setdefault((name, path), {})[len(series)] = amount
        series.append(total)


def _step(path: Path, indices: dict[Path, int], display_path: Callable[[str], str]) -> Step:
    assert path.place is not None
    assert path.parent is not None
    func, name, file, line, is_op = path.place
    return Step(
        storable(func_spellings(func.id)[0] if func and not name else name),
        indices.get(path.parent),
        func.id if func else None,
        file and storable(display_path(file)),
        line,
        is_op,
    )
