"""The files that a run's reports go to."""

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from pytest_halprof.errors import HalprofError, UsageError
from pytest_halprof.model.results import Results
from pytest_halprof.reports.markdown import render_markdown
from pytest_halprof.reports.trace import render_trace
from pytest_halprof.storage.baseline_files import TIMES_SUFFIX
from pytest_halprof.storage.json_input import read_start
from pytest_halprof.storage.json_output import to_json, write_files
from pytest_halprof.storage.store import BASELINE_FILES

_STARTS = {
    "json": r'\{\s*"format":\s*\d+,\s*"tests":\s*\[|\{\s*"crashed":.*"format":\s*\d+,',
    "markdown": r"## halprof: ",
    "html": r"<!doctype html>.*<title>halprof (report|history)</title>",
    "trace": r'\{"displayTimeUnit": "ms", "traceEvents": \[\s*(\{"ph": "M", "name": "process_|\])',
}
"""How each kind of report begins, in every release. Results may have had their keys sorted."""
FORMATS = tuple(_STARTS)


@dataclass(frozen=True)
class ReportFiles:
    json: str | None = None
    markdown: str | None = None
    html: str | None = None
    trace: str | None = None

    @property
    def paths(self) -> dict[str, Path]:
        return {name: Path(path) for name, path in asdict(self).items() if path is not None}

    @property
    def has_timelines(self) -> bool:
        return bool(self.paths.keys() - {"markdown"})

    def check(self, *inputs: Path) -> None:
        """Before the work is done. `inputs` are files, or folders of baselines, to be kept."""
        taken = {os.path.realpath(path): "is read by this command" for path in inputs}
        for name, path in self.paths.items():
            real = Path(os.path.realpath(path))
            if str(real) in taken:
                raise UsageError(f"{path} {taken[str(real)]}. Write the {name} report elsewhere.")
            if (real.match(BASELINE_FILES) or real.parent.suffix == TIMES_SUFFIX) and any(
                real.is_relative_to(os.path.realpath(folder)) for folder in inputs
            ):
                raise UsageError(f"{path} is a baseline's name. Write the results elsewhere.")
            _require_writable(real, path)
            _require_replaceable(name, path)
            taken[str(real)] = f"is already the {name} report"

    def write(self, results: Results) -> Iterator[HalprofError]:
        """One that fails does not keep the others from being written."""
        for name, path in self.paths.items():
            try:
                _require_replaceable(name, path)  # A test may have written it meanwhile.
                write_files({path: _render(name, results)})
            except HalprofError as error:
                yield error


def _render(name: str, results: Results) -> bytes:
    if name == "json":
        return to_json(results)
    if name == "html":
        from pytest_halprof.reports.html.report_page import render_html

        return render_html(results).encode()
    return (render_markdown if name == "markdown" else render_trace)(results).encode()


def _require_replaceable(name: str, path: Path) -> None:
    try:
        start = read_start(path) if os.path.isfile(path) else ""
    except OSError as error:
        raise UsageError(
            f"{path} exists and cannot be read ({error.strerror}), so it is not replaced. "
            f"Write the {name} report elsewhere."
        ) from None
    if start.strip() and not re.match(_STARTS[name], start.lstrip(), re.DOTALL):
        raise UsageError(
            f"{path} exists and is not a halprof {name} report, so it is not replaced. Was the "
            "report's own name left out? Name another file, or delete that one first."
        )


def _require_writable(real: Path, path: Path) -> None:
    """By trying, since permissions do not tell of a read-only mount."""
    try:
        try:
            os.stat(real)
        except FileNotFoundError:
            pass
        else:
            if not real.is_file():
                raise OSError(0, "it is not a regular file")
        folder = next(parent for parent in real.parents if os.path.exists(parent))
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(
            f"The results cannot be written to {path}: {error.strerror}. Name a file that can be."
        ) from None
