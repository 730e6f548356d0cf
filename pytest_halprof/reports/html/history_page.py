"""The page that plots the baselines' history."""

from collections.abc import Iterator
from typing import NamedTuple

from pytest_halprof.model.history import Change, Commit, History, HistoryOfTest, Metric
from pytest_halprof.reports.history import change_lines, has_changed, history_summary, metric_words
from pytest_halprof.reports.html.templates import render_page
from pytest_halprof.reports.lines import Tone, figure_words, title

_WIDTH, _HEIGHT = 300, 80
_MOST_PLOTS, _MOST_OPEN = 24, 10


class Point(NamedTuple):
    x: float
    y: float
    tone: Tone
    description: str


class Plot(NamedTuple):
    """Its axes run from 0 to `highest`, and over all the commits to the baselines."""

    name: str
    highest: str
    line: str
    points: list[Point]


def render_history_page(history: History) -> str:
    places = {commit: index for index, commit in enumerate(history.commits)}
    return render_page(
        "history.html",
        (),
        history=history,
        tests=sorted(history.tests, key=lambda test: not has_changed(test)),
        summary=history_summary(history),
        plots=lambda test: list(_plots(test, places)),
        most_open=_MOST_OPEN,
        width=_WIDTH,
        height=_HEIGHT,
        title=title,
        has_changed=has_changed,
        change_lines=change_lines,
    )


def _plots(test: HistoryOfTest, places: dict[Commit, int]) -> Iterator[Plot]:
    series: dict[Metric, list[tuple[Commit, Change]]] = {}
    for commit, changes in test.changes:
        for change in changes:
            series.setdefault(change.metric, []).append((commit, change))
    moving = (m for m, steps in series.items() if len({c.after for _, c in steps} - {None}) > 1)
    for metric in sorted(moving, key=lambda metric: metric.is_detail)[:_MOST_PLOTS]:
        yield _plot(metric_words(metric), series[metric], places)


def _plot(name: str, steps: list[tuple[Commit, Change]], places: dict[Commit, int]) -> Plot:
    unit, highest = steps[0][1].metric.unit, max(change.after or 0 for _, change in steps)
    line, points = [], []
    for commit, (_, before, after, _) in steps:
        x = round(places[commit] / max(len(places) - 1, 1) * _WIDTH, 1)
        if after is None:
            line.append(f"H{x}")
            continue
        y = round((1 - after / highest) * _HEIGHT, 1)
        line.append(f"M{x} {y}" if before is None else f"H{x}V{y}")
        tone: Tone = "plain" if before is None else "bad" if after > before else "good"
        points.append(Point(x, y, tone, f"{figure_words(unit, after)[0]} at {commit}"))
    line += [f"H{_WIDTH}"] * (steps[-1][1].after is not None)
    return Plot(name, figure_words(unit, highest)[0], "".join(line), points)
