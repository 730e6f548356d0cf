"""The object that a test gets as `halprof`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import _GeneratorContextManager, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Never, ParamSpec, TypeVar, cast

import pytest

from pytest_halprof.checks.budget_keywords import parse_budget
from pytest_halprof.errors import UsageError, suggest
from pytest_halprof.profiler.naming.buffers import checked
from pytest_halprof.pytest_run.markers import Options, marked_budgets, marked_options
from pytest_halprof.runner.command import Command, Completed, Word
from pytest_halprof.runner.workload import Workload
from pytest_halprof.units import parse_name, parse_time

if TYPE_CHECKING:
    from pytest_halprof.model.results import Profile
    from pytest_halprof.pytest_run.item_profiler import ItemProfiler

__tracebackhide__ = True

_P = ParamSpec("_P")
_T = TypeVar("_T")

PROFILER: pytest.StashKey[ItemProfiler] = pytest.StashKey()
_PEDANTIC_KEYWORDS = ("args", "kwargs", "setup", "teardown", "rounds", "warmup_rounds", "label")
_COMMAND_KEYWORDS = ("cwd", "env", "timeout", "rounds", "warmup_rounds", "label")
_measuring = threading.Lock()


def is_measuring() -> bool:
    return _measuring.locked()


def create_fixture(item: pytest.Item) -> Halprof:
    # Checked in every run, so that a mistake does not wait for --halprof to show.
    options, budgets = marked_options(item), marked_budgets(item)
    profiler = item.stash.get(PROFILER, None)
    if profiler is not None and not profiler.has_fixture:
        profiler.start(budgets)
    return Halprof(options, profiler)


class Halprof:
    """Profiles callables under `--halprof`. In any other run it calls them once."""

    def __init__(self, options: Options, profiler: ItemProfiler | None) -> None:
        self._options, self._profiler = options, profiler
        self._labels: set[str | None] = set()
        self._is_closed = False

    def __call__(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Measure `fn(*args, **kwargs)` over many calls, and return the last result."""
        return self.pedantic(fn, args, kwargs)

    def pedantic(
        self,
        fn: Callable[..., _T],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., object] | None = None,
        rounds: int | None = None,
        warmup_rounds: int | None = None,
        label: str | None = None,
        **unknown: Never,
    ) -> _T:
        """Measure with control over the rounds.

        `setup` and `teardown` run unmeasured around every call. `setup` may return
        `(args, kwargs)`; `teardown` gets the call's arguments.
        """
        for key in unknown:
            raise UsageError(f"pedantic has no keyword {key!r}. {suggest(key, _PEDANTIC_KEYWORDS)}")
        workload = Workload(fn, args, {} if kwargs is None else kwargs, setup, teardown)
        return cast(_T, self._measure(workload, rounds, warmup_rounds, label))

    def command(
        self,
        args: Sequence[Word],
        *,
        cwd: Word | None = None,
        env: Mapping[str, str] | None = None,
        timeout: str | timedelta = "5min",
        rounds: int | None = None,
        warmup_rounds: int | None = None,
        label: str | None = None,
        **unknown: Never,
    ) -> Completed:
        """Measure a program built with Halide's `profile` feature, and return its last run.

        `args`, `cwd` and `env` are as in `subprocess.run`. Each round is one process.
        """
        for key in unknown:
            raise UsageError(f"command has no keyword {key!r}. {suggest(key, _COMMAND_KEYWORDS)}")
        command = Command(args, cwd, env, parse_time(timeout, "timeout"))
        return cast(Completed, self._measure(command, rounds, warmup_rounds, label))

    def budget(
        self,
        *,
        func: str | None = None,
        kernel: str | None = None,
        to_device: str | None = None,
        to_host: str | None = None,
        max_time: str | timedelta | None = None,
        max_first_call: str | timedelta | None = None,
        max_count: int | None = None,
        max_bytes: int | str | None = None,
        within: str | None = None,
        device: str | None = None,
        label: str | None = None,
        **counts: int | str | None,
    ) -> None:
        """Limit what one call may cost, in the measurements that follow.

        Give at most one of `func`, `kernel`, `to_device` and `to_host`, as a name or a glob.
        With none of them, `max_time` limits the wall time, `max_first_call` that of the first call,
        and `max_<count>` a count, such as `max_waits`.
        """
        selectors = {"func": func, "kernel": kernel, "to_device": to_device, "to_host": to_host}
        limits = {"max_time": max_time, "max_count": max_count, "max_bytes": max_bytes}
        limits["max_first_call"] = max_first_call
        scope = {"within": within, "device": device, "label": label}
        budget = parse_budget({**selectors, **limits, **scope, **counts})
        self._require_open()
        if self._profiler is not None:
            self._profiler.add_budget(budget)

    def name(self, array: _T, name: str) -> _T:
        """Give the copies of `array`, and of its views, this name. Returns `array`."""
        if self._profiler is None:
            checked(array, name)
        else:
            self._profiler.names.add(array, name)
        return array

    def region(self, name: str) -> _GeneratorContextManager[None]:
        """Gate the counts of a part of the call by themselves.

        Use it in a `with` block or as a decorator, inside the measured call. Or just call it before
        the measurement, to make a region of the func that has this name.
        """
        name = parse_name(name, "A region's name")
        self._require_open()
        if self._profiler is not None:
            self._profiler.regions.add(name)
        return self._inside(name)

    @contextmanager
    def _inside(self, name: str) -> Iterator[None]:
        recorder = self._profiler.recorder if self._profiler else None
        if recorder is None:
            yield
            return
        recorder.open_region(name)
        try:
            yield
        finally:
            recorder.close_region()

    @property
    def profile(self) -> Profile | None:
        """The last measurement. None before the first, and without `--halprof`."""
        profiles = self._profiler.profiles if self._profiler else ()
        return profiles[-1] if profiles else None

    def _measure(
        self,
        work: Workload | Command,
        rounds: int | None,
        warmup_rounds: int | None,
        label: str | None,
    ) -> object:
        options = self._options.with_keywords({"rounds": rounds, "warmup_rounds": warmup_rounds})
        label = None if label is None else parse_name(label, "label")
        self._require_open()
        if is_measuring():
            raise UsageError(
                "halprof was called while a measurement was running. Measurements cannot be "
                "nested or concurrent: measure the outer call, which shows its funcs too."
            )
        if label in self._labels:
            raise UsageError(
                "A second measurement in a test needs a label of its own: "
                "halprof.pedantic(fn, label='...')."
            )
        with _measuring:
            if self._profiler is None:
                result = work.run()
            else:
                result = self._profiler.measure(work, options, label)
        self._labels.add(label)
        return result

    def _close(self) -> None:
        self._is_closed = True

    def _require_open(self) -> None:
        if self._is_closed or (self._profiler is not None and self._profiler.is_judged):
            raise UsageError(
                "halprof was used after the test's body ended, when nothing can fail the test "
                "any more. Use it in the test, or while a fixture is set up."
            )
