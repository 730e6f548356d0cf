"""`halprof show`."""

from contextlib import suppress
from pathlib import Path

from pytest_halprof.errors import UsageError
from pytest_halprof.gate.results_file import IsABaseline, read_results
from pytest_halprof.gate.store import DEFAULT_FOLDER, Store, read_baseline
from pytest_halprof.reports.baselines import render_entries
from pytest_halprof.reports.lines import as_text
from pytest_halprof.reports.terminal import render


def show(path: Path | None) -> str:
    path = path or _nearest_folder()
    if path.is_dir():
        store = Store(path)
        if not store.modules():
            raise UsageError(f"{path} holds no baselines. Record some with `halprof update`.")
        return as_text(line for m in store.modules() for line in render_entries(m, store.read(m)))
    # By its name first, so that a damaged baseline gets a baseline's remedy.
    if not path.name.endswith(".py.json"):
        with suppress(IsABaseline):
            return as_text(render(read_results(path)))
    return as_text(render_entries(path.stem, read_baseline(path)))


def _nearest_folder() -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / DEFAULT_FOLDER).is_dir():
            return folder / DEFAULT_FOLDER
    raise UsageError(
        f"There is no {DEFAULT_FOLDER} folder here or above. Name a results file or a folder of "
        "baselines, or record some with `halprof update`."
    )
