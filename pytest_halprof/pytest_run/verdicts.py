"""Runs where the tests run: fails a test after its body, and puts its profiles on its report."""

import shlex
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import FrameType

import msgspec
import pytest

from pytest_halprof.checks.counting.judge import needs_rerun
from pytest_halprof.checks.evaluate import Subject
from pytest_halprof.model.measured import region_funcs
from pytest_halprof.model.results import Profile
from pytest_halprof.pytest_run.fixture import PROFILER
from pytest_halprof.pytest_run.item_profiler import ItemProfiler, RunContext
from pytest_halprof.pytest_run.project import name_in_module, relative, stable_id
from pytest_halprof.pytest_run.ranks import Ranks
from pytest_halprof.pytest_run.rerun import has_hidden_failure, run_again
from pytest_halprof.pytest_run.whole_tests import WholeTests
from pytest_halprof.reports.failure import explain
from pytest_halprof.text import printable, storable

# Attributes of reports. They are plain values, so that they travel from xdist workers.
OUTCOME = "halprof_outcome"
ONLY_BASELINE = "halprof_only_baseline"
EXPECTS_ANY_FAILURE = "halprof_expects_any_failure"

_BASELINE_FAILURE = pytest.StashKey[BaseException]()
_LONGEST_NAME = 120
_RERUN_FAILED = (
    "A second run, to rule out a cache that was cold, raised {}. If this passes after other tests, "
    "fill that cache in a fixture."
)


class Outcome(msgspec.Struct):
    test_id: str
    profiles: list[Profile]
    param: str | None = None
    params: dict[str, str | int | float | bool | None] | None = None


class Verdicts:
    def __init__(self, context: RunContext, fixtures: set[str], ranks: Ranks | None) -> None:
        """`fixtures` are the names of those that measure."""
        self._context, self._settings = context, context.settings
        self._fixtures, self._ranks = fixtures, ranks
        self._whole_tests = WholeTests(context) if self._settings.gates_all else None

    def pytest_unconfigure(self) -> None:
        if self._whole_tests is not None:
            self._whole_tests.close()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """For the whole test: its set-up would disturb another's times. No time-out runs yet."""
        with self._context.lock.hold() if self._may_measure(item) else nullcontext():
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        test_id = stable_id(item, self._settings.root)
        line = None if item.location[1] is None else max(item.location[1] + 1, 1)
        subject = Subject(test_id, line=line, accept_command=partial(self._accept_command, item))
        item.stash[PROFILER] = ItemProfiler(subject, self._context)
        if self._whole_tests is not None:
            self._whole_tests.avoid_patches(item)
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        profiler = item.stash[PROFILER]
        with self._body(item, profiler, sys._getframe(1)):
            yield
        is_due = self._needs_rerun(profiler) and not has_hidden_failure(item)
        if self._ranks and profiler.profiles and not has_hidden_failure(item):
            is_due = self._ranks.agree_to_rerun(item, is_due)
        error = self._rerun(item, profiler) if is_due else None
        mistakes = list(self._mistakes(item, profiler))
        in_full = item.config.get_verbosity() > 0
        causes = [explain(profile, in_full) for profile in profiler.profiles if profile.failures]
        if causes and error is not None:
            causes.append(printable(_RERUN_FAILED.format(storable(repr(error)))))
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
        if hasattr(report, "wasxfail"):
            raises = (marker.kwargs.get("raises") for marker in item.iter_markers("xfail"))
            setattr(report, EXPECTS_ANY_FAILURE, not any(raises))
        if call.when == "teardown" and PROFILER in item.stash:
            profiler = item.stash[PROFILER]
            del item.stash[PROFILER]
            if profiler.has_fixture or self._may_measure(item):
                outcome = Outcome(profiler.subject.id, profiler.profiles)
                if callspec := getattr(item, "callspec", None):
                    outcome.param = storable(callspec.id)
                    outcome.params = {key: _plain(v) for key, v in callspec.params.items()}
                setattr(report, OUTCOME, msgspec.json.encode(outcome).decode())
        return report

    @contextmanager
    def _body(self, item: pytest.Item, profiler: ItemProfiler, base: FrameType) -> Iterator[None]:
        """`base` is a frame that is running while the test's body does."""
        __tracebackhide__ = True
        try:
            if self._whole_tests is None or profiler.has_fixture or self._may_measure(item):
                yield
            else:
                with self._whole_tests.counting(item, profiler, base):
                    yield
        finally:
            profiler.is_judged = True

    def _needs_rerun(self, profiler: ItemProfiler) -> bool:
        return any(
            self._settings.always_reruns
            or needs_rerun(profile)
            or (profile.is_whole_test and "missing" in profile.failures)
            for profile in profiler.profiles
        )

    def _rerun(self, item: pytest.Item, profiler: ItemProfiler) -> BaseException | None:
        again = item.stash[PROFILER] = ItemProfiler(profiler.subject, self._context, is_rerun=True)
        try:
            error = run_again(item, partial(self._body, item, again, sys._getframe()))
        finally:
            item.stash[PROFILER] = profiler
        profiler.judge_again(again)
        is_new = all(p.is_whole_test and p.baseline == "none" for p in profiler.profiles)
        if is_new and again.profiles and not again.profiles[0].backends:
            profiler.forget()  # It only filled a cache, which another test did for the baseline.
        return error

    def _may_measure(self, item: pytest.Item) -> bool:
        return not self._fixtures.isdisjoint(getattr(item, "fixturenames", ()))

    def _mistakes(self, item: pytest.Item, profiler: ItemProfiler) -> Iterator[str]:
        for budget in profiler.unused_budgets:
            label = ", and its label must be the measurement's" if budget.label else ""
            yield printable(
                f"No measurement used the budget {budget}. A budget must stand before "
                f"halprof(...) is called{label}."
            )
        for name in sorted(profiler.regions):
            if not any(region_funcs(profile.slots, name) for profile in profiler.profiles):
                yield printable(
                    f"No measured call has the region {name!r}. Open it inside the call, or give "
                    "the name of a func of yours."
                )
        # A marker on a class or module may well be meant for only some of its tests.
        if not profiler.has_fixture and any(m.name == "halprof_budget" for m in item.own_markers):
            is_off = "benchmark" in set(getattr(item, "fixturenames", ())) - self._fixtures
            other = ", or set halprof_benchmark = true" if is_off else ""
            yield f"No measurement used the halprof_budget marker. Use the halprof fixture{other}."
        is_empty = profiler.has_fixture and not profiler.profiles
        if is_empty and "empty" in self._settings.policy.fail_on:
            yield "Nothing was profiled: the test has a measuring fixture, but gives it no call."

    def _accept_command(self, item: pytest.Item) -> str:
        name = name_in_module(item)
        if len(name) > _LONGEST_NAME or not name.isprintable():
            name = name.partition("[")[0]
        path = relative(item.path, self._settings.root / self._settings.invoked_in)
        flags = self._settings.update_flags
        return " ".join(("halprof update", *flags, shlex.quote(f"{path}::{name}")))


def _plain(value: object) -> str | int | float | bool | None:
    """Any other object's repr could be long, or wait for a device."""
    if value is None or (isinstance(value, int | float) and type(value) in (bool, int, float)):
        return value
    is_tuple = type(value) is tuple and all(type(item) in (int, float, str) for item in value)
    return storable(str(value) if type(value) is str or is_tuple else type(value).__name__)
