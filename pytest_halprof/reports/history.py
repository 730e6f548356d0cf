"""The history of the baselines, in words."""

from collections.abc import Iterator, Sequence

from pytest_halprof.model.history import Change, History, HistoryOfTest, Metric
from pytest_halprof.reports.lines import Line, figure_words, speed_words, title
from pytest_halprof.text import counted

_MOST_DETAILS, _MOST_NAMED = 3, 6


def render_history(history: History, in_full: bool) -> Iterator[Line]:
    """Of several tests, those that have never changed are only counted."""
    shows_all = in_full or len(history.tests) == 1
    shown = [test for test in history.tests if shows_all or has_changed(test)]
    for test in shown:
        yield Line(title(test.id, test.label), "heading")
        for commit, changes in reversed(test.changes):
            yield Line(f"  {commit}")
            yield from (Line(f"    {t}", tone) for t, tone in change_lines(changes, in_full))
        yield Line("")
    yield from (Line(f"note: {note}") for note in history.notes)
    yield Line(history_summary(history) + " Add -v for the others." * (shown != history.tests))


def history_summary(history: History) -> str:
    changed = sum(map(has_changed, history.tests))
    return (
        f"{changed:,} of {counted(len(history.tests), 'baseline')} changed, in the "
        f"{counted(len(history.commits), 'commit')} to their folder."
    )


def has_changed(test: HistoryOfTest) -> bool:
    return len(test.changes) > 1


def change_lines(changes: Sequence[Change], in_full: bool) -> Iterator[Line]:
    moved = [change for change in changes if None not in (change.before, change.after)]
    details = sorted((change for change in moved if change.metric.is_detail), key=_size)[::-1]
    yield from (_moved(change) for change in moved if not change.metric.is_detail)
    yield from map(_moved, details if in_full else details[:_MOST_DETAILS])
    if not in_full and (more := len(details[_MOST_DETAILS:])):
        yield Line(f"and the times of {more:,} more")
    yield from _listing("recorded", [c for c in changes if c.before is None], in_full)
    yield from _listing("removed", [c for c in changes if c.after is None], in_full)


def metric_words(metric: Metric) -> str:
    return metric.name + _place(metric)


def _moved(change: Change) -> Line:
    before, after = change.before or 0, change.after or 0
    figures = " -> ".join(figure_words(change.metric.unit, before, after))
    if change.metric.unit == "seconds" and before:
        figures += f" ({speed_words(after / before)})"
    path = f", in {change.path}" * bool(change.path)
    text = f"{metric_words(change.metric)}: {figures}{path}"
    return Line(text, "bad" if after > before else "good")


def _listing(verb: str, changes: Sequence[Change], in_full: bool) -> Iterator[Line]:
    """A line for each place."""
    places: dict[str, list[Change]] = {}
    for change in sorted(changes, key=lambda c: (c.metric.is_detail, not _size(c))):
        places.setdefault(_place(change.metric), []).append(change)
    for place, there in places.items():
        words = [f"{c.metric.name} {figure_words(c.metric.unit, _size(c))[0]}" for c in there]
        named = words if in_full else words[:_MOST_NAMED]
        more = f", and {len(words) - len(named):,} more" * (named != words)
        yield Line(f"{verb}{place}: {', '.join(named)}{more}")


def _place(metric: Metric) -> str:
    place = f" on {metric.place}" * bool(metric.place)
    if metric.backends is None:
        return place
    return f" with {', '.join(metric.backends) or 'no back end'}{place}"


def _size(change: Change) -> float:
    return abs((change.after or 0) - (change.before or 0))
