"""Copies a commit's files out of a repository, and writes nothing into that repository."""

import os
import subprocess
import tempfile
from pathlib import Path

from pytest_halprof.errors import UsageError

# Each of these could write into the repository, run its hooks or leave files out.
_SETTINGS = (
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "core.fsmonitor=false",
    f"core.hooksPath={os.devnull}",
)
_SUBMODULE = "160000"


def checkout_around(folder: Path) -> Path:
    remedy = "Run `halprof against` inside a git checkout."
    return Path(os.path.realpath(_git(folder, remedy, "rev-parse", "--show-toplevel").rstrip("\n")))


def commit_of(checkout: Path, ref: str) -> str:
    remedy = f"Name a branch, tag or commit. In a shallow clone, fetch {ref!r} first."
    name = f"{ref}^{{commit}}"
    return _git(checkout, remedy, "rev-parse", "--verify", "--end-of-options", name).strip()


def is_clean_at(checkout: Path, commit: str) -> bool:
    """Whether the working tree is just that commit."""
    try:
        changes = _git(checkout, "", "--no-optional-locks", "status", "--porcelain")
        return not changes and commit_of(checkout, "HEAD") == commit
    except UsageError:  # As on a branch with no commit yet.
        return False


def export(checkout: Path, commit: str, target: Path) -> None:
    """`git archive` would drop export-ignore files, and a worktree would leave a trace."""
    remedy = f"Fetch the commit {commit[:12]} in {checkout}, and check the free space."
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        index = Path(folder, "index")
        _git(checkout, remedy, "read-tree", "--no-recurse-submodules", commit, index=index)
        _git(checkout, remedy, "checkout-index", "--all", f"--prefix={target}/", index=index)
    for entry in filter(None, _git(checkout, remedy, "ls-tree", "-rz", commit).split("\0")):
        details, _, path = entry.partition("\t")
        mode, _, its_commit = details.split()
        if mode == _SUBMODULE and (checkout / path / ".git").exists():
            export(checkout / path, its_commit, target / path)


def _git(folder: Path, remedy: str, *arguments: str, index: Path | None = None) -> str:
    settings = (word for setting in _SETTINGS for word in ("-c", setting))
    variables = os.environ | ({"GIT_INDEX_FILE": str(index)} if index else {})
    try:
        git = subprocess.run(
            ["git", *settings, *arguments], cwd=folder, env=variables, capture_output=True
        )
    except OSError as error:
        raise UsageError(f"git cannot be run: {error.strerror}. Install it.") from None
    if git.returncode:
        complaint = " ".join(git.stderr.decode(errors="replace").split()).rstrip(".")
        raise UsageError(f"git {arguments[0]} failed ({complaint}). {remedy}")
    return os.fsdecode(git.stdout)
