"""Divides measured spans of time among funcs, by the samples of all rounds together.

A round has too few samples of its own, and its length says nothing about the time between rounds.
"""

from array import array
from collections.abc import Hashable, Mapping, Sequence
from math import hypot, sqrt

from pytest_halprof.backends.protocol import Part, Span
from pytest_halprof.profiler.call_tree import Branch, History


def sampling_error(duration: float, hits: float, samples: float) -> float:
    """The standard error of a share. One hit and one miss are added, so that it is never 0."""
    share = (hits + 1) / (samples + 2)
    return duration * sqrt(share * (1 - share) / (samples + 1))


class _Pool:
    """The spans in one place of one pipeline."""

    def __init__(self, owner: Branch | None) -> None:
        self.owner = owner
        self.spans = Branch("func", "", None)
        self.hits: dict[Branch | None, float] = {}

    def shares(self) -> dict[Branch, float]:
        samples = sum(self.hits.values())
        if not samples:
            return {self.owner: 1} if self.owner else {}
        return {branch: hits / samples for branch, hits in self.hits.items() if branch and hits}

    def error_ns(self, branch: Branch, rounds: int) -> float:
        if self.owner and set(self.hits) <= {self.owner}:
            return 0
        duration = sum(self.spans.history.nanoseconds) / rounds
        return sampling_error(duration, self.hits.get(branch, 0), sum(self.hits.values()))


class Pools:
    def __init__(self) -> None:
        self._pipelines: dict[tuple[Branch, ...], dict[Hashable, _Pool]] = {}

    def __bool__(self) -> bool:
        return bool(self._pipelines)

    def add(self, branches: Mapping[Part, Branch], spans: Sequence[Span], is_kept: bool) -> None:
        if not branches:
            return
        pools = self._pipelines.setdefault(tuple(branches.values()), {})
        for span in spans if is_kept else ():
            if span.samples is None and span.owner is None:
                continue
            if span.place not in pools:
                pools[span.place] = _Pool(span.owner and branches[span.owner])
            pool = pools[span.place]
            pool.spans.nanoseconds += span.nanoseconds
            pool.spans.on_device += span.nanoseconds * span.on_device
            pool.spans.faults += span.faults
            for part, hits in (span.samples or {}).items():
                branch = part and branches[part]
                pool.hits[branch] = pool.hits.get(branch, 0) + hits

    def keep(self, round_number: int) -> None:
        for pools in self._pipelines.values():
            for pool in pools.values():
                pool.spans.keep(round_number)
                pool.spans.reset()

    def share_out(self, rounds: int) -> None:
        """Sets each branch's `sampled` and `sampling_error_ns` anew, for all rounds so far."""
        for branch in (branch for branches in self._pipelines for branch in branches):
            branch.sampled = History(*(array("q", [0] * rounds) for _ in History._fields))
            branch.sampling_error_ns = 0
        for branches, pools in self._pipelines.items():
            unsampled = set(branches)
            for pool in pools.values():
                for branch, share in pool.shares().items():
                    _give(branch, share, pool.spans.history, pool.error_ns(branch, rounds))
                    unsampled.discard(branch)
            # No samples means unmeasured, not free: it could lie in any of the spans.
            for branch in unsampled:
                errors = (pool.error_ns(branch, rounds) for pool in pools.values())
                branch.sampling_error_ns = hypot(branch.sampling_error_ns, max(errors, default=0))


def _give(branch: Branch, share: float, spans: History, error_ns: float) -> None:
    branch.sampling_error_ns = hypot(branch.sampling_error_ns, error_ns)
    for column in ("nanoseconds", "on_device", "faults"):
        received = getattr(branch.sampled, column)
        for index, figure in enumerate(getattr(spans, column)):
            received[index] += round(share * figure)
