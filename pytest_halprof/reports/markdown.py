"""The report for a pull request. Users' text stands only in code, where it links to nothing."""

import re
import textwrap
from collections.abc import Iterable, Iterator

from pytest_halprof.model.results import Profile, Results
from pytest_halprof.reports import suite
from pytest_halprof.reports.lines import title
from pytest_halprof.reports.prose import blind_spots, notable_remarks, overview, summary
from pytest_halprof.reports.standing import causes, is_alarming, ranked, standing
from pytest_halprof.reports.table import Row, table_rows, wall_row
from pytest_halprof.text import counted, printable

MOST_BYTES = 65_000
"""GitHub refuses a comment of over 65,536 characters."""
_ROOM_FOR_THE_END = 1000
_MOST_FUNCS, _MOST_LINES, _MOST_CHARACTERS, _LINE_WIDTH = 20, 40, 500, 110
_MOST_CHANGES, _MOST_NAMED = 20, 10
_SLOT_COLUMNS = "| | Time | Baseline | Count | Bytes | |\n|:--|--:|--:|--:|--:|:--|"
_CHANGE_COLUMNS = "| What changed | By how much | Where | Test |\n|:--|:--|:--|:--|"


def render_markdown(results: Results) -> str:
    """Where all cannot fit, the list of tests gets half of the room, and the causes the rest."""
    profiles = ranked(results.tests)
    changes = suite.changes(profiles)
    start = [_heading(results, sum(map(is_alarming, profiles))), *_changes_table(changes)]
    start.append(_fenced(line.text for line in summary(results)))
    end = [_fenced(notes)] if (notes := [line.text for line in blind_spots(results.tests)]) else []
    if any(profile.test_passed and profile.failures for profile in profiles):
        end.insert(0, "To accept this run as the baseline: `halprof update --from RESULTS.json`")
    room = MOST_BYTES - _ROOM_FOR_THE_END - _size(*start, *end)
    columns = suite.columns(profiles)
    rows = _as_many_as_fit((_test_row(profile, columns) for profile in profiles), room // 2)
    room -= _size(*rows)
    groups = [change.profiles for change in changes if is_alarming(change.profiles[0])]
    groups += ([p] for p in profiles if not is_alarming(p) and notable_remarks(p))
    sections = _as_many_as_fit(map(_section, groups), room)
    if left_out := sum(map(len, groups[len(sections) :])):
        sections.append(f"There is no room for the details of {left_out:,} more.")
    header = _cells("Test", *map(str.capitalize, columns)), "|:--|:--|" + "--:|" * len(columns[1:])
    listing = "\n".join((*header, *rows))
    if left_out := len(profiles) - len(rows):
        listing += f"\n\nThere is no room for {left_out:,} more. The HTML report has them all."
    listed = [_folded(counted(len(profiles), "measurement"), listing, not changes)] * bool(rows)
    return "\n\n".join((*start, *sections, *listed, *end)) + "\n"


def _changes_table(changes: list[suite.Change]) -> list[str]:
    rows = _as_many_as_fit(map(_change_row, changes[:_MOST_CHANGES]), MOST_BYTES // 4)
    table = ["\n".join((_CHANGE_COLUMNS, *rows))] * bool(rows)
    return table + [f"And {len(changes) - len(rows):,} more."] * (len(changes) > len(rows))


def _change_row(change: suite.Change) -> str:
    (first, *others), finding = change.profiles, change.finding
    tests = _code(title(first.id, first.label)) + f" and {len(others):,} more" * bool(others)
    texts = finding.what, finding.figures, finding.place
    return _cells(*(text and _code(text) for text in texts), tests)


def _heading(results: Results, alarming: int) -> str:
    if alarming:
        return f"## halprof: {alarming:,} of {len(results.tests):,} failed or regressed"
    if results.failed_unmeasured:
        return f"## halprof: {len(results.failed_unmeasured):,} failed without a profile"
    if results.crashed or not results.finished:
        return "## halprof: the run is incomplete"
    if not results.tests:
        return "## halprof: nothing was profiled"
    if unsure := sum(standing(profile) == "inconclusive" for profile in results.tests):
        return f"## halprof: no clear regression, and {unsure:,} inconclusive"
    has_baseline = any(profile.baseline != "none" for profile in results.tests)
    return f"## halprof: {'no regression' if has_baseline else 'no baseline to compare with'}"


def _section(profiles: list[Profile]) -> str:
    """They have one cause, so the first stands for all."""
    profile, *others = profiles
    rows = [wall_row(profile), *table_rows(profile, _MOST_FUNCS)]
    table = "\n".join((_SLOT_COLUMNS, *map(_slot_row, rows)))
    said = causes(profile).split("\n") if is_alarming(profile) else []
    said += [line.text for line in notable_remarks(profile) if line.text not in said]
    names = ", ".join(_code(title(other.id, other.label)) for other in others[:_MOST_NAMED])
    names += f" and {len(others) - _MOST_NAMED:,} more" * (len(others) > _MOST_NAMED)
    parts = (
        f"### {standing(profile).capitalize()}: {_code(title(profile.id, profile.label))}",
        *[f"For the same cause: {names}"] * bool(others),
        _fenced(said),
        _folded("Slots", f"{_code(overview(profile).text)}\n\n{table}"),
    )
    return "\n\n".join(parts)


def _slot_row(row: Row) -> str:
    if not (row.slot or row.calls or row.size or row.verdict):
        return _cells(f"**{row.name}**" if row.depth == 0 else f"&emsp;{row.name}", *[""] * 5)
    name = "&emsp;" * min(row.depth, 8) + " ".join(map(_code, filter(None, (row.name, row.site))))
    # A count's verdict may name a region.
    verdict = row.verdict if row.slot or not row.verdict else _code(row.verdict)
    verdict = f"**{verdict}**" if verdict and row.tone == "bad" else verdict
    return _cells(name, row.time, row.baseline, row.calls, row.size, verdict)


def _test_row(profile: Profile, columns: list[str]) -> str:
    cells = suite.cells(profile)
    if is_alarming(profile):
        cells["result"] = f"**{cells['result']}**"
    return _cells(_code(title(profile.id, profile.label)), *(cells[name] for name in columns))


def _cells(*cells: str) -> str:
    # A table is cut at its bars before code is recognized.
    escaped = (cell.replace("|", r"\|") for cell in cells)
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
