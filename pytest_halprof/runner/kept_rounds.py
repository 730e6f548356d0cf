"""Which rounds count: not those of an attempt that was too noisy, nor throttled ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

from pytest_halprof.runner.plan import FEWEST_ROUNDS

_AGAIN = "These times were too noisy to gate on, so they were measured again{}."
_DISCARDED = "{:,} of {:,} rounds were discarded, because the GPU was throttled by {}."
_TOO_FEW = (
    "The GPU was throttled by {} in {:,} of {:,} rounds. Too few are left, so no time is judged or "
    "stored. Let it cool, or lock its clock lower with `nvidia-smi --lock-gpu-clocks`."
)


class KeptRounds:
    def __init__(
        self, passes: Sequence[int], restarts: Sequence[int], causes: Sequence[str | None]
    ) -> None:
        """`restarts` are indices of `passes`. `causes` say why each round was throttled."""
        self._restarts = len(restarts)
        edges = list(accumulate(passes, initial=0))[max(restarts, default=0) :]
        self._all = range(edges[0], edges[-1])
        self._causes = Counter(filter(None, map(causes.__getitem__, self._all)))
        clean = [index for index in self._all if not causes[index]]
        self._is_throttled = len(clean) < min(FEWEST_ROUNDS, (len(self._all) + 1) // 2)
        self.indices: Sequence[int] = self._all if self._is_throttled else clean
        lengths = (sum(a <= index < b for index in self.indices) for a, b in pairwise(edges))
        self._passes = tuple(filter(None, lengths))

    def of(self, values: Sequence[int]) -> list[int]:
        """There are no values for the wall rounds of a single call."""
        return [values[index] for index in self.indices] if values else []

    def fields(self, was_watched: bool) -> dict[str, Any]:
        throttled = self._causes.total() if was_watched else None
        return {
            "passes": self._passes,
            "throttled_rounds": throttled,
            "is_throttled": self._is_throttled,
        }

    def warnings(self) -> Iterator[tuple[str, str]]:
        if self._restarts:
            yield _AGAIN.format(", twice" if self._restarts > 1 else ""), "measured-again"
        causes, numbers = " and ".join(self._causes), (self._causes.total(), len(self._all))
        if self._is_throttled:
            yield _TOO_FEW.format(causes, *numbers), "throttled"
        elif causes:
            yield _DISCARDED.format(*numbers, causes), "throttled"
