"""Asks git about a repository, and writes nothing into it."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from pytest_halprof.errors import UsageError
from pytest_halprof.model.history import Commit

# Each of these could write into the repository, run its hooks, leave files out or add output.
_SETTINGS = (
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "core.fsmonitor=false",
    f"core.hooksPath={os.devnull}",
    "i18n.logOutputEncoding=UTF-8",
)


def checkout_around(folder: Path) -> Path:
    remedy = "Run this command inside a git checkout."
    return Path(os.path.realpath(git(folder, remedy, "rev-parse", "--show-toplevel").rstrip("\n")))


def commit_of(checkout: Path, ref: str) -> str:
    remedy = f"Name a branch, tag or commit. In a shallow clone, fetch {ref!r} first."
    name = f"{ref}^{{commit}}"
    return git(checkout, remedy, "rev-parse", "--verify", "--end-of-options", name).strip()


def commits(checkout: Path, *selection: str) -> list[Commit]:
    """As `git rev-list` selects and orders them."""
    remedy = "Fetch the repository's history."
    text = git(checkout, remedy, "--literal-pathspecs", "rev-list", "--format=%cs %s", *selection)
    lines = os.fsencode(text).decode(errors="replace").split("\n")
    pairs = zip(lines[::2], lines[1::2], strict=False)
    return [Commit(header.removeprefix("commit "), *rest.split(" ", 1)) for header, rest in pairs]


def is_clean_at(checkout: Path, commit: str) -> bool:
    """Whether the working tree is just that commit."""
    try:
        changes = git(checkout, "", "--no-optional-locks", "status", "--porcelain")
        return not changes and commit_of(checkout, "HEAD") == commit
    except UsageError:  # As on a branch with no commit yet.
        return False


def is_shallow(checkout: Path) -> bool:
    return git(checkout, "", "rev-parse", "--is-shallow-repository").strip() == "true"


def git(
    folder: Path,
    remedy: str,
    *arguments: str,
    variables: Mapping[str, str] | None = None,
    stdin: bytes = b"",
) -> str:
    """Its output, of which `os.fsencode` gives the bytes."""
    settings = (word for setting in _SETTINGS for word in ("-c", setting))
    try:
        child = subprocess.run(
            ["git", *settings, *arguments],
            cwd=folder,
            env=variables,
            input=stdin,
            capture_output=True,
        )
    except OSError as error:
        raise UsageError(f"git cannot be run: {error.strerror}. Install it.") from None
    if child.returncode:
        command = next(word for word in arguments if not word.startswith("-"))
        complaint = " ".join(child.stderr.decode(errors="replace").split()).rstrip(".")
        raise UsageError(f"git {command} failed ({complaint}). {remedy}")
    return os.fsdecode(child.stdout)
