"""The call paths that lead to counted events, as baselines and failures name them."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.figures import ByCount, Figures, figure_of
from pytest_halprof.model.measured import Measured, Step, Tally, add_rounds
from pytest_halprof.model.names import folded

SEPARATOR = " > "
_NO_FRAME = "<no Python code>"


def steps_to(steps: Sequence[Step], tally: Tally) -> list[Step]:
    """Outermost first."""
    found, index = [], tally.step
    while index is not None:
        found.append(steps[index])
        index = steps[index].parent
    return found[::-1]


def passing_through(
    steps: Sequence[Step], tallies: Iterable[Tally], func_ids: Collection[str | None]
) -> Iterator[Tally]:
    inside: dict[int | None, bool] = {None: False}
    for index, step in enumerate(steps):
        inside[index] = inside[step.parent] or step.func_id in func_ids
    return (tally for tally in tallies if inside[tally.step])


def series_inside(
    measured: Measured, name: str, func_ids: Collection[str | None]
) -> tuple[int, ...] | None:
    """A count in each call, inside these funcs. A peak is over what was in use as they began."""
    calls = len(measured.count_series[name])
    if name == "peak_bytes":
        slots = {
            i for i, s in enumerate(measured.slots) if s.kind == "func" and s.func_id in func_ids
        }
        peaks = [node.peak_bytes for node in measured.tree if node.slot in slots]
        known = [add_rounds([peak], calls) for peak in peaks if peak]
        return tuple(map(max, zip(*known, strict=True))) or None
    tallies = passing_through(measured.steps, measured.tallies, func_ids)
    return tuple(add_rounds([tally.amounts for tally in tallies if tally.count == name], calls))


def shortened(steps: Iterable[Step]) -> list[Step]:
    """With repeated layers folded, and without the steps that the next one implies."""
    kept: list[Step] = []
    for step in (step for step in steps if not step.is_op):
        name, last = folded(step.name), kept[-1] if kept else None
        if last and last.file is None and name.rpartition(".")[2] == "forward":
            name = last.name
        if last and f"{name}.".startswith(last.name.removesuffix(".backward") + "."):
            kept.pop()
        kept.append(replace(step, name=name))
    return kept or [Step(_NO_FRAME)]


def path_text(steps: Iterable[Step]) -> str:
    return SEPARATOR.join(step.name for step in steps)


def by_path(measured: Measured, tallies: Iterable[Tally]) -> dict[str, list[Tally]]:
    texts: dict[int | None, str] = {}
    groups: dict[str, list[Tally]] = {}
    for tally in tallies:
        if tally.step not in texts:
            texts[tally.step] = path_text(shortened(steps_to(measured.steps, tally)))
        groups.setdefault(texts[tally.step], []).append(tally)
    return groups


def by_op(measured: Measured, tallies: Iterable[Tally]) -> dict[str, list[Tally]]:
    """In the order in which the ops first ran."""
    groups: dict[str, list[Tally]] = {}
    for tally in tallies:
        if tally.step is not None and (step := measured.steps[tally.step]).is_op:
            groups.setdefault(step.name, []).append(tally)
    return groups


def compared_calls(measured: Measured, name: str, calls: int | None) -> int:
    """How much of a count's series lies in the first `calls` counted calls."""
    surplus = max((measured.counted_calls or 0) - calls, 0) if calls else 0
    return max(len(measured.count_series.get(name, ())) - surplus, 1)


def figures_of(measured: Measured, calls: int | None = None) -> Figures:
    """Of the counts that were observed, in no more than the first `calls` counted calls."""
    observed = {name: most for name in COUNTS if (most := measured.counts.get(name)) is not None}
    lengths = {name: compared_calls(measured, name, calls) for name in observed}

    def figures(series: dict[str, tuple[int, ...]]) -> ByCount:
        return {n: figure_of(series[n][: lengths[n]]) for n in observed if series.get(n)}

    def table(groups: dict[str, list[Tally]]) -> dict[str, ByCount]:
        rows = {}
        for key, tallies in sorted(groups.items()):
            amounts = {name: [t.amounts for t in tallies if t.count == name] for name in observed}
            sums = {n: tuple(add_rounds(each, lengths[n])) for n, each in amounts.items() if each}
            if row := figures({name: series for name, series in sums.items() if any(series)}):
                rows[key] = row
        return rows

    return Figures(
        counts={**observed, **figures(measured.count_series)},
        regions={name: figures(series) for name, series in sorted(measured.regions.items())},
        paths=table(by_path(measured, measured.tallies)),
        ops=table(by_op(measured, measured.tallies)),
    )
