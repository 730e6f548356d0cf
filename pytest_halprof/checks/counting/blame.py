"""Finds the call paths that explain a count, and the step at which each leaves the baseline's."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

from pytest_halprof.model.call_paths import (
    SEPARATOR,
    by_op,
    by_path,
    compared_calls,
    passing_through,
    shortened,
    steps_to,
)
from pytest_halprof.model.figures import Figure, Figures, figure_of, highest, summed
from pytest_halprof.model.measured import Measured, Site, Step, Tally, add_rounds, region_funcs
from pytest_halprof.model.results import Cause, Move

_MOST_CAUSES = 8
_Place = tuple[tuple[str, ...], tuple[Site, ...], tuple[Site, ...]]
"""The first three fields of a `Cause`."""


class Blame:
    def __init__(
        self, measured: Measured, stored: Figures | None = None, calls: int | None = None
    ) -> None:
        self._measured, self._stored, self._calls = measured, stored, calls

    def causes(self, name: str, region: str | None) -> tuple[Cause, ...]:
        if self._calls is None:  # A baseline that has no paths.
            return ()
        measured = self._measured
        tallies: Iterable[Tally] = measured.tallies
        if region is not None:
            funcs = region_funcs(measured.slots, region)
            tallies = passing_through(measured.steps, tallies, funcs)
        tallies = [tally for tally in tallies if tally.count == name]
        return *self._ops(name, tallies if region is None else []), *self.among(name, tallies)

    def among(self, name: str, tallies: Iterable[Tally]) -> tuple[Cause, ...]:
        """The paths that have gained, most first."""
        calls = compared_calls(self._measured, name, self._calls)
        amounts: dict[tuple[str, _Place, Figure | None], list[tuple[int, ...]]] = {}
        for path, group in by_path(self._measured, (t for t in tallies if t.count == name)).items():
            figure = figure_of(add_rounds([tally.amounts for tally in group], calls))
            before = self._stored.paths.get(path, {}).get(name, 0) if self._stored else None
            gain = summed(figure, calls) - summed(before or 0, calls)
            if gain > 0 or highest(figure) > highest(before or 0):
                # New paths that differ only above the place where they start read the same.
                key = "" if before == 0 else path, self._place(group, is_new=before == 0), before
                amounts.setdefault(key, []).extend(tally.amounts for tally in group)
        causes = [
            Cause(*place, figure_of(add_rounds(series, calls)), before)
            for (_, place, before), series in amounts.items()
        ]
        return tuple(_most_gained_first(causes, calls)[:_MOST_CAUSES])

    def moves(self, name: str, now: Figures) -> Iterator[Move]:
        """The largest, unless one path only has a step more, as when a helper is extracted."""
        gains, stored = Counter[str](), self._stored or Figures()
        for sign, figures in ((1, now), (-1, stored)):
            for path, counts in figures.paths.items():
                gains[path] += sign * highest(counts.get(name, 0))
        ranked = gains.most_common()
        if ranked and (amount := min(ranked[0][1], -ranked[-1][1])) > 0:
            source, destination = _differing(*(ranked[i][0].split(SEPARATOR) for i in (-1, 0)))
            if source and destination:
                yield Move(name, amount, SEPARATOR.join(source), SEPARATOR.join(destination))

    def widened(self) -> Iterator[tuple[str, int, int, Cause]]:
        """Each op whose bytes have moved to a wider float, with its bytes now and before."""
        measured, stored = self._measured, self._stored or Figures()
        if measured.counts.get("op_bytes") is None or not stored.ops:
            return
        causes = {cause.steps[0]: cause for cause in self._op_causes("op_bytes", measured.tallies)}
        now = {label: highest(cause.figure) for label, cause in causes.items()}
        before = {label: highest(row.get("op_bytes", 0)) for label, row in stored.ops.items()}
        for label, cause in causes.items():
            op = label.partition("[")[0]
            old = {other: size for other, size in before.items() if other.startswith(f"{op}[")}
            has_left_narrower = any(
                0 < _float_bits(other) < _float_bits(label) and now.get(other, 0) < size
                for other, size in old.items()
            )
            if has_left_narrower and now[label] > old.get(label, 0):
                new = (size for other, size in now.items() if other.startswith(f"{op}["))
                yield op, sum(new), sum(old.values()), cause

    def _ops(self, name: str, tallies: list[Tally]) -> Iterator[Cause]:
        """The first that is new, where a wider type begins, and the one that has gained most."""
        calls = compared_calls(self._measured, name, self._calls)
        every = self._op_causes(name, tallies) if self._stored and self._stored.ops else ()
        causes = [c for c in every if summed(c.figure, calls) > summed(c.baseline or 0, calls)]
        ranked = _most_gained_first(causes, calls)
        yield from dict.fromkeys([cause for cause in causes if not cause.baseline][:1] + ranked[:1])

    def _op_causes(self, name: str, tallies: Iterable[Tally]) -> Iterator[Cause]:
        stored, calls = self._stored or Figures(), compared_calls(self._measured, name, self._calls)
        for op, group in by_op(self._measured, tallies).items():
            figure = figure_of(add_rounds([tally.amounts for tally in group], calls))
            routes = (shortened(steps_to(self._measured.steps, tally)) for tally in group)
            lines = _sites(last for route in routes for last in [s for s in route if s.file][-1:])
            yield Cause((op,), lines, lines, figure, stored.ops.get(op, {}).get(name, 0))

    def _place(self, tallies: list[Tally], is_new: bool) -> _Place:
        """The tallies have one path, and differ in their lines."""
        largest_first = sorted(tallies, key=lambda tally: -sum(tally.amounts) / len(tally.amounts))
        routes = [shortened(steps_to(self._measured.steps, tally)) for tally in largest_first]
        names, columns = [step.name for step in routes[0]], list(zip(*routes, strict=False))
        lines = list(map(_sites, columns))
        known = 0
        while known < len(names) and SEPARATOR.join(names[: known + 1]) in self._known:
            known += 1
        located = [index for index, sites in enumerate(lines) if sites]
        if is_new:
            start = max((index for index in located if index < known), default=0)
        else:  # The new line is most likely where the path runs through several.
            start = next((index for index in located if len(lines[index]) > 1), 0)
        return tuple(names[start:]), lines[start], lines[located[-1]] if located else ()

    @cached_property
    def _known(self) -> set[str]:
        """How the baseline's paths begin. `layers.*.mlp` implies `layers.*`."""
        paths = self._stored.paths if self._stored else ()
        ends = (".", SEPARATOR)
        starts = {path[:i] for path in paths for i in range(len(path)) if path.startswith(ends, i)}
        return {*paths, *starts}


def _most_gained_first(causes: list[Cause], calls: int) -> list[Cause]:
    return sorted(causes, key=lambda c: summed(c.baseline or 0, calls) - summed(c.figure, calls))


def _float_bits(label: str) -> int:
    """Of the widest float in a label such as `mul[float16, float32]`."""
    return max(map(int, re.findall(r"float(\d+)", label.partition("[")[2])), default=0)


def _sites(steps: Iterable[Step]) -> tuple[Site, ...]:
    return tuple(dict.fromkeys(Site(step.file, step.line or 0) for step in steps if step.file))


def _differing(first: list[str], second: list[str]) -> tuple[list[str], list[str]]:
    """Without the steps that both begin or end with."""
    for end in (0, -1):
        while first and second and first[end] == second[end]:
            del first[end], second[end]
    return first, second
