"""The folder of baselines: one file for each test module."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from pytest_halprof.errors import FileError
from pytest_halprof.model.baseline import (
    BASELINE_FORMAT,
    BaselineFile,
    Edit,
    Entry,
    oldest_format_for,
)
from pytest_halprof.storage.json_input import FileKind, read_start
from pytest_halprof.storage.json_output import PARTIAL_FILES, to_json, unwritable, write_files
from pytest_halprof.units import format_size

DEFAULT_FOLDER = ".halprof"
# Two suffixes, as in test_blur.py.json: the folder may hold other JSON files too.
BASELINE_FILES = "*.*.json"
BASELINE = FileKind(
    noun="baseline",
    format=BASELINE_FORMAT,
    most_bytes=32 * 2**20,
    remedy="Restore it from version control, or delete it and run `halprof update`.",
)
_LOCK = ".lock"
_LOCK_TIMEOUT_S = 120

Editor = Callable[[str, Sequence[Entry]], Iterable[Entry]]
"""Given a module and its entries, returns the entries that it should have."""


def read_baseline(path: Path) -> tuple[Entry, ...]:
    return BASELINE.convert(BASELINE.read_json(path), BaselineFile, path).baselines


def _is_baseline(path: Path) -> bool:
    """A Python module's goes by its name, so that a damaged one is never passed over."""
    if path.name.endswith(".py.json") and not path.name.startswith("._"):  # macOS's metadata.
        return True
    try:
        return path.is_file() and bool(re.search(r'"baselines"\s*:\s*\[', read_start(path)))
    except OSError:
        return True  # Reading it says what is wrong.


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
        path = self.path(module)
        try:
            os.lstat(path)
        except FileNotFoundError:
            return ()
        except OSError:
            pass  # Reading it says what is wrong.
        return read_baseline(path)

    def entries_of(self, module: str, test: str) -> Sequence[Entry]:
        """As they were when the module was first asked for."""
        if module not in self._by_test:
            by_test: dict[str, list[Entry]] = {}
            for entry in self.read(module):
                by_test.setdefault(entry.test, []).append(entry)
            self._by_test[module] = by_test
        return self._by_test[module].get(test, ())

    def plan(self, modules: Iterable[str], editor: Editor) -> list[Edit]:
        """What `edit` would change."""
        edits = []
        for module in modules:
            before = self.read(module)
            after = tuple(sorted(editor(module, before), key=lambda entry: entry.key))
            if set(after) != set(before):
                edits.append(Edit(module, before, after))
        return edits

    def edit(self, modules: Sequence[str], editor: Editor) -> list[Edit]:
        if not self.plan(modules, editor):
            return []
        with self._locked():
            # Read again: another update may have finished in the meantime.
            edits = self.plan(modules, editor)
            write_files({self.path(e.module): self._encode(e) for e in edits if e.after})
            for edit in edits:
                if not edit.after:
                    self.path(edit.module).unlink()
        return edits

    def _encode(self, edit: Edit) -> bytes:
        data = to_json(BaselineFile(oldest_format_for(edit.after), edit.after))
        if len(data) > BASELINE.most_bytes:
            raise FileError(
                f"{self.path(edit.module)} would exceed {format_size(BASELINE.most_bytes)}, so "
                "nothing was written. Split the test module, or use --halprof-copies-only."
            )
        try:
            msgspec.json.decode(data, type=BaselineFile)
        except msgspec.MsgspecError as error:
            raise FileError(
                f"{self.path(edit.module)} could not be read again ({error}), so nothing was "
                "written. Measure again, in place of accepting these figures."
            ) from None
        return data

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
