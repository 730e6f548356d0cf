"""Where a command's results are shown."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pytest_halprof.checks.policy import Policy
from pytest_halprof.model.results import Results, lost_tests
from pytest_halprof.reports import github
from pytest_halprof.reports.failure import explain
from pytest_halprof.reports.files import ReportFiles
from pytest_halprof.reports.lines import as_text
from pytest_halprof.reports.terminal import render, terminal_width
from pytest_halprof.text import printable


@dataclass(frozen=True)
class View:
    files: ReportFiles
    in_full: bool = False
    github_root: Path | None = None
    """The folder that the results' paths start from, if GitHub Actions is to be told."""

    def show(self, results: Results) -> str:
        """Writes the files, and returns what to print."""
        failed = (profile for profile in results.tests if profile.failures)
        causes = (f"{printable(p.id)}\n{explain(p, self.in_full)}" for p in failed)
        return "\n\n".join((self._tables(results), *causes))

    def _tables(self, results: Results) -> str:
        for error in list(self.files.write(results)):
            raise error
        text = as_text(render(results, terminal_width(), self.in_full))
        commands = github.publish(results, self.github_root) if self.github_root else []
        return "\n".join((*commands, text))

    def conclude(self, results: Results, policy: Policy, remarks: list[str]) -> tuple[str, int]:
        """The tables and then the causes of failure, and the exit status."""
        results = replace(results, switched_off=policy.switched_off)
        tables = "\n".join((self._tables(results), *map(printable, remarks)))
        failed = (p for p in results.tests if p.failures or not p.test_passed)
        causes = [
            (profile.id, explain(profile, self.in_full) or "The test failed.") for profile in failed
        ]
        empty = results.unmeasured if "empty" in policy.fail_on else ()
        causes += ((t, "Nothing was profiled.") for t in dict.fromkeys(lost_tests(results) + empty))
        skipped = set(results.skipped)
        parts = [f"{printable(test)}\n{cause}" for test, cause in causes if test not in skipped]
        return "\n\n".join((tables, *parts)), int(bool(parts))
