"""Divides measured spans of time among funcs, by the samples of all rounds together.

A round has too few samples of its own, and its length says nothing about the time between rounds.
"""

from array import array
from collections.abc import Hashable, Mapping, Sequence
from math import hypot, sqrt

from pytest_halprof.backend_api.extended import Part, Span
from pytest_halprof.profiler.call_tree import Branch, History


def sampling_error(duration: float, hits: float, samples: float) -> float:
    """The standard error of a share. One hit and one miss are added, so that it is never 0."""
    share = (hits + 1) / (samples + 2)
    return duration * sqrt(share * (1 - share) / (samples + 1))


class _Place:
    """The spans in one place of one pipeline."""

    def __init__(self, owner: Branch | None) -> None:
        self.owner = owner
        self.spans = Branch()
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


class SampledTimes:
    def __init__(self) -> None:
        self._pipelines: dict[tuple[Branch, ...], dict[Hashable, _Place]] = {}

    def __bool__(self) -> bool:
        return bool(self._pipelines)

    def add(self, branches: Mapping[Part, Branch], spans: Sequence[Span], is_kept: bool) -> None:
        if not branches:
            return
        places = self._pipelines.setdefault(tuple(branches.values()), {})
        for span in spans if is_kept else ():
            if span.samples is None and span.owner is None:
                continue
            if span.place not in places:
                places[span.place] = _Place(span.owner and branches[span.owner])
            place = places[span.place]
            place.spans.nanoseconds += span.nanoseconds
            place.spans.on_device += span.nanoseconds * span.on_device
            place.spans.faults += span.faults
            for part, hits in (span.samples or {}).items():
                branch = part and branches[part]
                place.hits[branch] = place.hits.get(branch, 0) + hits

    def keep(self, round_number: int) -> None:
        for places in self._pipelines.values():
            for place in places.values():
                place.spans.keep(round_number, None)
                place.spans.reset()

    def share_out(self, rounds: int) -> None:
        """Sets each branch's `sampled` and `sampling_error_ns` anew, for all rounds so far."""
        for branch in (branch for branches in self._pipelines for branch in branches):
            branch.sampled = History(*(array("q", [0] * rounds) for _ in History._fields))
            branch.sampling_error_ns = 0
        for branches, places in self._pipelines.items():
            unsampled = set(branches)
            for place in places.values():
                for branch, share in place.shares().items():
                    _give(branch, share, place.spans.history, place.error_ns(branch, rounds))
                    unsampled.discard(branch)
            # No samples means unmeasured, not free: it could lie in any of the spans.
            for branch in unsampled:
                errors = (place.error_ns(branch, rounds) for place in places.values())
                branch.sampling_error_ns = hypot(branch.sampling_error_ns, max(errors, default=0))


def _give(branch: Branch, share: float, spans: History, error_ns: float) -> None:
    branch.sampling_error_ns = hypot(branch.sampling_error_ns, error_ns)
    for column in ("nanoseconds", "on_device", "faults"):
        received = getattr(branch.sampled, column)
        for index, figure in enumerate(getattr(spans, column)):
            received[index] += round(share * figure)
