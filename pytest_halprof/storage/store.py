"""The folder of baselines: a file of counts for each test module, and files of times."""

import os
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_halprof.errors import FileError
from pytest_halprof.model.baseline import BASELINE_FORMAT, BaselineFile, Edit, Entry
from pytest_halprof.storage.baseline_files import TIMES_SUFFIX, encode, read_baseline, times_path
from pytest_halprof.storage.json_input import decoded, read_start
from pytest_halprof.storage.json_output import PARTIAL_FILES, unwritable, write_files

DEFAULT_FOLDER = ".halprof"
# Two suffixes, as in test_blur.py.json: the folder may hold other JSON files too.
BASELINE_FILES = "*.*.json"
_GENERATED = f"**/*{TIMES_SUFFIX}/*.json linguist-generated gitlab-generated"
_LOCK = ".lock"
_LOCK_TIMEOUT_S = 120

Editor = Callable[[str, Sequence[Entry]], Iterable[Entry]]
"""Given a module and its entries, returns the entries that it should have."""


def _is_baseline(path: Path) -> bool:
    """A Python module's goes by its name, so that a damaged one is never passed over."""
    if path.name.endswith(".py.json") and not path.name.startswith("._"):  # macOS's metadata.
        return True
    try:
        return path.is_file() and bool(re.search(r'"baselines"\s*:\s*\[', read_start(path)))
    except OSError:
        return True  # Reading it says what is wrong.


def _holds(path: Path, data: bytes) -> bool:
    return path.is_file() and path.read_bytes() == data


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._by_test: dict[str, dict[str, list[Entry]]] = {}

    def path(self, module: str) -> Path:
        relative = Path(f"{module}.json")
        if relative.anchor or ".." in relative.parts:
            raise FileError(f"The module {module!r} lies outside the baseline folder.")
        return self.folder / relative

    def modules(self) -> list[str]:
        files = filter(_is_baseline, self.folder.rglob(BASELINE_FILES))
        return sorted(file.relative_to(self.folder).with_suffix("").as_posix() for file in files)

    def read(self, module: str) -> tuple[Entry, ...]:
        return self._file(module).baselines

    def entries_of(self, module: str, test: str) -> Sequence[Entry]:
        """As they were when the module was first asked for."""
        if module not in self._by_test:
            by_test: dict[str, list[Entry]] = {}
            for entry in self.read(module):
                by_test.setdefault(entry.test, []).append(entry)
            self._by_test[module] = by_test
        return self._by_test[module].get(test, ())

    def plan(self, modules: Iterable[str], editor: Editor, migrates: bool = False) -> list[Edit]:
        """What `edit` would change."""
        edits = []
        for module in modules:
            stored = self._file(module)
            after = sorted(editor(module, stored.baselines), key=lambda entry: entry.key)
            is_changed = after != sorted(stored.baselines, key=lambda entry: entry.key)
            if is_changed or (migrates and stored.format < BASELINE_FORMAT):
                edits.append(Edit(module, stored.baselines, tuple(after)))
        return edits

    def edit(self, modules: Sequence[str], editor: Editor, migrates: bool = False) -> list[Edit]:
        """With `migrates`, a file of an older format is written even if nothing in it changes."""
        if not self.plan(modules, editor, migrates):
            return []
        with self._locked():
            # Read again: another update may have finished in the meantime.
            edits = self.plan(modules, editor, migrates)
            files: dict[Path, bytes] = {}
            for edit in edits:
                files |= encode(self.path(edit.module), edit.after)
            write_files({path: data for path, data in files.items() if not _holds(path, data)})
            for edit in edits:
                self._remove_emptied(edit, files)
            if any(path.parent.suffix == TIMES_SUFFIX for path in files):
                self._mark_generated()
        return edits

    def _file(self, module: str) -> BaselineFile:
        path = self.path(module)
        try:
            os.lstat(path)
        except FileNotFoundError:
            return BaselineFile(BASELINE_FORMAT, ())
        except OSError:
            pass  # Reading it says what is wrong.
        return read_baseline(path)

    def _remove_emptied(self, edit: Edit, written: Container[Path]) -> None:
        path = self.path(edit.module)
        machines = {times.machine for entry in edit.before for times in entry.machines}
        for file in (path, *(times_path(path, machine) for machine in machines)):
            if file not in written:
                file.unlink(missing_ok=True)
        with suppress(OSError):  # It is not empty, or not there.
            path.with_suffix(TIMES_SUFFIX).rmdir()

    def _mark_generated(self) -> None:
        """So that a pull request's diff shows the counts, and folds the times away."""
        path = self.folder / ".gitattributes"
        lines = decoded(path.read_bytes()).splitlines() if path.exists() else []
        if not any(TIMES_SUFFIX in line for line in lines):
            write_files({path: "\n".join((*lines, _GENERATED, "")).encode()})

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / _LOCK, timeout=_LOCK_TIMEOUT_S):
                if not (ignore := self.folder / ".gitignore").exists():
                    write_files({ignore: f"{_LOCK}\n{PARTIAL_FILES}\n".encode()})
                for leftover in self.folder.rglob(PARTIAL_FILES):
                    leftover.unlink()
                yield
        except Timeout:
            raise FileError(
                f"Another update has held {self.folder / _LOCK} for {_LOCK_TIMEOUT_S} s, so "
                "nothing was written. Let it finish or stop it, then try again."
            ) from None
        except OSError as error:
            raise unwritable(self.folder, error) from None
