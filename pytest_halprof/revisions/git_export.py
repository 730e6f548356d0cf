"""Copies a commit's files out of a repository."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_halprof.revisions.git import git
from pytest_halprof.revisions.revision import RevisionError

_SUBMODULE = "160000"


class TreeEntry(NamedTuple):
    path: str
    id: str
    is_submodule: bool


def export(checkout: Path, commit: str, target: Path) -> None:
    """`git archive` would drop export-ignore files, and a worktree would leave a trace."""
    remedy = _remedy(checkout, commit)
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        index = os.environ | {"GIT_INDEX_FILE": str(Path(folder, "index"))}
        git(checkout, remedy, "read-tree", "--no-recurse-submodules", commit, variables=index)
        git(checkout, remedy, "checkout-index", "--all", f"--prefix={target}/", variables=index)
    for entry in tree_entries(checkout, commit):
        if entry.is_submodule and (checkout / entry.path / ".git").exists():
            export(checkout / entry.path, entry.id, target / entry.path)


def tree_entries(checkout: Path, commit: str, *folders: str) -> Iterator[TreeEntry]:
    listing = "--literal-pathspecs", "ls-tree", "-rz", commit, "--", *folders
    for entry in filter(None, git(checkout, _remedy(checkout, commit), *listing).split("\0")):
        details, _, path = entry.partition("\t")
        mode, _, object_id = details.split()
        yield TreeEntry(path, object_id, mode == _SUBMODULE)


def build_in(tree: Path, command: str | None, name: str) -> None:
    if command is None:
        return
    build = subprocess.run(
        command, shell=True, cwd=tree, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if build.returncode:
        message = f"--build failed with status {build.returncode} in the copy of {name}."
        raise RevisionError(message, build.stdout.decode(errors="replace"))


def _remedy(checkout: Path, commit: str) -> str:
    return f"Fetch the commit {commit[:12]} in {checkout}, and check the free space."
