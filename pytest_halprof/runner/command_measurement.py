"""Runs a Halide program once for each round, and returns the profile of its reports."""

import time
from collections.abc import Callable
from typing import Self

from msgspec.structs import replace

from pytest_halprof.backends.halide.report import (
    JSON_VARIABLE,
    Report,
    ReportError,
    json_report_path,
    read_output,
)
from pytest_halprof.model.results import Profile
from pytest_halprof.profiler.machine import LoadMeter, machine_name
from pytest_halprof.profiler.recorder import RoundWork
from pytest_halprof.profiler.summary import wall_total
from pytest_halprof.runner.calibration import Calibrator
from pytest_halprof.runner.command import Command, Completed
from pytest_halprof.runner.halide_reports import profile_of
from pytest_halprof.runner.plan import Plan

__tracebackhide__ = True

_NO_REPORT = (
    "printed no Halide profile. Build its pipelines with the `profile` target feature, and let it "
    "run them and exit normally, with halide_print going to stdout or stderr."
)


class CommandMeasurement:
    def __init__(self, command: Command, plan: Plan, on_round: Callable[[int], None]) -> None:
        self.result: Completed | None = None
        self.seconds = 0.0
        self._command, self._plan, self._on_round = command, plan, on_round
        self._rounds: list[list[Report]] = []
        self._passes: list[int] = []
        self._calibrator = Calibrator(time.perf_counter_ns)
        self._load = LoadMeter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._calibrator.close()

    def sample(self) -> Profile:
        """Measure once more. The profile covers every pass so far."""
        plan = self._plan
        # Each process starts cold, so one run is all that can be warmed: the caches on disk.
        warmups = 1 if plan.warmup_rounds is None else plan.warmup_rounds
        for _ in range(0 if self._passes else warmups):
            self._run()
        start, done = time.perf_counter(), 0
        while batch := plan.next_batch(done, time.perf_counter() - start, self.seconds):
            for _ in range(batch):
                self._rounds.append(self._run())
                self._calibrate()
            done += batch
        self._passes.append(done)
        self.seconds += time.perf_counter() - start
        profile = profile_of(self._rounds, machine="")
        reference = self._calibrator.reference(range(len(self._rounds)))
        if plan.is_single_call:  # One cold run gives no time to judge.
            profile = replace(profile, wall_s=None, totals=(*profile.totals[:-1], wall_total(())))
            reference = None
        return replace(
            profile,
            machine=machine_name(profile.devices),
            passes=tuple(self._passes),
            reference=reference,
            wall_reference=reference,
            other_load=self._load.share(),
        )

    def _run(self) -> list[Report]:
        with json_report_path() as path:
            done = self.result = self._command.run(**{JSON_VARIABLE: str(path)})
            try:
                reports = read_output(path, done.stdout, done.stderr)
            except ReportError as error:
                raise self._command.error(f"gave a report that cannot be used: {error}") from None
        if not reports:
            raise self._command.error(_NO_REPORT, done)
        self._on_round(len(self._rounds))
        return reports

    def _calibrate(self) -> None:
        """The program's device is out of reach, so only the host's speed is known."""
        if not self._calibrator.is_prepared:
            run_ns = round(1e9 * sum(report.seconds for report in self._rounds[-1]))
            self._calibrator.prepare(list, RoundWork(run_ns, 0, 0))
        self._calibrator.read()
