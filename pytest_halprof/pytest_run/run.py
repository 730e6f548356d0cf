"""Runs in the controlling process: gathers profiles, writes the files and prints the report."""

from collections.abc import Iterator, Sequence

import msgspec
import pytest

from pytest_halprof.checks.accept import accept_all
from pytest_halprof.checks.evaluate import with_failed_test
from pytest_halprof.errors import FileError
from pytest_halprof.model.results import RESULTS_FORMAT, Profile, Results
from pytest_halprof.model.timeline import MOST_EVENTS_OF_A_RUN, cut_short
from pytest_halprof.pytest_run.ranks import Ranks
from pytest_halprof.pytest_run.settings import Settings
from pytest_halprof.pytest_run.verdicts import EXPECTS_ANY_FAILURE, ONLY_BASELINE, OUTCOME, Outcome
from pytest_halprof.reports import github
from pytest_halprof.reports.baselines import render_update
from pytest_halprof.reports.lines import Line, Tone
from pytest_halprof.reports.terminal import render, terminal_width
from pytest_halprof.storage.store import Store
from pytest_halprof.text import printable, storable

_MARKUP: dict[Tone, dict[str, bool]] = {
    "plain": {},
    "heading": {"bold": True},
    "good": {"green": True},
    "bad": {"red": True},
    "doubtful": {"yellow": True},
}
_FINISHED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


class Run:
    def __init__(self, settings: Settings, store: Store, ranks: Ranks | None) -> None:
        self._settings, self._store, self._ranks = settings, store, ranks
        self._spoiled: set[tuple[object, str]] = set()
        self._failed: set[str] = set()
        self._skipped: set[str] = set()
        self._skipped_ids: dict[str, bool] = {}
        self._ended: set[str] = set()
        self._has_exited, self._events = False, 0
        self._failed_unmeasured: dict[str, bool] = {}
        self._outcomes: dict[tuple[str, object], Outcome] = {}
        self._crashed: dict[str, None] = {}
        self._results = Results(RESULTS_FORMAT, ())
        self._lines: list[Line] = []
        self._for_github: list[str] = []

    def outcomes(self) -> list[Outcome]:
        """With `--dist=each`, one for each kind of machine: a failed one, if there is one."""
        chosen: dict[tuple[str, tuple[str, ...]], Outcome] = {}
        for outcome in sorted(self._outcomes.values(), key=_has_failed):
            chosen[outcome.test_id, tuple(sorted({p.machine for p in outcome.profiles}))] = outcome
        return [chosen[key] for key in sorted(chosen)]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        worker = getattr(report, "worker_id", None)
        attempt = worker, report.nodeid
        if report.when == "setup":
            self._spoiled.discard(attempt)  # A rerun starts afresh.
            self._failed.discard(report.nodeid)
            self._skipped.discard(report.nodeid)
            self._crashed.pop(report.nodeid, None)
        elif report.when == "teardown":
            self._ended.add(report.nodeid)
        if report.failed:
            self._failed.add(report.nodeid)
        # pytest 9 reports each subtest, whose skip is not the test's.
        elif (report.skipped or getattr(report, EXPECTS_ANY_FAILURE, False)) and not hasattr(
            report, "context"
        ):
            self._skipped.add(report.nodeid)
        if not report.passed and not getattr(report, ONLY_BASELINE, False):
            self._spoiled.add(attempt)
        if encoded := vars(report).pop(OUTCOME, None):
            outcome = msgspec.json.decode(encoded, type=Outcome)
            if attempt in self._spoiled or not all(p.test_passed for p in outcome.profiles):
                outcome.profiles = list(map(with_failed_test, outcome.profiles))
            self._events += sum(len(profile.timeline) for profile in outcome.profiles)
            if self._events > MOST_EVENTS_OF_A_RUN:
                outcome.profiles = [p if p.failures else cut_short(p) for p in outcome.profiles]
            self._outcomes[outcome.test_id, worker] = outcome
            has_failed = report.nodeid in self._failed
            self._failed_unmeasured[outcome.test_id] = has_failed and not outcome.profiles
            self._skipped_ids[outcome.test_id] = report.nodeid in self._skipped and not has_failed

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._failed_unmeasured[storable(report.nodeid or ".")] = True

    def pytest_keyboard_interrupt(self) -> None:
        """Also for `pytest.exit`, which may choose any status."""
        self._has_exited = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        self._crashed[crashitem] = None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        settings, outcomes = self._settings, self.outcomes()
        was_interrupted = self._has_exited or session.exitstatus not in _FINISHED
        was_stopped = bool(session.shouldfail) and len(self._ended) < session.testscollected
        results = self._results = Results(
            RESULTS_FORMAT,
            tests=tuple(profile for outcome in outcomes for profile in outcome.profiles),
            unmeasured=tuple(outcome.test_id for outcome in outcomes if not outcome.profiles),
            crashed=tuple(sorted(self._crashed)),
            finished=not (was_interrupted or was_stopped),
            failed_unmeasured=tuple(sorted(k for k, yes in self._failed_unmeasured.items() if yes)),
            skipped=tuple(sorted(k for k, yes in self._skipped_ids.items() if yes)),
            switched_off=settings.policy.switched_off,
        )
        if self._ranks is None:
            self._conclude(session, results, was_interrupted)
        elif (gathered := self._ranks.gather(results)) is not None:
            self._results = gathered
            self._conclude(session, gathered, not gathered.finished)

    def _conclude(self, session: pytest.Session, results: Results, was_interrupted: bool) -> None:
        """Writes the baselines and the reports."""
        settings, problems = self._settings, []
        if not results.tests and "empty" in settings.policy.fail_on:
            problems.append("Nothing was profiled. Were the halprof tests skipped or deselected?")
        try:
            if settings.policy.updating:
                self._lines += self._update(results.tests, not was_interrupted)
            elif any(self._lacks_baseline(profile) for profile in results.tests):
                self._lines.append(Line("To record what is missing: halprof update"))
        except FileError as error:
            problems.append(str(error))
        problems += map(str, settings.reports.write(results))
        if settings.github:
            self._for_github = github.publish(results, settings.root)
        if settings.gpus and not session.config.pluginmanager.has_plugin("dsession"):
            self._lines.append(Line("--halprof-gpus had no effect without workers, such as -n 2."))
        self._lines += (Line(f"error: {problem}", "bad") for problem in problems)
        if problems and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._settings.rank:  # Rank 0 reports for all.
            return
        terminalreporter.section("halprof")
        in_full = terminalreporter.config.get_verbosity() > 0
        for text, tone in (*render(self._results, terminal_width(), in_full), *self._lines):
            terminalreporter.line(printable(text), **_MARKUP[tone])
        for text in self._for_github:
            terminalreporter.line(text)

    def _lacks_baseline(self, profile: Profile) -> bool:
        return not profile.errors and self._settings.policy.is_missing(profile)

    def _update(self, profiles: Sequence[Profile], finished: bool) -> Iterator[Line]:
        if not finished:
            yield Line("No baseline was changed, because the run did not finish.", "doubtful")
            return
        edits = accept_all(self._store, profiles, not self._settings.policy.counts_only)
        yield from render_update(profiles, edits, self._store.folder)


def _has_failed(outcome: Outcome) -> tuple[bool, bool]:
    profiles = outcome.profiles
    return not all(p.test_passed for p in profiles), any(p.failures for p in profiles)
