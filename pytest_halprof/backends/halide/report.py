"""Reads the reports of Halide's own profiler: the text of 17 to 21, and the JSON of later ones."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from pytest_halprof.backend_api.extended import HalprofError
from pytest_halprof.backends.halide.names import COPY_SUFFIXES, Names

JSON_VARIABLE = "HL_PROFILER_JSON_OUTPUT"
UNKNOWN_DEVICE = "Halide's device"
NO_KERNELS = "Halide has no kernel slots: a Func on the GPU holds its kernel's time. Use func=."
SAMPLED = "Counts and bytes of copies are not available, and times are sampled."

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_LONGEST_LINE = 2048
_NUMBER, _COUNT = r"[0-9]{1,9}\.[0-9]{1,9}", "[0-9]{1,10}"
_TIME = rf" *(?P<ms>{_NUMBER})ms +"
_LINES = {
    "header": rf" total time: (?P<ms>{_NUMBER}) ms +samples: (?P<samples>{_COUNT}) +"
    rf"runs: (?P<runs>{_COUNT})(?: \({_COUNT} timed\))? +time(?:/| per )run: ",
    "threads": r" average threads used: ",
    "heap": rf" heap allocations: {_COUNT} +peak heap usage: ",
    "section": rf"  \[(?P<title>funcs|buffer copies to \w+) :*{_TIME}\(.{{1,6}}%\) ::::\]",
    "row": rf"    (?P<name>.+): {_TIME}\( ?{_NUMBER}%\)",
    "old row": rf"  .+: {_TIME}\({_COUNT}%\)",
    "table": r"  .*│.*│.*│|-{80,}$",
}
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _LINES.items()}
_SUFFIXES = {f"buffer copies {d.replace('_', ' ')}": suffix for d, suffix in COPY_SUFFIXES.items()}
_REFUSALS = {
    "old row": (
        "it is from Halide 16 or older, which does not sync the device, and so misplaces GPU time: "
        "it gives it to the next copy or CPU Func. Build with Halide 17 or later."
    ),
    "table": (
        "it is the table of a Halide after 21, which cuts names short. Run the program with "
        f"{JSON_VARIABLE}=FILE, and use that file."
    ),
}
_CUT_SHORT = "it is cut short. Save the program's whole output."


class ReportError(HalprofError):
    """Its message completes the sentence "Cannot use the report: ..."."""


@dataclass
class Report:
    """One pipeline's runs. Times are in seconds per run, and a copy's row ends in its direction."""

    pipeline: str
    runs: int
    samples: int
    seconds: float
    rows: dict[str, float] = field(default_factory=dict)

    @cached_property
    def names(self) -> Names:
        """Ask when all rows are in."""
        return Names(self.pipeline, self.rows)

    @property
    def uses_device(self) -> bool:
        """A pipeline that stays on the CPU has rows for copies to the host too."""
        return any(row.endswith(COPY_SUFFIXES["to_device"]) for row in self.rows)

    def add(self, row: str, seconds: float) -> None:
        self.rows[row] = self.rows.get(row, 0) + seconds


@contextmanager
def json_report_path() -> Iterator[Path]:
    """For `JSON_VARIABLE`. Halide 21 and older ignore it."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "report.json")


def read_output(json_path: Path, *printed: str) -> list[Report]:
    if json_path.exists():
        return read_json(json_path.read_text("utf-8", "replace"))
    return [report for text in printed for report in read_text(text)]


