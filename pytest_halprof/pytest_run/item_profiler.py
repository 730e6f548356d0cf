"""Measures and judges for one test."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from pytest_halprof.checks.budget_keywords import Budget
from pytest_halprof.checks.budgets import check_budgets
from pytest_halprof.checks.compare import compare
from pytest_halprof.errors import FileError
from pytest_halprof.model.baseline import Entry
from pytest_halprof.model.names import split_test_id
from pytest_halprof.model.results import Profile
from pytest_halprof.profiler.naming.buffers import ExplicitNames
from pytest_halprof.pytest_run.gpu_lock import GpuLock
from pytest_halprof.pytest_run.markers import Options
from pytest_halprof.pytest_run.progress import Progress
from pytest_halprof.pytest_run.settings import Settings
from pytest_halprof.runner.command import Command
from pytest_halprof.runner.command_measurement import CommandMeasurement
from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.stopping import Stopping
from pytest_halprof.runner.workload import Workload
from pytest_halprof.storage.store import Store

__tracebackhide__ = True


class RunContext(NamedTuple):
    """What the tests of one process share."""

    settings: Settings
    store: Store
    stopping: Stopping
    lock: GpuLock
    progress: Progress


class ItemProfiler:
    def __init__(self, test_id: str, line: int | None, context: RunContext) -> None:
        self.test_id, self._line = test_id, line
        self.names = ExplicitNames()
        self.profiles: list[Profile] = []
        self.unused_budgets: list[Budget] = []
        self.has_fixture = False
        self.benchmark_only = False
        self.is_judged = False
        self._settings, self._store, self._stopping, self._lock, self._progress = context
        self._budgets: list[Budget] = []

    def start(self, marked_budgets: Iterable[Budget]) -> None:
        self.has_fixture = True
        for budget in marked_budgets:
            self.add_budget(budget)

    def add_budget(self, budget: Budget) -> None:
        self._budgets.append(budget)
        self.unused_budgets.append(budget)

    def measure(self, workload: Workload, options: Options, label: str | None) -> Any:
        settings, budgets = self._settings, self._budgets_for(label)
        measurement = partial(
            Measurement,
            workload,
            options.plan,
            settings.root,
            settings.packages,
            self.names,
            keeps_slot=lambda func_id: any(budget.names_func(func_id) for budget in budgets),
            calibrates=not settings.policy.copies_only,
            copies_only=settings.policy.copies_only,
        )
        return self._judge(measurement, options, label)

    def measure_command(self, command: Command, options: Options, label: str | None) -> Any:
        return self._judge(partial(CommandMeasurement, command, options.plan), options, label)

    def warn(self, text: str) -> None:
        """Of the last measurement."""
        last = self.profiles[-1]
        self.profiles[-1] = replace(last, warnings=(*last.warnings, text))

    def _budgets_for(self, label: str | None) -> list[Budget]:
        return [budget for budget in self._budgets if budget.label in (None, label)]

    def _judge(
        self,
        create: Callable[..., Measurement | CommandMeasurement],
        options: Options,
        label: str | None,
    ) -> Any:
        settings, budgets = self._settings, self._budgets_for(label)
        tolerance = settings.tolerance if options.tolerance is None else options.tolerance
        entries, errors = self._baseline()

        def judged(profile: Profile) -> Profile:
            profile = replace(
                profile,
                id=self.test_id,
                label=label,
                line=self._line,
                host_only=options.host_only,
                benchmark_only=self.benchmark_only,
                tolerance_is_marked=options.tolerance is not None,
                machine=settings.machine or profile.machine,
                budgets=check_budgets(profile, budgets),
                errors=profile.errors + errors,
            )
            with_times = not settings.policy.copies_only
            return settings.policy.decide(compare(profile, entries, tolerance, with_times))

        with (
            self._lock.hold(),
            self._progress.of(split_test_id(self.test_id)[1]) as on_round,
            create(on_round=on_round) as measurement,
        ):
            profile = judged(measurement.sample())
            is_open_ended = options.plan.is_open_ended
            while self._stopping.needs_another_pass(profile, measurement.seconds, is_open_ended):
                profile = judged(measurement.sample())
            self.profiles.append(profile)
            self.unused_budgets = [b for b in self.unused_budgets if b not in budgets]
            return measurement.result

    def _baseline(self) -> tuple[Sequence[Entry], tuple[str, ...]]:
        try:
            return self._store.entries_of(*split_test_id(self.test_id)), ()
        except FileError as error:
            return (), (str(error),)
