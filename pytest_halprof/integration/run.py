"""Runs in the controlling process: gathers profiles, writes the files and prints the report."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
import pytest
from msgspec.structs import replace

from pytest_halprof.errors import FileError, UsageError
from pytest_halprof.gate.accept import accept_all
from pytest_halprof.gate.results_file import write_results
from pytest_halprof.gate.store import Store
from pytest_halprof.integration.settings import Settings, read_settings
from pytest_halprof.integration.verdicts import ONLY_BASELINE, OUTCOME, Outcome, Verdicts
from pytest_halprof.model.results import RESULTS_FORMAT, Profile, Results
from pytest_halprof.reports.baselines import render_edits
from pytest_halprof.reports.lines import Line, Tone
from pytest_halprof.reports.terminal import render
from pytest_halprof.text import counted, printable

_MARKUP: dict[Tone, dict[str, bool]] = {
    "plain": {},
    "heading": {"bold": True},
    "good": {"green": True},
    "bad": {"red": True},
    "doubtful": {"yellow": True},
}
_FINISHED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


def start_run(config: pytest.Config) -> None:
    try:
        settings = read_settings(config)
    except UsageError as error:
        raise pytest.UsageError(printable(str(error))) from None
    store = Store(settings.folder)
    config.pluginmanager.register(Verdicts(settings, store), "halprof-verdicts")
    only_lists = config.getoption("collectonly") or config.getoption("setuponly", False)
    if not hasattr(config, "workerinput") and not only_lists:
        config.pluginmanager.register(Run(settings, store), "halprof-run")


class Run:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._spoiled: set[tuple[object, str]] = set()
        self._profiles: dict[str, list[Profile]] = {}
        self._lines: list[Line] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        attempt = getattr(report, "worker_id", None), report.nodeid
        if report.when == "setup":
            self._spoiled.discard(attempt)  # A rerun starts afresh.
        if not report.passed and not getattr(report, ONLY_BASELINE, False):
            self._spoiled.add(attempt)
        if encoded := vars(report).pop(OUTCOME, None):
            outcome = msgspec.json.decode(encoded, type=Outcome)
            passed = attempt not in self._spoiled and all(p.test_passed for p in outcome.profiles)
            profiles = [replace(profile, test_passed=passed) for profile in outcome.profiles]
            self._profiles[outcome.test_id] = profiles

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        settings = self._settings
        results = Results(
            RESULTS_FORMAT,
            tests=tuple(p for _, profiles in sorted(self._profiles.items()) for p in profiles),
            unmeasured=tuple(sorted(i for i, profiles in self._profiles.items() if not profiles)),
        )
        self._lines += render(results)
        problems = []
        if not results.tests and "empty" in settings.policy.fail_on:
            problems.append("Nothing was profiled. Were the halprof tests skipped or deselected?")
        try:
            if settings.policy.updating:
                self._lines += self._update(results.tests, session.exitstatus in _FINISHED)
            elif any(self._lacks_baseline(profile) for profile in results.tests):
                self._lines.append(Line("To record what is missing: halprof update"))
        except FileError as error:
            problems.append(str(error))
        try:
            if settings.json is not None:
                write_results(settings.json, results)
        except FileError as error:
            problems.append(str(error))
        self._lines += (Line(f"error: {problem}", "bad") for problem in problems)
        if problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("halprof")
        for text, tone in self._lines:
            terminalreporter.line(printable(text), **_MARKUP[tone])

    def _lacks_baseline(self, profile: Profile) -> bool:
        return not profile.errors and self._settings.policy.is_missing(profile)

    def _update(self, profiles: Sequence[Profile], finished: bool) -> Iterator[Line]:
        if not finished:
            yield Line("No baseline was changed, because the run did not finish.", "doubtful")
            return
        yield from _not_recorded(profiles)
        edits = accept_all(self._store, profiles, not self._settings.policy.copies_only)
        yield from render_edits(edits)
        if edits:
            yield Line(f"Wrote {counted(len(edits), 'file')} in {self._store.folder}")
        else:
            yield Line(f"No baseline was changed{'' if profiles else ': nothing was measured'}.")


def _not_recorded(profiles: Iterable[Profile]) -> Iterator[Line]:
    for test_id in dict.fromkeys(profile.id for profile in profiles if not profile.test_passed):
        yield Line(f"not recorded, because the test did not pass: {test_id}", "doubtful")
