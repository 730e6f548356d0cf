"""Measures and judges for one test."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from msgspec import structs

from pytest_halprof.checks.budget_keywords import Budget
from pytest_halprof.checks.evaluate import Subject, evaluate
from pytest_halprof.errors import FileError
from pytest_halprof.model.baseline import Entry
from pytest_halprof.model.call_paths import figures_of
from pytest_halprof.model.measured import Measured
from pytest_halprof.model.names import split_test_id
from pytest_halprof.model.results import Profile
from pytest_halprof.profiler.naming.buffers import ExplicitNames
from pytest_halprof.profiler.recorder import Recorder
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
    def __init__(self, subject: Subject, context: RunContext, is_rerun: bool = False) -> None:
        """A rerun only counts, to show which rises come from a cache that was cold."""
        self.subject, self.is_rerun = subject, is_rerun
        self.regions: set[str] = set()
        self.recorder: Recorder | None = None
        """Set while a call is being measured."""
        self.names = ExplicitNames()
        self.profiles: list[Profile] = []
        self.unused_budgets: list[Budget] = []
        self.has_fixture = False
        self.is_judged = False
        self._settings, self._store, self._stopping, self._lock, self._progress = context
        self._budgets: list[Budget] = []
        self._judged: list[tuple[Subject, Measured, Sequence[Entry]]] = []

    def start(self, marked_budgets: Iterable[Budget]) -> None:
        self.has_fixture = True
        for budget in marked_budgets:
            self.add_budget(budget)

    def add_budget(self, budget: Budget) -> None:
        self._budgets.append(budget)
        self.unused_budgets.append(budget)

    def measure(self, work: Workload | Command, options: Options, label: str | None) -> Any:
        subject, entries = self._subject(options, label)
        name, policy = split_test_id(subject.id)[1], self._settings.policy
        plan = self._plan(options.plan, subject, entries)
        judge = partial(evaluate, subject, entries=entries, policy=policy)
        with (
            self._lock.hold(),
            self._progress.of(name) as on_round,
            self._measurement(work, plan, subject.budgets, on_round) as measurement,
        ):
            self.recorder = getattr(measurement, "recorder", None)
            try:
                if self.is_rerun:
                    profile = judge(measured := measurement.sample())
                else:
                    measured, profile = self._stopping.measure(
                        measurement, judge, plan.is_open_ended
                    )
            finally:
                self.recorder = None
            self._keep(profile, subject, measured, entries)
            return measurement.result

    def judge_body(self, measured: Measured, options: Options) -> None:
        """For a test that has no measuring fixture. It need not use a device."""
        subject, entries = self._subject(replace(options, host_only=True), None)
        profile = evaluate(subject, measured, entries, self._settings.policy)
        self._keep(profile, subject, measured, entries)

    def judge_again(self, rerun: "ItemProfiler") -> None:
        again = {subject.label: figures_of(measured) for subject, measured, _ in rerun._judged}
        self.profiles = [
            evaluate(
                s, structs.replace(m, rerun=again.get(s.label)), entries, self._settings.policy
            )
            for s, m, entries in self._judged
        ]

    def forget(self) -> None:
        self.profiles, self._judged, self.has_fixture = [], [], False

    def _keep(
        self, profile: Profile, subject: Subject, measured: Measured, entries: Sequence[Entry]
    ) -> None:
        self.profiles.append(profile)
        self._judged.append((subject, measured, entries))
        self.unused_budgets = [b for b in self.unused_budgets if b not in subject.budgets]

    def _subject(self, options: Options, label: str | None) -> tuple[Subject, Sequence[Entry]]:
        try:
            entries, errors = self._store.entries_of(*split_test_id(self.subject.id)), []
        except FileError as error:
            entries, errors = (), [str(error)]
        rank = self._settings.rank
        subject = replace(
            self.subject,
            label=label if rank is None else ", ".join(filter(None, (label, f"rank {rank}"))),
            host_only=options.host_only,
            tolerance=options.tolerance,
            tolerance_is_marked=options.tolerance is not None,
            budgets=[budget for budget in self._budgets if budget.label in (None, label)],
            errors=tuple(errors),
        )
        return subject, entries

    def _plan(self, plan: Plan, subject: Subject, entries: Sequence[Entry]) -> Plan:
        policy = self._settings.policy
        has_time_budget = any("max_time" in budget.limits for budget in subject.budgets)
        wants_times = not policy.counts_only or policy.shows_times or has_time_budget
        stored = (entry.calls for entry in entries if entry.label == subject.label and entry.calls)
        return replace(
            plan,
            takes_times=wants_times and not (self.is_rerun or policy.untimed),
            times_fixed_rounds=not policy.untimed,
            stored_calls=max(stored, default=None),
            may_count_fewer=policy.updating and self._settings.rank is None,
        )

    def _measurement(
        self,
        work: Workload | Command,
        plan: Plan,
        budgets: Sequence[Budget],
        on_round: Callable[[int], None],
    ) -> Measurement | CommandMeasurement:
        settings = self._settings
        if isinstance(work, Command):
            return CommandMeasurement(work, plan, on_round, settings.machine)
        return Measurement(
            work,
            plan,
            settings.root,
            calibrates=not settings.policy.counts_only,
            on_round=on_round,
            packages=settings.packages,
            names=self.names,
            keeps_slot=lambda func_id: any(budget.names_func(func_id) for budget in budgets),
            needs_times=not settings.policy.counts_only,
            machine=settings.machine,
            regions=self.regions,
            most_events=settings.most_events,
        )
