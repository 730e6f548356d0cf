"""Where a command's results are shown."""

from dataclasses import dataclass
from pathlib import Path

from pytest_halprof.cli import github
from pytest_halprof.cli.output import terminal_width
from pytest_halprof.cli.report_files import ReportFiles
from pytest_halprof.model.results import Results
from pytest_halprof.reports.lines import as_text
from pytest_halprof.reports.terminal import render


@dataclass(frozen=True)
class View:
    files: ReportFiles
    in_full: bool = False
    github_root: Path | None = None
    """The folder that the results' paths start from, if GitHub Actions is to be told."""

    def present(self, results: Results) -> str:
        """Writes the files, and returns what to print."""
        for error in list(self.files.write(results)):
            raise error
        text = as_text(render(results, terminal_width(), self.in_full))
        commands = github.publish(results, self.github_root) if self.github_root else []
        return "\n".join((*commands, text))
