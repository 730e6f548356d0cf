"""Tells GitHub Actions of a run: its job summary, and annotations."""

import os
from pathlib import Path

from pytest_halprof.model.results import Results
from pytest_halprof.reports.annotations import render_annotations
from pytest_halprof.reports.markdown import render_markdown
from pytest_halprof.text import printable

_MOST_SUMMARY_BYTES = 2**20
"""Over this, GitHub drops all that the step has written."""


def is_on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def publish(results: Results, root: Path) -> list[str]:
    """Adds to the job summary. The lines that it returns are for the log, just as they are."""
    lines = render_annotations(results, _within_repository(root))
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        report = f"\n{render_markdown(results)}".encode()
        try:
            with open(path, "ab") as summary:
                if summary.tell() + len(report) > _MOST_SUMMARY_BYTES:
                    raise OSError(0, "this step's summary is full")
                summary.write(report)
        except OSError as error:
            lines.append(printable(f"warning: No job summary was written: {error.strerror}."))
    return lines


def _within_repository(root: Path) -> str:
    """The checkout may be a folder of the workspace, or have lost its .git in a container."""
    root = root.resolve()
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or root).resolve()
    top = next(
        (folder for folder in (root, *root.parents) if (folder / ".git").is_dir()), workspace
    )
    return root.relative_to(top).as_posix() if root.is_relative_to(top) else "."
