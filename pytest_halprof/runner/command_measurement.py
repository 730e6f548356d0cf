"""Runs a Halide program once for each round, and gathers its reports."""

import time
from collections.abc import Callable
from math import inf
from typing import Self

from msgspec.structs import replace

from pytest_halprof.backends.halide.report import (
    JSON_VARIABLE,
    Report,
    ReportError,
    json_report_path,
    read_output,
)
from pytest_halprof.model.measured import Measured, warning_fields, warnings_of
from pytest_halprof.profiler.machine import LoadMeter
from pytest_halprof.profiler.round_recorder import RoundWork
from pytest_halprof.runner.calibration import Calibrator
from pytest_halprof.runner.command import Command, Completed
from pytest_halprof.runner.halide_reports import measured_from
from pytest_halprof.runner.kept_rounds import KeptRounds
from pytest_halprof.runner.plan import Plan

__tracebackhide__ = True

_NO_REPORT = (
    "printed no Halide profile. Build its pipelines with the `profile` target feature, and let it "
    "run them and exit normally, with halide_print going to stdout or stderr."
)


class CommandMeasurement:
    def __init__(
        self, command: Command, plan: Plan, on_round: Callable[[int], None], machine: str | None
    ) -> None:
        self.result: Completed | None = None
        self.seconds = 0.0
        self._command, self._plan, self._on_round = command, plan, on_round
        self._machine = machine
        self._rounds: list[list[Report]] = []
        self._passes: list[int] = []
        self._restarts: list[int] = []
        self._calibrator = Calibrator(time.perf_counter_ns)
        self._load = LoadMeter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._calibrator.close()

    def sample(self, seconds_due: float = inf) -> Measured:
        """Measure once more. The result covers every pass so far."""
        plan = self._plan
        # Each process starts cold, so one run is all that can be warmed: the caches on disk.
        warmups = 1 if plan.warmup_rounds is None else plan.warmup_rounds
        for _ in range(0 if self._passes else warmups):
            self._run()
        start, done = time.perf_counter(), 0
        pass_s = plan.pass_seconds(self.seconds, seconds_due)
        while batch := plan.next_batch(done, time.perf_counter() - start, pass_s):
            for _ in range(batch):
                self._rounds.append(self._run())
                self._calibrate()
            done += batch
        self._passes.append(done)
        self.seconds += time.perf_counter() - start
        kept = KeptRounds(self._passes, self._restarts, [None] * len(self._rounds))
        positions = () if plan.is_single_call else kept.indices
        calibration = self._calibrator.around(positions)
        measured = measured_from(
            [self._rounds[index] for index in kept.indices],
            self._machine,
            is_cold=plan.is_single_call,
            reference=calibration,
            wall_reference=calibration,
            other_load=self._load.share(),
            **kept.fields(was_watched=False),
        )
        return replace(
            measured, **warning_fields({**warnings_of(measured), **dict(kept.warnings())})
        )

    def restart(self) -> None:
        self._restarts.append(len(self._passes))
        self.seconds = 0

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
