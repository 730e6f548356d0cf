"""Calls a workload: to count, then in synced rounds for the slots and plain ones for the wall."""

import operator
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, zip_longest
from math import inf
from pathlib import Path
from statistics import median
from typing import Any, Self

from pytest_halprof.backend_api.extended import Clock
from pytest_halprof.model.measured import Measured
from pytest_halprof.profiler.core import ProfilerCore
from pytest_halprof.profiler.machine import LoadMeter, page_faults
from pytest_halprof.profiler.round_recorder import Round
from pytest_halprof.profiler.summary import wall_total
from pytest_halprof.runner.calibration import Calibrator
from pytest_halprof.runner.kept_rounds import KeptRounds
from pytest_halprof.runner.lazy_results import warning_if_lazy
from pytest_halprof.runner.plan import FIRST_CALLS, Pacer, Plan, settle
from pytest_halprof.runner.throttling import ThrottleWatch
from pytest_halprof.runner.workload import Call, Workload

__tracebackhide__ = True

_INFLATED, _LEAST_INFLATION_NS = 1.5, 100_000
_INFLATION = (
    "Profiling makes this call {:.1f}x slower, and inflates its Funcs' times. Halide marks each "
    "change of Func, even in an inner loop."
)
_UNSETTLED = "Times were still falling when the warm-up ended. Set more warmup_rounds."
_UNCALIBRATED = "The calibration could not run, so a slow machine would look like slow code ({})."
_UNWATCHED = "NVML did not answer, so a throttled GPU may go unnoticed ({})."
_WARM = (
    "The cache was left warm. cold_cache needs CuPy or PyTorch on an NVIDIA GPU, and a warm-up "
    "round to show which one is used."
)


@dataclass
class _Timings:
    nanoseconds: list[int] = field(default_factory=list)
    faults: list[int] = field(default_factory=list)
    pending: list[int] = field(default_factory=list)
    """How long the device went on after the call had returned."""


@dataclass
class _Positions:
    """Where each round lies among the readings."""

    calibration: list[int] = field(default_factory=list)
    throttling: list[int] = field(default_factory=list)


