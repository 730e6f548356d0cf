"""`halprof history`."""

from pathlib import Path

from pytest_halprof.cli.show import nearest_folder
from pytest_halprof.reports.files import ReportFiles
from pytest_halprof.reports.history import render_history
from pytest_halprof.reports.html.history_page import render_history_page
from pytest_halprof.reports.lines import Line, as_text
from pytest_halprof.revisions.history import read_history
from pytest_halprof.storage.json_output import write_files


def history(folder: Path | None, test: str | None, files: ReportFiles, in_full: bool) -> str:
    folder = folder or nearest_folder("Name the baselines' folder with --dir")
    files.check(folder)
    found = read_history(folder, test)
    if files.html:
        write_files({Path(files.html): render_history_page(found).encode()})
    return as_text((*render_history(found, in_full), Line(f"That folder is {folder}.")))
