"""Reads the baselines of each commit out of git."""

import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pytest_halprof.errors import FileError, UsageError
from pytest_halprof.model.baseline import Entry
from pytest_halprof.model.history import Commit
from pytest_halprof.revisions.git import commits, git
from pytest_halprof.revisions.git_export import tree_entries
from pytest_halprof.revisions.scratch import scratch_folder
from pytest_halprof.storage.baseline_files import TIMES_SUFFIX
from pytest_halprof.storage.store import Store

_REMEDY = "Fetch the repository's history."
_ON_THE_MAIN_LINE = "--first-parent", "--reverse", "--ignore-missing", "HEAD"


class Snapshot(NamedTuple):
    commit: Commit
    modules: dict[str, tuple[Entry, ...]]
    """Those that the commit has changed. One that it has removed has no entries."""
    unreadable: dict[str, str]
    """The cause, by module."""


def snapshots(checkout: Path, folder: str) -> Iterator[Snapshot]:
    """Oldest first. A merge stands for its branch, whose commits interleave with no others."""
    files: dict[PurePosixPath, str] = {}
    with scratch_folder() as scratch:
        for commit in commits(checkout, *_ON_THE_MAIN_LINE, "--", folder):
            before, files = files, _json_files(checkout, commit, folder)
            changed = [path for path in before | files if before.get(path) != files.get(path)]
            for path in changed:
                (scratch / path).unlink(missing_ok=True)
            _write(checkout, {scratch / path: files[path] for path in changed if path in files})
            store, snapshot = Store(scratch), Snapshot(commit, {}, {})
            known = store.modules()
            for module in sorted(set(map(_module_of, changed))):
                try:
                    snapshot.modules[module] = store.read(module) if module in known else ()
                except FileError as error:
                    cause = str(error).partition(".json: ")[2].partition(". ")[0]
                    snapshot.unreadable[module] = cause or "a file of times has the wrong name"
            yield snapshot


def _json_files(checkout: Path, commit: Commit, folder: str) -> dict[PurePosixPath, str]:
    entries = (e for e in tree_entries(checkout, commit.id, folder) if not e.is_submodule)
    paths = {PurePosixPath(entry.path).relative_to(folder): entry.id for entry in entries}
    return {p: blob for p, blob in paths.items() if p.suffix == ".json" and ".." not in p.parts}


def _write(checkout: Path, blobs: Mapping[Path, str]) -> None:
    request = "".join(f"{blob}\n" for blob in blobs.values()).encode()
    reply = io.BytesIO(os.fsencode(git(checkout, _REMEDY, "cat-file", "--batch", stdin=request)))
    for path, blob in blobs.items():
        size = reply.readline().split()[-1]
        if not size.isdigit():
            raise UsageError(f"git lacks the object {blob[:12]}, which is a baseline. {_REMEDY}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(reply.read(int(size) + 1)[:-1])


def _module_of(path: PurePosixPath) -> str:
    return (path.parent if path.parent.suffix == TIMES_SUFFIX else path).with_suffix("").as_posix()
