"""`git bisect`, in a repository of its own that borrows the objects of the user's."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pytest_halprof.errors import UsageError
from pytest_halprof.revisions.git import git

Mark = Literal["good", "bad", "skip"]
_REMEDY = "Fetch the history between the two commits."


class GitBisect:
    def __init__(self, checkout: Path, folder: Path, good: str, bad: str) -> None:
        def ask(*arguments: str) -> str:
            return git(checkout, _REMEDY, "rev-parse", *arguments).rstrip("\n")

        # In a hook, these would lead back to the user's repository.
        theirs = ask("--local-env-vars").split()
        self._variables = {name: value for name, value in os.environ.items() if name not in theirs}
        self._variables["GIT_DIR"] = str(folder)
        self._folder, self._skipped = folder, set[str]()
        self._good, self._bad = [good], bad
        folder.mkdir()
        self._git("init", "--bare", "--template=", f"--object-format={ask('--show-object-format')}")
        objects = checkout / ask("--git-path", "objects")
        (folder / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
        with suppress(FileNotFoundError):
            shutil.copy(checkout / ask("--git-path", "shallow"), folder)
        self._git("update-ref", "HEAD", bad)
        self._step("start", "--no-checkout", bad, good)

    def suspects(self) -> list[str]:
        """The commits that may still be the first bad one, newest first."""
        return self._git("rev-list", "--topo-order", self._bad, "--not", *self._good).split()

    def next_commit(self) -> str | None:
        untried = set(self.suspects()) - {self._bad, *self._skipped}
        if not untried:
            return None
        commit = self._git("rev-parse", "BISECT_HEAD").strip()
        if commit not in untried:
            raise UsageError(f"git bisect has stopped at {commit[:12]}. {_REMEDY}")
        return commit

    def mark(self, commit: str, mark: Mark) -> None:
        if mark == "good":
            self._good.append(commit)
        elif mark == "bad":
            self._bad = commit
        else:
            self._skipped.add(commit)
        self._step(mark, commit)

    def _step(self, *arguments: str) -> None:
        # It also fails when only skipped commits are left. `next_commit` tells the two apart.
        with suppress(UsageError):
            self._git("bisect", *arguments)

    def _git(self, *arguments: str) -> str:
        return git(self._folder, _REMEDY, *arguments, variables=self._variables)
