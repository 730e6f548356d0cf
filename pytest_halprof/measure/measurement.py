"""Runs a workload in rounds and returns its profile."""

import inspect
import os
import platform
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median, median_low
from typing import Any, Self

from pytest_halprof.backends.protocol import Clock
from pytest_halprof.backends.registry import BACKENDS
from pytest_halprof.measure.funcs import Funcs
from pytest_halprof.measure.hooked import HookedBackends
from pytest_halprof.measure.machine import machine_name, model_name, page_faults
from pytest_halprof.measure.naming import ExplicitNames
from pytest_halprof.measure.plan import Plan
from pytest_halprof.measure.recorder import Recorder
from pytest_halprof.measure.summary import copy_totals, summarize
from pytest_halprof.measure.trackers import create_tracker, python_threads
from pytest_halprof.measure.user_code import UserCode
from pytest_halprof.measure.workload import Call, Workload
from pytest_halprof.model.names import TOTAL, func_spellings
from pytest_halprof.model.results import Profile, Slot

__tracebackhide__ = True

_running: list["Measurement"] = []


def _abandon_in_child() -> None:
    for measurement in _running:
        measurement.abandon()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_abandon_in_child)


class Measurement:
    """Hooks are set inside the `with` block. A pinned func is never taken for a hot helper."""

    def __init__(
        self,
        workload: Workload,
        plan: Plan,
        root: Path,
        packages: Iterable[str] = (),
        names: ExplicitNames | None = None,
        is_pinned: Callable[[str], bool] = lambda func_id: False,
        clock: Clock = time.perf_counter_ns,
    ) -> None:
        self.result: Any = None
        self._workload, self._plan, self._clock = workload, plan, clock
        own_package = str(getattr(workload.target, "__module__", "")).partition(".")[0]
        self._user_code = UserCode(root, filter(None, (*packages, own_package)))
        self._funcs = Funcs(self._user_code, workload.target, is_pinned)
        self._backends = HookedBackends()
        self._recorder = Recorder(self._funcs, names or ExplicitNames(), self._backends, clock)
        self._tracker = create_tracker(self._funcs, self._recorder)
        self._wall_ns: list[int] = []
        self._page_faults: list[int] = []
        self._passes: list[int] = []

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
        _running.remove(self)
        try:
            self._tracker.close()
        finally:
            self._backends.detach()

    def abandon(self) -> None:
        self._recorder.abandon()
        self._backends.set_synced(False)

    def sample(self) -> Profile:
        """Measure once more. The profile covers every pass so far."""
        plan = self._plan
        if not self._passes:
            # The first calls compile and import, which a tracker would slow down.
            for _ in range(plan.warmup_rounds - 1):
                self._round(lambda call: call(), synced=True)
            if plan.warmup_rounds:
                self._round(partial(self._synced, keep=False), synced=True)
        start, done = self._clock(), 0
        while batch := plan.next_batch(done, (self._clock() - start) / 1e9):
            for _ in range(batch):
                self._round(partial(self._synced, keep=True), synced=True)
            for _ in range(0 if plan.is_single_call else batch):
                self._round(self._wall, synced=False)
            done += batch
        self._passes.append(done)
        return self._profile()

    def _on_library(self) -> None:
        self._recorder.find_regions()
        self._funcs.libraries.is_thorough = bool(self._backends.failures)

    def _round(self, around: Callable[[Call], Any], synced: bool) -> None:
        # Dropped first, so that the pipeline needs no more memory than it does unprofiled.
        self.result = None
        self._backends.set_synced(synced)
        self.result = self._workload.run(around)
        self._drain()
        self._backends.end_round()

    def _synced(self, call: Call, keep: bool) -> Any:
        self._drain()
        faults = page_faults()
        self._recorder.begin_round(keep)
        try:
            result = self._tracker.run(call)
            self._drain()
        finally:
            self._recorder.end_round()
        if keep:
            self._page_faults.append(page_faults() - faults)
        return result

    def _wall(self, call: Call) -> Any:
        self._drain()
        start = self._clock()
        result = call()
        self._drain()
        self._wall_ns.append(self._clock() - start)
        return result

    def _drain(self) -> None:
        with self._recorder.turn.lock:
            self._backends.drain()

    def _profile(self) -> Profile:
        recorder, rounds = self._recorder, sum(self._passes)
        slots, tree = summarize(recorder.root, rounds, self._user_code.display_path)
        backends = sorted({device.backend for device in recorder.devices})
        totals = copy_totals(recorder.root, rounds) if backends else []
        wall = tuple(nanoseconds / 1e9 for nanoseconds in self._wall_ns)
        wall_s = median(wall) if wall else None
        totals.append(
            Slot(kind="wall", name=TOTAL, time_s=wall_s, count=None, bytes=None, samples_s=wall)
        )
        versions = {version for device in recorder.devices for version in device.versions}
        return Profile(
            id="",
            backends=tuple(backends),
            devices=tuple(sorted({model_name(device.name) for device in recorder.devices})),
            machine=machine_name(device.name for device in recorder.devices),
            versions=(f"Python {platform.python_version()}", *sorted(versions)),
            rounds=rounds,
            passes=tuple(self._passes),
            wall_s=wall_s,
            synced_s=median(recorder.synced_ns) / 1e9,
            page_faults=median_low(self._page_faults),
            slots=slots,
            totals=tuple(totals),
            tree=tree,
            errors=tuple(
                reason
                for spec, reason in self._backends.failures.items()
                if spec.library in self._funcs.libraries.packages
            ),
            warnings=(*recorder.warnings, *self._warnings(slots)),
            blind_spots=tuple(_blind_spots(backends)),
        )

    def _warnings(self, slots: tuple[Slot, ...]) -> Iterable[str]:
        for spec, reason in self._backends.failures.items():
            if spec.library not in self._funcs.libraries.packages:
                yield f"This test does not seem to use {spec.library}. If it does: {reason}"
        for func, calls in self._recorder.hot_calls.items():
            inflation = "" if sys.version_info >= (3, 12) else " On Python 3.11 that inflates them."
            yield (
                f"{func_spellings(func.id)[0]} is called {calls:,} times, so it is billed to its "
                f"callers.{inflation}"
            )
        if untimed := [slot.name for slot in slots if slot.time_s is None]:
            yield f"No sync was possible for {', '.join(untimed)}: counted, but not timed."
        if uncounted := [slot.name for slot in slots if slot.count is None]:
            yield (
                f"Only device time is known for {', '.join(uncounted)}, on a thread that was "
                "already running. Python 3.12 and later see more of such threads."
            )
        result = self.result
        if inspect.isgenerator(result) and inspect.getgeneratorstate(result) == "GEN_CREATED":
            yield "The callable returned a generator, whose work is not measured. Consume it."


def _blind_spots(backends: list[str]) -> Iterable[str]:
    for spec in BACKENDS:
        if spec.name in backends:
            yield f"{spec.name} cannot see {spec.blind_spots}"
    if sys.version_info < (3, 12) and len(python_threads()) > 1:
        yield "Python 3.11 cannot see host time or calls on threads that were already running"
