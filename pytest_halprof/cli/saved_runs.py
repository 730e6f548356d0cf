"""Reads a run from a results file, or from a saved report of Halide's own profiler."""

import re
from pathlib import Path

from pytest_halprof.backends.halide.report import Report, ReportError, read_json, read_text
from pytest_halprof.checks.evaluate import Subject, evaluate
from pytest_halprof.checks.policy import Policy
from pytest_halprof.errors import FileError
from pytest_halprof.model.results import RESULTS_FORMAT, Results
from pytest_halprof.runner.halide_reports import measured_from
from pytest_halprof.storage.json_input import decoded
from pytest_halprof.storage.results_file import RESULTS, IsABaseline, read_results
from pytest_halprof.text import printable

_HALIDES_JSON = re.compile(r'\s*\{\s*"pipelines"')


def read_run(path: Path) -> Results:
    try:
        return read_results(path)
    except IsABaseline:
        raise
    except FileError as error:
        text = decoded(RESULTS.read_bytes(path))
        if not (reports := _halide_reports(text, path)):
            if text.lstrip().startswith("{") or not text.strip():
                raise
            raise FileError(f"{error} It holds no report of Halide's profiler either.") from None
    by_pipeline: dict[str, list[list[Report]]] = {}
    for report in reports:
        by_pipeline.setdefault(report.names.pipeline, []).append([report])
    profiles = (
        evaluate(Subject(f"Halide pipeline {name}"), measured_from(rounds, "unknown"), (), Policy())
        for name, rounds in sorted(by_pipeline.items())
    )
    return Results(RESULTS_FORMAT, tuple(profiles))


def _halide_reports(text: str, path: Path) -> list[Report]:
    try:
        return read_json(text) if _HALIDES_JSON.match(text) else read_text(text)
    except ReportError as error:
        raise FileError(printable(f"Cannot use the Halide report {path}: {error}")) from None
