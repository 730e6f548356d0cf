"""Starts pytest on one revision of a comparison. `pytest_process` is the other end."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from pytest_halprof.errors import UsageError
from pytest_halprof.model.results import Results
from pytest_halprof.profiler.tracing.user_code import is_environment
from pytest_halprof.reports.files import ReportFiles
from pytest_halprof.storage.results_file import read_results

_FINISHED = (0, 1, 5)
"""pytest's statuses for passed, failed and no tests."""


class Request(msgspec.Struct):
    checkout: str
    tree: str
    """The folder whose code is to run: the checkout, or a copy of the ref."""
    scratch: str
    arguments: list[str]
    search_path: list[str]
    tests: list[str] | None
    always_reruns: bool
    checks_budgets: bool
    counts_only: bool | None


class Reply(msgspec.Struct):
    """What the revision's own settings were, and which modules were not its own."""

    root: str
    fail_on: list[str]
    counts_only: bool
    reports: ReportFiles
    github: bool
    in_full: bool
    foreign: list[str] = []


REPLY, RESULTS = "reply.json", "results.json"


class Run(NamedTuple):
    results: Results
    reply: Reply
    has_failed: bool
    output: str


class RevisionError(UsageError):
    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


@dataclass
class Revision:
    name: str
    checkout: Path
    tree: Path
    scratch: Path
    arguments: Sequence[str]
    remedy: str = ""
    checks_budgets: bool = True
    counts_only: bool | None = None
    """In place of its own setting."""

    def moved(self, text: str) -> str:
        """An argument or a path, with the checkout's place replaced by this revision's."""
        flag, equals, value = text.partition("=") if text.startswith("-") else ("", "", text)
        path = Path(os.path.realpath(value))
        if not is_source(path, self.checkout):
            leads_out = value.startswith(os.pardir) and path.parent.exists()
            return f"{flag}{equals}{path}" if leads_out else text
        if not os.path.isabs(value):
            return text
        return f"{flag}{equals}{self.tree / path.relative_to(self.checkout)}"

    def in_checkout(self, path: str | Path) -> str:
        """The other way round, for a path that this revision's pytest has reported."""
        is_inside = Path(path).is_relative_to(self.tree)
        return str(self.checkout / Path(path).relative_to(self.tree) if is_inside else path)

    def run(self, tests: Iterable[str] | None = None, always_reruns: bool = False) -> Run:
        self.scratch.mkdir(exist_ok=True)
        for name in (REPLY, RESULTS):
            (self.scratch / name).unlink(missing_ok=True)
        folder = self.moved(os.getcwd())
        request = Request(
            checkout=str(self.checkout),
            tree=str(self.tree),
            scratch=str(self.scratch),
            arguments=[self.moved(argument) for argument in self.arguments],
            # As `python -m pytest` does, if we were started that way.
            search_path=[folder] * (os.getcwd() in map(os.path.abspath, sys.path[:1])),
            tests=None if tests is None else sorted(tests),
            always_reruns=always_reruns,
            checks_budgets=self.checks_budgets,
            counts_only=self.counts_only,
        )
        if not os.path.isdir(folder):
            raise UsageError(f"{self.name} has no folder like this one. Run it from further up.")
        child = subprocess.run(
            [sys.executable, "-P", "-m", "pytest_halprof.revisions.pytest_process"],
            input=msgspec.json.encode(request),
            cwd=folder,
            env=os.environ | self._variables(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return self._read(child.returncode, child.stdout.decode(errors="replace"))

    def _variables(self) -> dict[str, str]:
        variables = {"PYTHONDONTWRITEBYTECODE": "1"}
        if paths := os.environ.get("PYTHONPATH"):
            moved = (self.moved(os.path.abspath(path)) for path in paths.split(os.pathsep))
            variables["PYTHONPATH"] = os.pathsep.join(moved)
        return variables

    def _read(self, status: int, output: str) -> Run:
        if status not in _FINISHED or not (self.scratch / RESULTS).exists():
            message = f"pytest could not measure {self.name}, and ended with status {status}."
            raise RevisionError(f"{message} {self.remedy}".strip(), output)
        reply = msgspec.json.decode((self.scratch / REPLY).read_bytes(), type=Reply)
        if reply.foreign:
            raise UsageError(
                f"{self.name} ran code that is not its own ({', '.join(reply.foreign[:3])}), so "
                "the comparison would mean nothing. Install the project with `pip install -e`, "
                "and load its files by paths that are relative to the tests."
            )
        return Run(read_results(self.scratch / RESULTS), reply, status == 1, output)


def is_source(path: Path, checkout: Path) -> bool:
    """Whether a real path lies in the checkout, and outside any environment that is kept there."""
    if not path.is_relative_to(checkout):
        return False
    inner = path.relative_to(checkout)
    return not any(is_environment(checkout / folder) for folder in (inner, *inner.parents)[:-1])
