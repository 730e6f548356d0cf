"""The report of one run: a table for each measurement, regressions first, then a summary."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from typing import TextIO

from tabulate import tabulate

from pytest_halprof.model.results import Profile, Results
from pytest_halprof.reports.lines import Line, title
from pytest_halprof.reports.prose import blind_spots, notable_remarks, overview, remarks, summary
from pytest_halprof.reports.standing import headline, is_alarming, ranked, standing
from pytest_halprof.reports.table import Row, table_rows, without_minor_funcs
from pytest_halprof.text import counted, printable

MOST_TABLES = 20
_HEADER = Row(
    "", time="time", host="host", share="share", calls="count", size="bytes", baseline="baseline"
)
_COLUMNS = ("name", "site", "time", "host", "share", "calls", "size", "baseline", "verdict")
_WORDS = ("name", "site", "verdict")
_DROPPED_FIRST = ("verdict", "share", "host", "site", "baseline")
_OF_TIMES = ("time", "share", "baseline")
_SHORTEST_NAME = 12


def terminal_width(stream: TextIO | None = None) -> int | None:
    """None for a log or a pipe, where no line is too long."""
    return shutil.get_terminal_size().columns if (stream or sys.stdout).isatty() else None


def render(results: Results, width: int | None = None, in_full: bool = False) -> Iterator[Line]:
    """`width` is that of the terminal, if there is one."""
    profiles = ranked(results.tests)
    is_brief = len(profiles) > MOST_TABLES and not in_full
    alarming = list(filter(is_alarming, profiles))
    if is_brief and alarming:
        yield Line(f"{len(alarming):,} of {len(profiles):,} failed or regressed:", "bad")
        for profile in alarming:
            yield Line(f"  {title(profile.id, profile.label)}: {headline(profile)}")
        yield Line("")
    shown = alarming[:MOST_TABLES] if is_brief else profiles
    for profile in shown:
        yield from _render_profile(profile, width, in_full)
        yield Line("")
    if hidden := profiles[len(shown) :]:
        yield from _gathered_remarks(hidden)
        yield Line(f"Add -v for {counted(len(hidden), 'more table')}.")
    yield from blind_spots(results.tests)
    yield from summary(results)


def render_alone(profile: Profile, width: int | None = None, in_full: bool = False) -> list[Line]:
    """A script's report: one table, with no summary of a run."""
    return [*_render_profile(profile, width, in_full), *blind_spots([profile])]


def _render_profile(profile: Profile, width: int | None, in_full: bool) -> Iterator[Line]:
    yield Line(title(profile.id, profile.label), "heading")
    yield overview(profile)
    rows = list(table_rows(profile))
    shown = rows if in_full else without_minor_funcs(rows)
    yield from _table([_HEADER, *shown], width, has_times=bool(profile.rounds))
    if hidden := len(rows) - len(shown):
        why = ", each under 1% of the time" if profile.rounds else ""
        yield Line(f"Add -v for {counted(hidden, 'more row')}{why}.")
    yield from remarks(profile)


def _gathered_remarks(profiles: Sequence[Profile]) -> Iterator[Line]:
    """What was said about the tests whose tables are left out, once each."""
    tests: dict[Line, list[str]] = {}
    for profile in profiles:
        is_better = standing(profile) == "improved"
        for line in notable_remarks(profile) + [Line("improved", "good")] * is_better:
            tests.setdefault(line, []).append(title(profile.id, profile.label))
    for line, names in sorted(tests.items(), key=lambda pair: -len(pair[1]))[:MOST_TABLES]:
        yield line
        yield Line(f"  in {names[0]}{f' and {len(names) - 1:,} more' if names[1:] else ''}")
    if len(tests) > MOST_TABLES:
        yield Line(f"and {counted(len(tests) - MOST_TABLES, 'more remark')}", "doubtful")


def _table(rows: list[Row], width: int | None, has_times: bool) -> Iterator[Line]:
    """Too wide, it moves the verdicts under their rows, then drops columns, then cuts names."""
    rows = [row._replace(name="  " * row.depth + printable(row.name)) for row in rows]
    columns = [column for column in _COLUMNS if has_times or column not in _OF_TIMES]
    if not any(row.host for row in rows[1:]):
        columns.remove("host")
    texts = _tabulated(rows, columns)
    for column in _DROPPED_FIRST:
        if column in columns and width is not None and max(map(len, texts)) > width:
            columns.remove(column)
            texts = _tabulated(rows, columns)
    if width is not None and (excess := max(map(len, texts)) - width) > 0:
        room = max(max(len(row.name) for row in rows) - excess, _SHORTEST_NAME)
        texts = _tabulated([row._replace(name=_cut(row.name, room)) for row in rows], columns)
    for text, row in zip(texts, rows, strict=True):
        yield Line(text, row.tone)
        if row.verdict and "verdict" not in columns:
            yield Line(f"{'  ' * min(row.depth + 1, 3)}^ {row.verdict}", row.tone)


def _tabulated(rows: list[Row], columns: list[str]) -> list[str]:
    table = tabulate(
        [[printable(getattr(row, column)) for column in columns] for row in rows],
        tablefmt="plain",
        colalign=["left" if column in _WORDS else "right" for column in columns],
        disable_numparse=True,
        preserve_whitespace=True,
    )
    return [text.rstrip() for text in table.split("\n")]


def _cut(name: str, room: int) -> str:
    """In the middle, since names in one table tend to differ at their ends."""
    if len(name) <= room:
        return name
    name = " " * min(len(name) - len(name.lstrip()), room // 4) + name.lstrip()
    return name if len(name) <= room else f"{name[: room // 2 - 1]}..{name[1 - (room + 1) // 2 :]}"
