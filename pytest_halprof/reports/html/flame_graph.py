"""A flame graph for the time and for each count, coloured by change against the baseline."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from pytest_halprof.model.call_paths import SEPARATOR, by_path, shortened, steps_to
from pytest_halprof.model.counts import COUNTS, Count
from pytest_halprof.model.figures import highest
from pytest_halprof.model.measured import add_rounds
from pytest_halprof.model.results import Profile, slowdown_s
from pytest_halprof.reports.call_tree import frames_of, weightiest
from pytest_halprof.reports.lines import figure_words, where
from pytest_halprof.reports.table import frame_row, wall_row
from pytest_halprof.text import printable

_Path = tuple[str, ...]
_ALL = "all"


class Box(NamedTuple):
    name: str
    parent: int | None
    size: float
    colour: str
    """A verdict, or `blamed` where the change starts."""
    change: str
    """Short enough to stand in the box."""
    details: str


class FlameGraph(NamedTuple):
    measure: str
    has_regressed: bool
    boxes: list[Box]
    """The first holds the rest, and each comes after its parent."""


def flame_graphs(profile: Profile, most_boxes: int) -> list[FlameGraph]:
    """Those that have regressed come first."""
    graphs = [_of_count(profile, count, most_boxes) for count in _drawn_counts(profile)]
    graphs = [*_of_time(profile, most_boxes), *graphs]
    has_cause = {c.count for c in profile.count_changes if c.verdict == "regressed"}
    # A count is exact, and is the likelier cause of a time.
    return sorted(
        graphs, key=lambda g: (not g.has_regressed, bool(has_cause) and g.measure == "time")
    )


def path_amounts(profile: Profile, name: str) -> dict[str, tuple[int, str]]:
    """The most that each call path adds to a count in one call, and the path's last line."""
    amounts = {}
    for path, tallies in by_path(profile, (t for t in profile.tallies if t.count == name)).items():
        series = [tally.amounts for tally in tallies]
        steps = shortened(steps_to(profile.steps, max(tallies, key=lambda t: max(t.amounts))))
        lines = [f"{step.file}:{step.line}" for step in steps if step.file]
        amounts[path] = max(add_rounds(series, max(map(len, series)))), "".join(lines[-1:])
    return amounts


def stored_amounts(profile: Profile, name: str) -> dict[str, int] | None:
    """By call path. None unless the count has changed, and the baseline has its paths."""
    for change in (change for change in profile.count_changes if change.count == name):
        rows = profile.baseline_paths.items()
        stored = {path: highest(row[name]) for path, row in rows if name in row}
        if stored or change.causes or not highest(change.baseline):
            return stored
    return None


def _drawn_counts(profile: Profile) -> Iterator[Count]:
    tallied = {tally.count for tally in profile.tallies if any(tally.amounts)}
    return (count for name, count in COUNTS.items() if name in tallied)


def _of_time(profile: Profile, most: int) -> Iterator[FlameGraph]:
    frames = frames_of(profile, folds=True) if profile.rounds else []
    whole = sum(frame.slot.time_s or 0 for frame in frames if frame.parent is None)
    if not whole:
        return
    wall = wall_row(profile)
    details = ", ".join(filter(None, (f"wall time {wall.time}", wall.verdict)))
    boxes = [Box(_ALL, None, whole, profile.totals[-1].time_verdict or "", "", details)]
    places: dict[int | None, int] = {None: 0}
    for index in sorted(weightiest(frames, most)):
        frame, row = frames[index], frame_row(profile, frames[index])
        slot, places[index] = frame.slot, len(boxes)
        verdict = (slot.time_verdict or "") if profile.baseline == "times" else ""
        baseline = f"baseline {row.baseline}" * (slot.baseline_time_s is not None)
        facts = ", ".join(filter(None, (row.time, baseline, f"count {row.calls}", row.verdict)))
        lost = slowdown_s(slot) * (slot.blamed or verdict == "regressed")
        boxes.append(
            Box(
                printable(row.name),
                places[frame.parent],
                float(f"{slot.time_s or 0:.4g}"),
                "blamed" if slot.blamed else verdict,
                f"+{figure_words('seconds', lost)[0]}" if lost > 0 else "",
                printable(facts + where(slot.sites)),
            )
        )
    yield FlameGraph("time", any(box.colour in ("blamed", "regressed") for box in boxes), boxes)


def _of_count(profile: Profile, count: Count, most: int) -> FlameGraph:
    amounts, stored = path_amounts(profile, count.name), stored_amounts(profile, count.name)
    own = {path: amount for path, (amount, _) in amounts.items()}
    now, before = _with_callers(own), _with_callers(own if stored is None else stored)
    weightiest_first = sorted(now, key=lambda p: (-abs(now[p] - before[p]), -now[p], len(p)))
    shown = {path[:end] for path in weightiest_first[:most] for end in range(len(path) + 1)}
    paths = [path for path in now if path in shown]
    places = {path: index for index, path in enumerate(paths)}

    def box(path: _Path) -> Box:
        text, gain = SEPARATOR.join(path), now[path] - before[path]
        figure, stored_figure = figure_words(count.unit, now[path], before[path])
        is_source = gain > 0 and own.get(text, 0) > (stored or {}).get(text, 0)
        facts = [figure, f"baseline {stored_figure}" if gain else ""]
        facts += (f"at {line}" for line in amounts.get(text, (0, ""))[1:] if line)
        return Box(
            printable(path[-1]) if path else _ALL,
            places[path[:-1]] if path else None,
            now[path],
            "blamed" if is_source else "regressed" if gain > 0 else "improved" if gain else "",
            f"{'+' if gain > 0 else '-'}{figure_words(count.unit, abs(gain))[0]}" if gain else "",
            printable(", ".join(filter(None, facts))),
        )

    changes = (c for c in profile.count_changes if c.count == count.name)
    has_regressed = any(change.verdict == "regressed" for change in changes)
    return FlameGraph(count.words, has_regressed, list(map(box, paths)))


def _with_callers(amounts: dict[str, int]) -> Counter[_Path]:
    """Each path comes after its callers."""
    sums = Counter[_Path]()
    for text, amount in amounts.items():
        path = tuple(text.split(SEPARATOR))
        for end in range(len(path) + 1):
            sums[path[:end]] += amount
    return sums