def read_text(text: str) -> list[Report]:
    reports: list[Report] = []
    previous, suffix, has_heap_line, owed = "", "", True, 0.0
    for line, kind, match in _classify(text):
        if kind in _REFUSALS and reports:
            raise ReportError(_REFUSALS[kind])
        if match is None:
            previous = _COLOUR.sub("", line).strip() or previous
        elif kind in ("header", "section") and (owed > 0 or not has_heap_line):
            raise ReportError(_CUT_SHORT)
        elif kind == "header":
            runs = max(int(match["runs"]), 1)
            seconds = float(match["ms"]) / 1e3 / runs
            reports.append(Report(_last_name(previous), runs, int(match["samples"]), seconds))
            previous, suffix, has_heap_line = "", "", False
        elif kind == "heap":
            has_heap_line = True
        elif kind == "section":
            # Its rows must add up to most of its time, less what they lose by rounding.
            suffix, owed = _SUFFIXES.get(match["title"], ""), float(match["ms"]) * 0.9 - 0.002
        elif kind == "row":
            reports[-1].add(match["name"] + suffix, float(match["ms"]) / 1e3)
            owed -= float(match["ms"]) + 0.001
    if owed > 0 or not has_heap_line:
        raise ReportError(_CUT_SHORT)
    return reports


def without_reports(text: str) -> str:
    kept: list[str] = []
    for line, kind, _ in _classify(text):
        if kind == "header" and kept:
            before = kept.pop().rstrip()
            before = before.removesuffix(_last_name(before))
            if kept and _PATTERNS["table"].match(_COLOUR.sub("", kept[-1]).rstrip()):
                kept.pop()
            kept += [before] if _COLOUR.sub("", before) else []
        elif kind is None:
            kept.append(line)
    return "".join(kept)


def _classify(text: str) -> Iterator[tuple[str, str | None, re.Match[str] | None]]:
    patterns = {"header": _PATTERNS["header"]}
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        plain = _COLOUR.sub("", line[:_LONGEST_LINE]).rstrip()
        matches = ((kind, pattern.match(plain)) for kind, pattern in patterns.items())
        kind, match = next(((kind, match) for kind, match in matches if match), (None, None))
        # The program's own lines may look like a table too. Halide's follows its header at once.
        if kind in ("header", "threads", "heap", "table"):
            patterns = _PATTERNS
        elif patterns is _PATTERNS:
            patterns = {name: _PATTERNS[name] for name in _LINES if name != "table"}
        yield line, kind, match


def _last_name(line: str) -> str:
    """The program may have left a line of its own unfinished before it."""
    backwards = re.match(r"(?:\w|::)*", line[: -_LONGEST_LINE - 1 : -1], re.ASCII)
    return backwards[0][::-1] if backwards else ""


_Name = Annotated[str, Meta(max_length=_LONGEST_LINE)]
_Count = Annotated[int, Meta(ge=0, le=10**15)]
_FUNC, _TO_HOST, _TO_DEVICE = 0, 5, 6
_KIND_SUFFIXES = {
    _FUNC: "",
    _TO_HOST: COPY_SUFFIXES["to_host"],
    _TO_DEVICE: COPY_SUFFIXES["to_device"],
}


class _Func(Struct):
    name: _Name
    kind: int
    time_ns: _Count


class _Pipeline(Struct):
    name: _Name
    runs: _Count
    billed_runs: _Count
    samples: _Count
    time_ns: _Count
    funcs: list[_Func]


class _Document(Struct):
    pipelines: list[_Pipeline]


def read_json(text: str) -> list[Report]:
    try:
        document = msgspec.json.decode(text.encode(errors="replace"), type=_Document)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ReportError(f"{error}. Write it again with {JSON_VARIABLE}=FILE.") from None
    return [_from_json(pipeline) for pipeline in document.pipelines if pipeline.runs]


def _from_json(pipeline: _Pipeline) -> Report:
    """Times add up over the runs that met a sample. A Func has an entry for each of its places."""
    scale = 1e-9 / max(pipeline.billed_runs, 1)
    report = Report(pipeline.name, pipeline.runs, pipeline.samples, pipeline.time_ns * scale)
    for func in pipeline.funcs:
        if (suffix := _KIND_SUFFIXES.get(func.kind)) is not None:
            report.add(func.name.removesuffix(suffix) + suffix, func.time_ns * scale)
    return report
