"""Runs a workload in rounds and returns its profile."""

import os
import platform
import sys
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median, median_low
from typing import Any, Self

from pytest_halprof.backends.protocol import Clock
from pytest_halprof.backends.registry import BACKENDS
from pytest_halprof.model.measured import Measured, MeasuredSlot, Unobserved, warning_fields
from pytest_halprof.model.names import DIRECTIONS, Kind, func_spellings
from pytest_halprof.profiler.active_backends import ActiveBackends
from pytest_halprof.profiler.machine import LoadMeter, machine_name, model_name, page_faults
from pytest_halprof.profiler.naming.buffers import ExplicitNames
from pytest_halprof.profiler.recorder import Recorder
from pytest_halprof.profiler.summary import copy_totals, summarize, wall_total
from pytest_halprof.profiler.timeline import MOST_EVENTS
from pytest_halprof.profiler.tracing.funcs import Funcs
from pytest_halprof.profiler.tracing.library_use import has_unwatched_library
from pytest_halprof.profiler.tracing.trackers import create_tracker
from pytest_halprof.profiler.tracing.user_code import UserCode
from pytest_halprof.runner.calibration import Calibrator
from pytest_halprof.runner.lazy_results import warning_if_lazy
from pytest_halprof.runner.plan import Pacer, Plan, settle
from pytest_halprof.runner.workload import Call, Workload

__tracebackhide__ = True

_INFLATED, _LEAST_INFLATION_NS = 1.5, 100_000
_INFLATION = (
    "Profiling makes this call {:.1f}x slower, and inflates its Funcs' times. Halide marks each "
    "change of Func, even in an inner loop."
)
_UNSETTLED = "Times were still falling when the warm-up ended. Set more warmup_rounds."
_UNCALIBRATED = "The calibration could not run, so a slow machine would look like slow code ({})."
_running: list["Measurement"] = []


def _abandon_in_child() -> None:
    for measurement in _running:
        measurement.abandon()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_abandon_in_child)


@dataclass
class _Timings:
    nanoseconds: list[int] = field(default_factory=list)
    faults: list[int] = field(default_factory=list)
    pending: list[int] = field(default_factory=list)
    """How long the device went on after the call had returned."""


