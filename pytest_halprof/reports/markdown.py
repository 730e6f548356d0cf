"""The report for a pull request. Users' text stands only in code, where it links to nothing."""

import re
import textwrap
from collections.abc import Iterable, Iterator

from pytest_halprof.model.results import Profile, Results
from pytest_halprof.reports.lines import title
from pytest_halprof.reports.prose import blind_spots, notable_remarks, overview, summary
from pytest_halprof.reports.standing import causes, is_alarming, ranked, standing
from pytest_halprof.reports.table import Row, table_rows, wall_row
from pytest_halprof.text import counted, printable
from pytest_halprof.units import format_size

MOST_BYTES = 65_000
"""GitHub refuses a comment of over 65,536 characters."""
_ROOM_FOR_THE_END = 1000
_MOST_ROWS, _MOST_LINES, _MOST_CHARACTERS, _LINE_WIDTH = 60, 24, 500, 110
_SLOT_COLUMNS = "| | Time | Baseline | Count | Bytes | |\n|:--|--:|--:|--:|--:|:--|"
_TEST_COLUMNS = "| Test | | Wall | Baseline | To device | To host |\n|:--|:--|--:|--:|--:|--:|"


def render_markdown(results: Results) -> str:
    """Where all cannot fit, the list of tests gets half of the room, and the causes the rest."""
    profiles = ranked(results.tests)
    alarming = list(filter(is_alarming, profiles))
    start = [_heading(results, len(alarming)), _fenced(line.text for line in summary(results))]
    end = [_fenced(notes)] if (notes := [line.text for line in blind_spots(results.tests)]) else []
    if any(profile.test_passed and profile.failures for profile in alarming):
        end.insert(0, "To accept this run as the baseline: `halprof update --from RESULTS.json`")
    room = MOST_BYTES - _ROOM_FOR_THE_END - _size(*start, *end)
    rows = _as_many_as_fit(map(_test_row, profiles), room // 2)
    room -= _size(*rows)
    worth_a_look = alarming + [p for p in profiles[len(alarming) :] if notable_remarks(p)]
    sections = _as_many_as_fit(map(_section, worth_a_look), room)
    if left_out := len(worth_a_look) - len(sections):
        sections.append(f"There is no room for the details of {left_out:,} more.")
    listing = "\n".join((_TEST_COLUMNS, *rows))
    if left_out := len(profiles) - len(rows):
        listing += f"\n\nThere is no room for {left_out:,} more. The HTML report has them all."
    listed = [_folded(counted(len(profiles), "measurement"), listing, not alarming)] * bool(rows)
    return "\n\n".join((*start, *sections, *listed, *end)) + "\n"


def _heading(results: Results, alarming: int) -> str:
    if alarming:
        return f"## halprof: {alarming:,} of {len(results.tests):,} failed or regressed"
    if results.failed_unmeasured:
        return f"## halprof: {len(results.failed_unmeasured):,} failed without a profile"
    if results.crashed or not results.finished:
        return "## halprof: the run is incomplete"
    if not results.tests:
        return "## halprof: nothing was profiled"
    has_baseline = any(profile.baseline != "none" for profile in results.tests)
    return f"## halprof: {'no regression' if has_baseline else 'no baseline to compare with'}"


def _section(profile: Profile) -> str:
    rows = [wall_row(profile), *table_rows(profile)]
    if len(rows) > _MOST_ROWS:
        rows = [row for row in rows if row.depth < 2 or row.tone != "plain"][:_MOST_ROWS]
        rows.append(Row("Some rows are left out."))
    table = "\n".join((_SLOT_COLUMNS, *map(_slot_row, rows)))
    said = causes(profile).split("\n") if is_alarming(profile) else []
    said += [line.text for line in notable_remarks(profile) if line.text not in said]
    parts = (
        f"### {standing(profile).capitalize()}: {_code(title(profile.id, profile.label))}",
        _fenced(said),
        _folded("Slots", f"{_code(overview(profile).text)}\n\n{table}"),
    )
    return "\n\n".join(parts)


def _slot_row(row: Row) -> str:
    if not (row.slot or row.calls or row.size):
        return _cells(f"**{row.name}**" if row.depth == 0 else f"&emsp;{row.name}", *[""] * 5)
    name = "&emsp;" * min(row.depth, 8) + " ".join(map(_code, filter(None, (row.name, row.site))))
    verdict = f"**{row.verdict}**" if row.verdict and row.tone == "bad" else row.verdict
    return _cells(name, row.time, row.baseline, row.calls, row.size, verdict)


def _test_row(profile: Profile) -> str:
    wall, word = wall_row(profile), standing(profile)
    copies = profile.totals[:-1] or (None, None)
    return _cells(
        _code(title(profile.id, profile.label)),
        f"**{word}**" if is_alarming(profile) else word,
        wall.time,
        wall.baseline,
        *(
            "-" if s is None or s.count is None else f"{s.count:,} ({format_size(s.bytes or 0)})"
            for s in copies
        ),
    )


def _cells(*cells: str) -> str:
    # A table is cut at its bars before code is recognized. A tilde would strike text through.
    escaped = (
        cell.replace("|", r"\|") if "`" in cell else cell.replace("~", r"\~") for cell in cells
    )
    return f"| {' | '.join(escaped)} |"


def _code(text: str) -> str:
    text = _shortened(printable(text))
    ticks = _more_ticks_than_in(text, 1)
    return f"{ticks} {text} {ticks}"


def _fenced(lines: Iterable[str]) -> str:
    given = [_shortened(printable(line)) for line in lines]
    wrapped = (textwrap.fill(line, _LINE_WIDTH, subsequent_indent="    ") for line in given)
    text = "\n".join([*wrapped][:_MOST_LINES] + ["..."] * (len(given) > _MOST_LINES))
    fence = _more_ticks_than_in(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _more_ticks_than_in(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."


def _folded(label: str, body: str, is_open: bool = False) -> str:
    return f"<details{' open' * is_open}><summary>{label}</summary>\n\n{body}\n\n</details>"


def _size(*parts: str) -> int:
    return sum(len(part.encode()) + 2 for part in parts)


def _as_many_as_fit(parts: Iterator[str], room: int) -> list[str]:
    fitting = []
    for part in parts:
        if (room := room - _size(part)) < 0:
            break
        fitting.append(part)
    return fitting
