"""Runs where the tests run: fails a test after its body, and puts its profiles on its report."""

import os
import shlex
from collections.abc import Generator, Iterator

import msgspec
import pytest

from pytest_halprof.gate.stopping import Stopping
from pytest_halprof.gate.store import Store
from pytest_halprof.integration.fixture import PROFILER
from pytest_halprof.integration.profiler import TestProfiler
from pytest_halprof.integration.project import name_in_module, stable_id
from pytest_halprof.integration.settings import Settings
from pytest_halprof.model.results import Profile
from pytest_halprof.reports.failure import explain
from pytest_halprof.text import printable

# Attributes of reports. They are plain values, so that they travel from xdist workers.
OUTCOME = "halprof_outcome"
ONLY_BASELINE = "halprof_only_baseline"

_BASELINE_FAILURE = pytest.StashKey[BaseException]()
_LONGEST_NAME = 120


class Outcome(msgspec.Struct):
    test_id: str
    profiles: list[Profile]


class Verdicts:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._stopping = Stopping(settings.policy)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        test_id = stable_id(item, self._settings.root)
        item.stash[PROFILER] = TestProfiler(test_id, self._settings, self._store, self._stopping)
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        profiler = item.stash[PROFILER]
        try:
            yield
        finally:
            profiler.is_judged = True
        mistakes = list(self._mistakes(item, profiler))
        command = self._accept_command(item)
        causes = [explain(profile, command) for profile in profiler.profiles if profile.failures]
        if causes or mistakes:
            failure = pytest.fail.Exception("\n".join(causes + mistakes), pytrace=False)
            if not mistakes and all(profile.test_passed for profile in profiler.profiles):
                item.stash[_BASELINE_FAILURE] = failure
            raise failure

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo and call.excinfo.value is item.stash.get(_BASELINE_FAILURE, None):
            setattr(report, ONLY_BASELINE, True)
            del item.stash[_BASELINE_FAILURE]
        if call.when == "teardown" and PROFILER in item.stash:
            profiler = item.stash[PROFILER]
            del item.stash[PROFILER]
            if profiler.has_fixture or "halprof" in getattr(item, "fixturenames", ()):
                outcome = Outcome(profiler.test_id, profiler.profiles)
                setattr(report, OUTCOME, msgspec.json.encode(outcome).decode())
        return report

    def _mistakes(self, item: pytest.Item, profiler: TestProfiler) -> Iterator[str]:
        for budget in profiler.unused_budgets:
            label = ", and its label must be the measurement's" if budget.label else ""
            yield printable(
                f"No measurement used the budget {budget}. A budget must stand before "
                f"halprof(...) is called{label}."
            )
        # A marker on a class or module may well be meant for only some of its tests.
        if not profiler.has_fixture and any(m.name == "halprof_budget" for m in item.own_markers):
            yield "No measurement used the halprof_budget marker. Use the halprof fixture."
        is_empty = profiler.has_fixture and not profiler.profiles
        if is_empty and "empty" in self._settings.policy.fail_on:
            yield "Nothing was profiled: the test has the halprof fixture, but never calls it."

    def _accept_command(self, item: pytest.Item) -> str:
        name = name_in_module(item)
        if len(name) > _LONGEST_NAME or not name.isprintable():
            name = name.partition("[")[0]
        try:
            path = os.path.relpath(item.path, item.config.invocation_params.dir)
        except ValueError:  # On another drive.
            path = str(item.path)
        flags = self._settings.update_flags
        return " ".join(("halprof update", *flags, shlex.quote(f"{path}::{name}")))
