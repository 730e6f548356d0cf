"""The report of one run: tables where a time has regressed, a line for each test, a summary."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from typing import TextIO

from tabulate import tabulate

from pytest_halprof.model.results import Profile, Results
from pytest_halprof.reports import suite
from pytest_halprof.reports.lines import TONES, Line, title
from pytest_halprof.reports.prose import blind_spots, notable_remarks, overview, remarks, summary
from pytest_halprof.reports.standing import all_findings, is_alarming, ranked
from pytest_halprof.reports.table import Row, table_rows
from pytest_halprof.text import counted, printable

_MOST_TABLES, _MOST_TESTS, _MOST_REMARKS = 5, 200, 20
_FUNCS_OF_A_TEST, _FUNCS_OF_A_SCRIPT = 12, 30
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
    for profile in profiles if in_full else [*filter(_needs_table, profiles)][:_MOST_TABLES]:
        rows = list(table_rows(profile)) if in_full else _without_steady_counts(profile)
        yield from _render_profile(profile, rows, width)
        yield from remarks(profile) if in_full else ()
        yield Line("")
    if profiles and not in_full:
        yield from _test_lines(profiles, width)
        yield from _gathered_remarks(profiles)
    yield from blind_spots(results.tests)
    yield from summary(results)


def render_alone(profile: Profile, width: int | None = None, in_full: bool = False) -> list[Line]:
    """A script's report: one table, with no summary of a run."""
    rows = list(table_rows(profile, None if in_full else _FUNCS_OF_A_SCRIPT))
    return [*_render_profile(profile, rows, width), *remarks(profile), *blind_spots([profile])]


def _needs_table(profile: Profile) -> bool:
    """A time is read beside the others. Of a count, the failure tells all."""
    exceeded = (budget for budget in profile.budgets if budget.outcome == "exceeded")
    return any(budget.measure == "max_time" for budget in exceeded) or any(
        slot.time_verdict == "regressed" for slot in profile.slots
    )


def _without_steady_counts(profile: Profile) -> list[Row]:
    rows = list(table_rows(profile, _FUNCS_OF_A_TEST))
    start = next((i for i, row in enumerate(rows) if row == Row("counts")), len(rows))
    changed = [row for row in rows[start:] if row.tone != "plain"]
    return rows[: start + bool(changed)] + changed


def _render_profile(profile: Profile, rows: list[Row], width: int | None) -> Iterator[Line]:
    yield Line(title(profile.id, profile.label), "heading")
    yield overview(profile)
    yield from _table([_HEADER, *rows], width, has_times=bool(profile.rounds))


def _test_lines(profiles: Sequence[Profile], width: int | None) -> Iterator[Line]:
    """The names come last, so that a long one moves no column."""
    shown = profiles[:_MOST_TESTS]
    cells, columns = list(map(suite.cells, shown)), suite.columns(shown)
    names = ["test", *(title(profile.id, profile.label) for profile in shown)]
    while True:
        table = tabulate(
            [columns, *([row[column] for column in columns] for row in cells)],
            tablefmt="plain",
            colalign=["left", *["right"] * len(columns[1:])],
            disable_numparse=True,
        ).split("\n")
        widest = max(map(len, table))
        if (
            width is None
            or len(columns) < 3
            or widest + min(max(map(len, names)), width // 2) + 2 <= width
        ):
            break
        columns.remove(next(column for column in suite.LEAST_NEEDED_FIRST if column in columns))
    header, *texts = (f"{text:{widest}}  {name}" for text, name in zip(table, names, strict=True))
    yield Line(header)
    for profile, row, text in zip(shown, cells, texts, strict=True):
        yield Line(text, "bad" if is_alarming(profile) else TONES.get(row["result"], "plain"))
        if is_alarming(profile) and not profile.failures:  # Or else its failure says so.
            yield Line(f"  {all_findings(profile)[0].sentence}")
    if hidden := len(profiles) - len(shown):
        yield Line(f"Add -v for {counted(hidden, 'more test')}.")


def _gathered_remarks(profiles: Sequence[Profile]) -> Iterator[Line]:
    """Once each, and not those that a failure has made."""
    tests: dict[Line, list[str]] = {}
    for profile in profiles:
        for line in notable_remarks(profile):
            if line.tone != "bad" or not profile.failures:
                tests.setdefault(line, []).append(title(profile.id, profile.label))
    for line, names in sorted(tests.items(), key=lambda pair: -len(pair[1]))[:_MOST_REMARKS]:
        yield line
        if len(profiles) > 1:
            yield Line(f"  in {names[0]}{f' and {len(names) - 1:,} more' if names[1:] else ''}")
    if len(tests) > _MOST_REMARKS:
        yield Line(f"Add -v for {counted(len(tests) - _MOST_REMARKS, 'more remark')}.", "doubtful")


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
