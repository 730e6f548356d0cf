"""Sets the tools' figures side by side. One that is missing agrees with nothing."""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec
from tabulate import tabulate

from pytest_halprof.cli.verify import observe
from pytest_halprof.cli.verify.observe import EVENTS, OURS, PROFILER, Observed
from pytest_halprof.cli.verify.programs import LIBRARIES
from pytest_halprof.errors import CommandError
from pytest_halprof.text import printable, printable_lines
from pytest_halprof.units import format_time
from pytest_halprof.virtual_gpu import DEVICE_NAME

_TIMEOUT_S = 300
# Two events around one kernel also time its start, which the other two ways leave out.
_SHARE, _SLACK_S = 0.15, 5e-6
_MISSING = "not seen"
_NO_GPU = (
    "There is nothing to verify: that takes an NVIDIA GPU, with PyTorch or CuPy for CUDA. "
    "`halprof doctor` says what was found."
)


class _Row(NamedTuple):
    names: tuple[str, ...]
    figures: dict[str, str]
    agrees: bool


def verify() -> tuple[str, int]:
    reports = [_verify(name) for name in LIBRARIES if find_spec(name)]
    if not any(reports):
        return _NO_GPU, 1
    texts, agreements = zip(*filter(None, reports), strict=True)
    last = "All agree." if all(agreements) else "Not all agree. Please report this output."
    return printable_lines("\n\n".join((*texts, last))), int(not all(agreements))


def compare(real: Observed, virtual: Observed | None) -> tuple[str, bool]:
    counts, times = list(_count_rows(real, virtual)), list(_time_rows(real))
    tables = _table(("program", "count"), counts), _table(("time of",), times)
    return "\n\n".join(tables), all(row.agrees for row in counts + times)


def _verify(library: str) -> tuple[str, bool] | None:
    try:
        if (real := _observe(library, "real")) is None:
            return None
    except CommandError as error:
        return f"{library} failed: {error}", False
    try:
        virtual, remark = _observe(library, "virtual"), ""
    except CommandError as error:
        virtual, remark = None, f"\nThe {DEVICE_NAME} failed: {error}"
    text, agrees = compare(real, virtual)
    return f"{library} on {printable(real.device)}{remark}\n\n{text}", agrees


def _observe(library: str, gpu: str) -> Observed | None:
    """None if the library finds no GPU."""
    with TemporaryDirectory() as folder:
        output = Path(folder, "observed.json")
        command = [sys.executable, "-m", observe.__name__, library, gpu, str(output)]
        try:
            child = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise CommandError(f"no answer within {_TIMEOUT_S} s") from None
        if child.returncode:
            last_words = child.stderr.strip().splitlines()[-5:]
            raise CommandError("\n".join(last_words) or f"exit status {child.returncode}")
        observed: Observed | None = msgspec.json.decode(output.read_bytes(), type=Observed | None)
    return observed


def _count_rows(real: Observed, virtual: Observed | None) -> Iterator[_Row]:
    for program, by_tool in real.counts.items():
        tools = {**by_tool, DEVICE_NAME: virtual.counts[program][OURS] if virtual else {}}
        for count in by_tool[OURS]:
            figures = {tool: counts.get(count) for tool, counts in tools.items()}
            if any(figures.values()) or figures[OURS] is None:
                shown = {tool: _MISSING if n is None else f"{n:,}" for tool, n in figures.items()}
                agrees = figures[OURS] is not None and len(set(figures.values())) == 1
                yield _Row((program, count), shown, agrees)


def _time_rows(real: Observed) -> Iterator[_Row]:
    for program, by_tool in real.seconds.items():
        shown = {tool: _MISSING if s is None else format_time(s) for tool, s in by_tool.items()}
        others = (by_tool[tool] for tool in (EVENTS, PROFILER) if tool in by_tool)
        yield _Row((program,), shown, all(_is_near(by_tool[OURS], other) for other in others))


def _is_near(ours: float | None, other: float | None) -> bool:
    return ours is not None and other is not None and abs(ours - other) <= _SHARE * other + _SLACK_S


def _table(names: Iterable[str], rows: list[_Row]) -> str:
    names, tools = tuple(names), tuple(rows[0].figures)
    cells = [(*row.names, *row.figures.values(), "" if row.agrees else "DIFFERS") for row in rows]
    alignment = "left " * len(names) + "right " * len(tools) + "left"
    headers = *names, *tools, ""
    return tabulate(cells, headers, "plain", colalign=alignment.split(), disable_numparse=True)