class Measurement:
    """Hooks are set inside the `with` block. A pinned func is never taken for a hot helper."""

    def __init__(
        self,
        workload: Workload,
        plan: Plan,
        root: Path,
        packages: Iterable[str] = (),
        names: ExplicitNames | None = None,
        keeps_slot: Callable[[str], bool] = lambda func_id: False,
        clock: Clock = time.perf_counter_ns,
        calibrates: bool = True,
        needs_times: bool = True,
        machine: str | None = None,
        most_events: int = MOST_EVENTS,
        on_round: Callable[[int], None] = lambda rounds: None,
    ) -> None:
        self.result: Any = None
        self.seconds = 0.0
        """Spent on the passes so far."""
        self._workload, self._plan, self._clock = workload, plan, clock
        own_package = str(getattr(workload.target, "__module__", "")).partition(".")[0]
        self._user_code = UserCode(root, filter(None, (*packages, own_package)))
        self._funcs = Funcs(self._user_code, workload.target, keeps_slot)
        self._backends = ActiveBackends()
        names = names or ExplicitNames()
        needs_times &= not plan.is_single_call
        self._machine = machine
        self._recorder = Recorder(
            self._funcs, names, self._backends, clock, most_events, needs_times
        )
        self._on_round = on_round
        self._tracker = create_tracker(self._funcs, self._recorder)
        self._wall = _Timings()
        self._page_faults: list[int] = []
        self._passes: list[int] = []
        self._has_settled, self._has_run = True, False
        self._laziness: str | None = None
        self._load: LoadMeter | None = None
        self._calibrator = Calibrator(clock)
        self._calibrates = calibrates and not plan.is_single_call
        self._synced_positions: list[int] = []
        self._wall_positions: list[int] = []

    def __enter__(self) -> Self:
        try:
            _running.append(self)
            self._backends.attach(self._recorder, self._on_library)
            self._on_library()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.result = None
        self._recorder.stop()
        self._calibrator.close()
        _running.remove(self)
        try:
            self._tracker.close()
        finally:
            self._backends.detach()

    def abandon(self) -> None:
        self._recorder.abandon()
        self._backends.set_synced(False)

    def sample(self) -> Measured:
        """Measure once more. The profile covers every pass so far."""
        plan = self._plan
        if not self._passes:
            self._warm_up()
            self._load = LoadMeter()
        start, done = self._pass_clock(), 0
        pacer = Pacer(self._pass_clock, plan.pace(self.seconds))
        while batch := plan.next_batch(done, (self._pass_clock() - start) / 1e9, self.seconds):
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
        return self._profile()

    def _synced_round(self, keep: bool) -> None:
        if keep:
            self._synced_positions.append(self._calibrator.position)
        self._round(partial(self._synced, keep=keep), synced=True)
        self._calibrate()

    def _wall_round(self, keep: bool) -> None:
        if keep:
            self._wall_positions.append(self._calibrator.position)
        self._round(partial(self._timed, self._wall if keep else _Timings()), synced=False)
        self._calibrate()

    def _pass_clock(self) -> int:
        """A time that the test has set goes to its own code alone."""
        return self._clock() - (0 if self._plan.is_open_ended else self._calibrator.spent_ns)

    def _warm_up(self) -> None:
        """Only the last call is tracked: the first ones compile and import, which that slows."""

        def timed_call() -> tuple[int, int]:
            start, took = self._clock(), _Timings()
            self._round(partial(self._timed, took), synced=True)
            return took.nanoseconds[0], self._clock() - start

        warmups = self._plan.warmups
        if warmups is None:
            self._has_settled = settle(timed_call)
        else:
            for _ in range(warmups - 1):
                timed_call()
        self._on_library()  # The first calls may have imported one that has no back end.
        if warmups != 0:
            self._round(partial(self._synced, keep=False), synced=True)
            if (
                self._recorder.sampled_times
            ):  # So far only a profiled build of the pipeline has run.
                self._round(partial(self._timed, _Timings()), synced=False)
            self._calibrate()

    def _calibrate(self) -> None:
        recorder, calibrator = self._recorder, self._calibrator
        if self._calibrates and calibrator.is_due():
            self._backends.set_synced(False)
            if not calibrator.is_prepared:
                calibration_work = partial(
                    self._backends.calibration_work, recorder.devices_ever_used
                )
                calibrator.prepare(calibration_work, recorder.last_round)
            calibrator.read()

    def _on_library(self) -> None:
        self._recorder.update_finders()
        self._funcs.libraries.is_thorough = bool(self._backends.failures) or has_unwatched_library()

    def _round(self, around: Callable[[Call], Any], synced: bool) -> None:
        # Dropped first, so that the pipeline needs no more memory than it does unprofiled.
        self.result = None
        self._backends.set_synced(synced)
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
        self._synchronize()
        self._backends.end_round()
        self._on_round(len(self._synced_positions))

    def _synced(self, call: Call, keep: bool) -> Any:
        if not self._recorder.synced_ns:
            self._funcs.libraries.note_arguments((*call.args, *call.keywords.values()))
        self._synchronize()
        faults = page_faults()
        self._recorder.begin_round(keep)
        try:
            result = self._tracker.run(call)
            self._synchronize()
        finally:
            self._recorder.end_round()
        if keep:
            self._page_faults.append(page_faults() - faults)
        return result

    def _timed(self, timings: _Timings, call: Call) -> Any:
        self._synchronize()
        faults, start = page_faults(), self._clock()
        result = call()
        returned = self._clock()
        self._synchronize()
        end = self._clock()
        timings.nanoseconds.append(end - start)
        timings.faults.append(page_faults() - faults)
        idle = self._clock()
        self._synchronize()
        timings.pending.append(max(end - returned - (self._clock() - idle), 0))
        return result

    def _synchronize(self) -> None:
        with self._recorder.lock.mutex:
            self._backends.synchronize()

    def _profile(self) -> Measured:
        recorder, rounds = self._recorder, sum(self._passes)
        recorder.sampled_times.share_out(rounds)
        slots, tree = summarize(recorder.root, rounds, self._user_code.display_path)
        backends = sorted({device.backend for device in recorder.devices})
        are_counted = all(device.has_counted_copies for device in recorder.devices)
        copies = copy_totals(recorder.root, rounds, are_counted) if backends else []
        wall = wall_total([took / 1e9 for took in self._wall.nanoseconds], self._wall.faults)
        unhooked = self._backends.failures.items()
        errors = (why for spec, why in unhooked if spec.library in self._funcs.libraries.packages)
        versions = {version for device in recorder.devices for version in device.versions}
        remarks, unwatched = recorder.remarks, sorted(self._funcs.libraries.unwatched)
        return Measured(
            backends=tuple(backends),
            devices=tuple(sorted({model_name(device.name) for device in recorder.devices})),
            machine=self._machine or machine_name(device.name for device in recorder.devices),
            versions=(f"Python {platform.python_version()}", *sorted(versions)),
            rounds=rounds,
            passes=tuple(self._passes),
            wall_s=wall.time_s,
            synced_s=median(recorder.synced_ns) / 1e9,
            pending_s=median(self._wall.pending) / 1e9 if self._wall.pending else None,
            page_faults=median_low(self._page_faults),
            reference=self._calibrator.around(self._synced_positions),
            wall_reference=self._calibrator.around(self._wall_positions),
            sync_jitter_s=self._calibrator.sync_jitter_s(),
            other_load=self._load.share() if self._load else None,
            slots=slots,
            totals=(*copies, wall),
            tree=tree,
            timeline=tuple(recorder.timeline.events(slots)),
            timeline_is_cut=recorder.timeline.is_cut,
            errors=(*errors, *remarks.errors),
            **warning_fields(remarks.warnings | dict(self._warnings(slots))),
            blind_spots=(*_blind_spots(backends), *remarks.blind_spots),
            unobserved=(*remarks.unobserved(), *map(_unobserved_in, unwatched)),
            unwatched=tuple(unwatched),
        )

    def _warnings(self, slots: tuple[MeasuredSlot, ...]) -> Iterable[tuple[str, str]]:
        for spec, reason in self._backends.failures.items():
            if spec.library not in self._funcs.libraries.packages:
                yield (
                    f"This test does not seem to use {spec.library}. If it does: {reason}",
                    "unhooked",
                )
        for func, calls in self._recorder.hot_calls.items():
            callers = self._recorder.root.callers_of(func)
            stages = ", ".join(func_spellings(caller.id)[0] for caller in callers) or "its callers"
            text = f"{func_spellings(func.id)[0]} is called {calls:,} times, so its time goes to {stages}."
            if sys.version_info < (3, 12):
                text += f" On Python 3.11, tracking those calls inflates the time of {stages}."
            yield text, "hot-helper"
        if self._recorder.has_lost_funcs:  # That has its own warning.
            slots = tuple(slot for slot in slots if slot.kind != "func")
        if untimed := ", ".join(slot.name for slot in slots if slot.time_s is None):
            yield f"No sync was possible for {untimed}: counted, but not timed.", "untimed"
        if busy := ", ".join(s.name for s in slots if s.kind == "func" and s.count is None):
            where = "on a thread that was already running as the call began"
            yield f"Only device time is known for {busy}, {where}.", "busy-thread"
        if self._recorder.sampled_times and self._wall.nanoseconds and not self._recorder.devices:
            synced, wall = median(self._recorder.synced_ns), median(self._wall.nanoseconds)
            if synced > _INFLATED * wall + _LEAST_INFLATION_NS:
                yield _INFLATION.format(synced / max(wall, 1)), "inflated"
        if not self._has_settled:
            yield _UNSETTLED, "unsettled"
        if self._calibrator.failure:
            yield _UNCALIBRATED.format(self._calibrator.failure), "uncalibrated"
        if self._laziness:
            yield self._laziness, "lazy-result"
        for library in sorted(self._funcs.libraries.unwatched):
            yield _about_unwatched(library), "unwatched-library"


def _blind_spots(backends: list[str]) -> Iterable[str]:
    return (
        f"{spec.name} cannot see {spec.blind_spots}" for spec in BACKENDS if spec.name in backends
    )


def _about_unwatched(library: str) -> str:
    return (
        f"The call uses {library}, which pytest-halprof does not watch. Its kernels and copies are "
        "not counted, and work that it leaves running may be in no time."
    )


def _unobserved_in(library: str) -> Unobserved:
    # Triton only launches kernels. Its tensors are PyTorch's.
    kinds: tuple[Kind, ...] = ("kernel",) if library == "Triton" else ("kernel", *DIRECTIONS)
    return Unobserved(kinds, _about_unwatched(library), is_certain=False)