class Measurement:
    """Hooks are set inside the `with` block. `options` are those of `ProfilerCore`."""

    def __init__(
        self,
        workload: Workload,
        plan: Plan,
        root: Path,
        clock: Clock = time.perf_counter_ns,
        calibrates: bool = True,
        on_round: Callable[[int], None] = lambda rounds: None,
        **options: Any,
    ) -> None:
        self.result: Any = None
        self.seconds = 0.0
        """Spent on the passes so far."""
        self._workload, self._plan, self._clock, self._on_round = workload, plan, clock, on_round
        self._core = ProfilerCore(root, workload.target, clock=clock, **options)
        self.recorder = self._core.recorder
        self.recorder.needs_times &= not plan.is_single_call
        self._wall = _Timings()
        self._passes: list[int] = []
        self._restarts: list[int] = []
        self._has_settled, self._has_run = True, False
        self._laziness: str | None = None
        self._load: LoadMeter | None = None
        self._calibrator = Calibrator(clock)
        self._calibrates = calibrates and not plan.is_single_call
        self._throttling = ThrottleWatch(clock)
        self._synced, self._plain = _Positions(), _Positions()
        self._flushes: list[Callable[[], object]] = []
        self._first_call_ns = self._first_call_end = 0

    def __enter__(self) -> Self:
        self._core.attach()
        return self

    def __exit__(self, *exception: object) -> None:
        self.result = None
        self._flushes.clear()
        self._calibrator.close()
        self._throttling.close()
        self._core.detach()

    def sample(self, seconds_due: float = inf) -> Measured:
        """Measure once more. The result covers every pass so far."""
        plan, wall, throttling = self._plan, self._wall, self._throttling
        if not self._has_run:
            self._begin()
        if plan.rounds is not None and not plan.times_fixed_rounds:
            self._count_fixed_rounds(plan.rounds)
        elif plan.takes_times or plan.rounds is not None:
            self._time_a_pass(plan.pass_seconds(self.seconds, seconds_due))
        causes = (throttling.causes(each.throttling) for each in (self._synced, self._plain))
        kept = KeptRounds(self._passes, self._restarts, [a or b for a, b in zip_longest(*causes)])
        return self._core.measured(
            wall_total([took / 1e9 for took in kept.of(wall.nanoseconds)], kept.of(wall.faults)),
            dict(chain(self._warnings(), kept.warnings())),
            kept.indices,
            **kept.fields(was_watched=bool(throttling.position)),
            cold_cache=bool(self._flushes),
            sm_clock_mhz=throttling.sm_clock_mhz,
            first_call_s=self._first_call_ns / 1e9,
            pending_s=median(kept.of(wall.pending)) / 1e9 if wall.pending else None,
            reference=self._calibrator.around(kept.of(self._synced.calibration)),
            wall_reference=self._calibrator.around(kept.of(self._plain.calibration), is_wall=True),
            sync_jitter_s=self._calibrator.sync_jitter_s(),
            empty_kernel_s=self._calibrator.empty_kernel_s(),
            other_load=self._load.share() if self._load else None,
        )

    def restart(self) -> None:
        self._restarts.append(len(self._passes))
        self.seconds, self._load = 0, LoadMeter()

    def _begin(self) -> None:
        """Whoever sets `rounds` may be counting the calls, so then the first pass is counted."""
        plan = self._plan
        self.recorder.is_timing = plan.rounds is not None and plan.times_fixed_rounds
        call_s = self._make_first_calls(FIRST_CALLS if plan.warmups is None else plan.warmups)
        if plan.rounds is None:
            self._count_calls(plan.counted_calls(call_s), shows_order=not plan.takes_times)
            if not plan.takes_times:
                return
            self.recorder.is_timing = True
            if plan.warmups is None:
                self._has_settled = settle(
                    self._settling_call, self._clock() - self._first_call_end
                )
            self._round(self._for_timeline, synced=True)
        if plan.rounds is None or plan.warmups:
            if self.recorder.sampled_times:  # So far only Halide's profiled build has run.
                self._round(partial(self._timed, _Timings()), synced=False)
            self._calibrate()
        if plan.cold_cache and self.recorder.is_timing:
            self._flushes = self._core.cache_flushes()
        self._load = LoadMeter()

    def _count_calls(self, calls: int, shows_order: bool) -> None:
        for number in range(1, calls + 1):
            kind = Round(keeps_counts=True, keeps_timeline=shows_order and number == 1)
            self._counted_call(kind, is_last=number == calls)

    def _count_fixed_rounds(self, rounds: int) -> None:
        self._count_calls(rounds, shows_order=True)
        for _ in range(0 if self._plan.is_single_call else rounds):
            self._round(operator.call, synced=False)

    def _make_first_calls(self, calls: int) -> float:
        """Returns the seconds of the quickest.

        Only the last is tracked: the others compile and import, which that slows.
        """
        nanoseconds = []
        for number in range(1, calls + 1):
            is_last, start = number == calls, self._clock()
            if is_last:
                self._core.notice_libraries()
            around = partial(self._tracked, Round()) if is_last else operator.call
            self._round(partial(self._counting, True, around), synced=True)
            nanoseconds.append(self._clock() - start)
            self._drop_result(collects=is_last)
        return min(nanoseconds, default=0) / 1e9

    def _counted_call(self, kind: Round, is_last: bool) -> None:
        """The last result may be the one for the test, so what that call keeps is not known."""
        self._round(partial(self._counting, False, partial(self._tracked, kind)), synced=True)
        if not is_last:
            self._drop_result(collects=True)

    def _drop_result(self, collects: bool) -> None:
        self.result = None
        self.recorder.ledger.note_kept(collects)

    def _settling_call(self) -> tuple[int, int]:
        start, took = self._clock(), _Timings()
        self._round(partial(self._timed, took), synced=True)
        return took.nanoseconds[0], self._clock() - start

    def _time_a_pass(self, pass_s: float) -> None:
        plan = self._plan
        start, done = self._pass_clock(), 0
        pacer = Pacer(self._pass_clock, plan.pace(self.seconds, pass_s))
        while batch := plan.next_batch(done, (self._pass_clock() - start) / 1e9, pass_s):
            # A skipped call is of the same kind as the round after it, which so finds warm caches.
            for _ in range(batch):
                pacer.wait(partial(self._synced_round, keep=False))
                self._synced_round(keep=True)
            for _ in range(0 if plan.is_single_call else batch):
                pacer.wait(partial(self._wall_round, keep=False))
                self._wall_round(keep=True)
            done += batch
        self._passes.append(done)
        self.seconds += (self._pass_clock() - start) / 1e9

    def _synced_round(self, keep: bool) -> None:
        number, fixed = len(self._synced.calibration) + 1, self._plan.rounds or 0
        is_counted = keep and number <= fixed
        kind = Round(keep, keeps_counts=is_counted, keeps_timeline=is_counted and number == 1)
        if keep:
            self._note_position(self._synced)
        if kind.keeps_counts:
            self._counted_call(kind, is_last=number == fixed)
        else:
            self._round(partial(self._tracked, kind), synced=True)
        self._calibrate()

    def _wall_round(self, keep: bool) -> None:
        if keep:
            self._note_position(self._plain)
        self._round(partial(self._timed, self._wall if keep else _Timings()), synced=False)
        self._calibrate()

    def _note_position(self, positions: _Positions) -> None:
        positions.calibration.append(self._calibrator.position)
        positions.throttling.append(self._throttling.position)

    def _pass_clock(self) -> int:
        """The clock for a pass's length. Calibration does not use up a time that a test set."""
        return self._clock() - (0 if self._plan.is_open_ended else self._calibrator.spent_ns)

    def _calibrate(self) -> None:
        recorder, calibrator = self.recorder, self._calibrator
        if self._calibrates:
            self._throttling.read(recorder.devices_ever_used)
        if self._calibrates and calibrator.is_due():
            self._core.backends.set_synced(False)
            if not calibrator.is_prepared:
                calibrator.prepare(self._core.calibration_work, recorder.last_round)
            calibrator.read()

    def _round(self, around: Callable[[Call], Any], synced: bool) -> None:
        # Dropped first, so that the pipeline needs no more memory than it does unprofiled.
        self.result = None
        self._core.backends.set_synced(synced)
        if not self._has_run:
            around = partial(self._first, around)
        elif self._flushes:
            around = partial(self._cold, around)
        # Coverage and debuggers have seen the first call, and would slow the others.
        tracers = sys.gettrace(), threading.gettrace()
        try:
            if self._has_run and any(tracers):
                sys.settrace(None)
                threading.settrace(None)
            self.result = self._workload.run(around)
        finally:
            if self._has_run and any(tracers):
                threading.settrace(tracers[1])
                sys.settrace(tracers[0])
        self._has_run = True
        self._laziness = self._laziness or warning_if_lazy(self.result)
        self._core.clean_up()
        self._on_round(len(self._synced.calibration))

    def _first(self, around: Callable[[Call], Any], call: Call) -> Any:
        start, result = self._clock(), around(call)
        self._core.synchronize()
        self._first_call_end = self._clock()
        self._first_call_ns = self._first_call_end - start
        return result

    def _cold(self, around: Callable[[Call], Any], call: Call) -> Any:
        for flush in self._flushes:
            flush()
        return around(call)

    def _counting(self, is_first_call: bool, around: Callable[[Call], Any], call: Call) -> Any:
        self._core.start_counting(is_first_call, base=sys._getframe())
        try:
            return around(call)
        finally:
            self._core.stop_counting()

    def _for_timeline(self, call: Call) -> Any:
        """Its waits and memory take counting, which would disturb a round whose times are kept."""
        self._core.start_counting(is_first_call=True, base=sys._getframe())
        try:
            return self._tracked(Round(keeps_timeline=True), call)
        finally:
            self._core.stop_counting(keeps=False)

    def _tracked(self, kind: Round, call: Call) -> Any:
        if not self.recorder.ledger.calls:
            self._core.funcs.libraries.note_arguments((*call.args, *call.keywords.values()))
        try:
            self._core.synchronize()
            self._core.start_round(kind)
            result = call()
        except BaseException:
            self._core.stop_round(waits=False)
            raise
        self._core.stop_round()
        return result

    def _timed(self, timings: _Timings, call: Call) -> Any:
        self._core.synchronize()
        faults, start = page_faults(), self._clock()
        result = call()
        returned = self._clock()
        self._core.synchronize()
        end = self._clock()
        timings.nanoseconds.append(end - start)
        timings.faults.append(page_faults() - faults)
        idle = self._clock()
        self._core.synchronize()
        timings.pending.append(max(end - returned - (self._clock() - idle), 0))
        return result

    def _warnings(self) -> Iterator[tuple[str, str]]:
        if self.recorder.sampled_times and self._wall.nanoseconds and not self.recorder.devices:
            synced, wall = median(self.recorder.synced_ns), median(self._wall.nanoseconds)
            if synced > _INFLATED * wall + _LEAST_INFLATION_NS:
                yield _INFLATION.format(synced / max(wall, 1)), "inflated"
        if not self._has_settled:
            yield _UNSETTLED, "unsettled"
        if self._calibrator.failure:
            yield _UNCALIBRATED.format(self._calibrator.failure), "uncalibrated"
        if self._throttling.failure:
            yield _UNWATCHED.format(self._throttling.failure), "throttling-unknown"
        if self._plan.cold_cache and self._passes and not self._flushes:
            yield _WARM, "warm-cache"
        if self._laziness:
            yield self._laziness, "lazy-result"
