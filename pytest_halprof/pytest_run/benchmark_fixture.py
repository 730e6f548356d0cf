"""Profiles and gates what a test passes to pytest-benchmark's fixture, after that has timed it."""

import inspect
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from pytest_halprof.errors import HalprofError, UsageError
from pytest_halprof.model.results import Profile
from pytest_halprof.pytest_run.fixture import PROFILER, create_fixture, is_measuring
from pytest_halprof.pytest_run.markers import marked_options
from pytest_halprof.runner.workload import Workload

__tracebackhide__ = True

_UNREPEATABLE = (
    "pytest-halprof makes many calls beyond pytest-benchmark's own. If this one cannot be repeated "
    "so often, mark the test with @pytest.mark.halprof(rounds=1, warmup_rounds=0)."
)


class BenchmarkGate:
    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        fixture = yield
        # pytest-benchmark insists on its own class, and on this very object.
        if type(fixture) is BenchmarkFixture and PROFILER in request.node.stash:
            fixture.__class__ = _ProfiledFixture
            fixture._halprof = _Gate(request.node)
        return fixture


class _Gate:
    def __init__(self, item: pytest.Item) -> None:
        self._profiler, self._halprof = item.stash[PROFILER], create_fixture(item)
        self._label = "benchmark" if "halprof" in getattr(item, "fixturenames", ()) else None
        self._profiler.subject = replace(self._profiler.subject, benchmark_only=self._label is None)
        self.plan = marked_options(item).plan

    def wants(self, target: Any) -> bool:
        """Not in a test that has chosen what to gate, and not what a call does not run."""
        if self._profiler.profiles or self._profiler.is_judged or is_measuring():
            return False
        try:
            Workload(target)
        except UsageError:
            return False
        return True

    def repeat(self, target: Any, is_timed_too: bool, **options: Any) -> Any:
        subject = self._profiler.subject
        self._profiler.subject = replace(
            subject, is_benchmarked=is_timed_too, was_called_before=True
        )
        try:
            return self._halprof.pedantic(target, label=self._label, **options)
        except Exception as error:
            if not isinstance(error, HalprofError):
                error.add_note(_UNREPEATABLE)
            raise
        finally:
            self._profiler.subject = subject

    def first_call_of(self, target: Any) -> Callable[..., Any]:
        """Stands in for `target`, and measures with no call of our own."""

        def call(*args: Any, **kwargs: Any) -> Any:
            if not self.wants(target):
                return target(*args, **kwargs)
            return self._halprof.pedantic(
                target, args, kwargs, rounds=1, warmup_rounds=0, label=self._label
            )

        return call

    @property
    def profile(self) -> Profile:
        return self._profiler.profiles[-1]


class _ProfiledFixture(BenchmarkFixture):  # type: ignore[misc]
    _halprof: _Gate

    def __call__(self, function_to_benchmark: Any, *args: Any, **kwargs: Any) -> Any:
        gate, target = self._halprof, function_to_benchmark
        if gate.plan.is_single_call and gate.wants(target):
            return super().__call__(gate.first_call_of(target), *args, **kwargs)
        result = super().__call__(target, *args, **kwargs)
        if not gate.wants(target) or inspect.iscoroutine(result):
            return result
        del result
        return gate.repeat(target, self.enabled, args=args, kwargs=kwargs)

    def pedantic(
        self,
        target: Any,
        args: Any = (),
        kwargs: Any = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., object] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        gate, theirs = self._halprof, super().pedantic
        counts = {"rounds": rounds, "warmup_rounds": warmup_rounds, "iterations": iterations}
        given = {"args": args, "kwargs": kwargs, "setup": setup, "teardown": teardown}
        if not gate.wants(target):
            return theirs(target, **given, **counts)
        is_one_call = (rounds, warmup_rounds, iterations) == (1, 0, 1)
        if gate.plan.is_single_call or (is_one_call and gate.plan.is_open_ended):
            result = theirs(gate.first_call_of(target), **given, **counts)
            if self.stats and (warmup_rounds, iterations) == (0, 1):
                self.stats.stats.data[0] = gate.profile.synced_s
            return result
        if self.enabled:
            theirs(target, **given, **counts)
        else:  # Only for its checks: it would run setup and leave out teardown.
            theirs(lambda: None, setup=setup and (lambda: None), **counts)
        given |= {"args": tuple(args), "setup": setup and _strict(setup)}
        return gate.repeat(target, self.enabled, **given)


def _strict(setup: Callable[[], Any]) -> Callable[[], Any]:
    """pytest-benchmark takes anything false for no arguments, and any pair for some."""

    def strict_setup() -> Any:
        if made := setup():
            args, kwargs = made
            return tuple(args), dict(kwargs)
        return None

    return strict_setup
