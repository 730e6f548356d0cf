"""Measures and judges for one test."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from pytest_halprof.checks.budget_keywords import Budget
from pytest_halprof.checks.evaluate import Subject, evaluate
from pytest_halprof.errors import FileError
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
from pytest_halprof.runner.plan import Plan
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
    def __init__(self, subject: Subject, context: RunContext) -> None:
        self.subject = subject
        self.names = ExplicitNames()
        self.profiles: list[Profile] = []
        self.unused_budgets: list[Budget] = []
        self.has_fixture = False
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

    def measure(self, work: Workload | Command, options: Options, label: str | None) -> Any:
        settings, (module, name) = self._settings, split_test_id(self.subject.id)
        budgets = [budget for budget in self._budgets if budget.label in (None, label)]
        try:
            entries, errors = self._store.entries_of(module, name), []
        except FileError as error:
            entries, errors = (), [str(error)]
        subject = replace(
            self.subject,
            label=label,
            host_only=options.host_only,
            tolerance=options.tolerance,
            tolerance_is_marked=options.tolerance is not None,
            budgets=budgets,
            errors=tuple(errors),
        )
        with (
            self._lock.hold(),
            self._progress.of(name) as on_round,
            self._measurement(work, options.plan, budgets, on_round) as measurement,
        ):
            while True:
                profile = evaluate(subject, measurement.sample(), entries, settings.policy)
                if not self._stopping.needs_another_pass(
                    profile, measurement.seconds, options.plan.is_open_ended
                ):
                    break
            self.profiles.append(profile)
            self.unused_budgets = [b for b in self.unused_budgets if b not in budgets]
            return measurement.result

    def _measurement(
        self,
        work: Workload | Command,
        plan: Plan,
        budgets: list[Budget],
        on_round: Callable[[int], None],
    ) -> Measurement | CommandMeasurement:
        settings = self._settings
        if isinstance(work, Command):
            return CommandMeasurement(work, plan, on_round, settings.machine)
        return Measurement(
            work,
            plan,
            settings.root,
            calibrates=not settings.policy.copies_only,
            on_round=on_round,
            packages=settings.packages,
            names=self.names,
            keeps_slot=lambda func_id: any(budget.names_func(func_id) for budget in budgets),
            needs_times=not settings.policy.copies_only,
            machine=settings.machine,
        )
