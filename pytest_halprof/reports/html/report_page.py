"""The page of one run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_halprof.model.results import Profile, Results
from pytest_halprof.model.timeline import MOST_EVENTS
from pytest_halprof.reports import prose, suite
from pytest_halprof.reports.html.distribution import distribution
from pytest_halprof.reports.html.flame_graph import FlameGraph, flame_graphs
from pytest_halprof.reports.html.templates import render_page
from pytest_halprof.reports.html.timeline_chart import Timeline, alive_at_peak, timeline_chart
from pytest_halprof.reports.lines import title
from pytest_halprof.reports.standing import causes, is_alarming, ranked, standing
from pytest_halprof.reports.table import Row, table_rows, wall_row

_MOST_OPEN, _MOST_CHANGES, _MOST_NAMED = 3, 20, 3
# The first tests are shown whole. The others share a fixed amount, so that the page opens quickly.
_WHOLE_TESTS, _MOST_ROWS, _FEWEST_ROWS = 5, 400, 10
_SHARED_ROWS, _SHARED_EVENTS = 10_000, 150_000


class Section(NamedTuple):
    profile: Profile
    is_open: bool
    rows: list[Row]
    longest_s: float
    flame_graphs: list[FlameGraph]
    timeline: Timeline | None


def render_html(results: Results) -> str:
    profiles = ranked(results.tests)
    changes = suite.changes(profiles)
    one_of_each = [c.profiles[0] for c in changes if is_alarming(c.profiles[0])]
    opened = one_of_each[:_MOST_OPEN] or profiles * (len(profiles) <= _MOST_OPEN)
    return render_page(
        "report.html",
        ("elements.js", "flame_graph.js", "timeline.js"),
        results=results,
        sections=_sections(profiles, opened),
        standings=Counter(map(standing, profiles)),
        changes=changes,
        anchors={(profile.id, profile.label): f"t{n}" for n, profile in enumerate(profiles)},
        columns=suite.columns(profiles)[1:],
        most_changes=_MOST_CHANGES,
        most_named=_MOST_NAMED,
        cells=suite.cells,
        prose=prose,
        title=title,
        causes=causes,
        is_alarming=is_alarming,
        alive_at_peak=alive_at_peak,
        distribution=distribution,
    )


def _sections(profiles: Sequence[Profile], opened: Sequence[Profile]) -> Iterator[Section]:
    for index, profile in enumerate(profiles):
        is_open = any(profile is other for other in opened)
        sharing = 1 if is_open or index < _WHOLE_TESTS else len(profiles)
        rows = min(max(_SHARED_ROWS // sharing, _FEWEST_ROWS), _MOST_ROWS)
        slots = (*profile.slots, *profile.totals)
        yield Section(
            profile,
            is_open,
            [*[wall_row(profile)] * bool(profile.rounds), *table_rows(profile, rows)],
            max(time or 0 for slot in slots for time in (slot.time_s, slot.baseline_time_s)) or 1,
            flame_graphs(profile, rows),
            timeline_chart(profile, min(_SHARED_EVENTS // sharing + 1, MOST_EVENTS)),
        )
