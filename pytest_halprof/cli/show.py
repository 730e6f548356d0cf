"""`halprof show`."""

from contextlib import suppress
from pathlib import Path

from pytest_halprof.cli.saved_runs import read_run
from pytest_halprof.errors import UsageError
from pytest_halprof.reports.baselines import render_entries
from pytest_halprof.reports.lines import as_text
from pytest_halprof.reports.view import View
from pytest_halprof.storage.baseline_files import TIMES_SUFFIX, read_baseline
from pytest_halprof.storage.results_file import IsABaseline
from pytest_halprof.storage.store import DEFAULT_FOLDER, Store


def show(path: Path | None, view: View) -> str:
    path = path or nearest_folder("Name a results file or a folder of baselines")
    view.files.check(path)
    if path.parent.suffix == TIMES_SUFFIX:  # Times are shown with their counts.
        path = path.parent.with_suffix(".json")
    # By its name first, so that a damaged baseline gets a baseline's remedy.
    if not path.is_dir() and not path.name.endswith(".py.json"):
        with suppress(IsABaseline):
            return view.show(read_run(path))
    if view.files.paths or view.github_root:
        raise UsageError(
            f"{path} holds baselines, and a report is of a run. Name a results file, from "
            "`pytest --halprof --halprof-json=FILE`."
        )
    if path.is_dir():
        store = Store(path)
        if not store.modules():
            raise UsageError(f"{path} holds no baselines. Record some with `halprof update`.")
        return as_text(line for m in store.modules() for line in render_entries(m, store.read(m)))
    return as_text(render_entries(path.stem, read_baseline(path).baselines))


def nearest_folder(remedy: str) -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / DEFAULT_FOLDER).is_dir():
            return folder / DEFAULT_FOLDER
    raise UsageError(
        f"There is no {DEFAULT_FOLDER} folder here or above. {remedy}, "
        "or record some with `halprof update`."
    )
