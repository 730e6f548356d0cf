"""Hooks the device libraries and records rounds. `Profiler` and the runner both drive this."""

import os
import platform
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import median, median_low
from time import perf_counter_ns
from typing import Any

from pytest_halprof.backend_api import CalibrationWork
from pytest_halprof.backend_api.extended import Clock
from pytest_halprof.errors import UsageError
from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.measured import (
    Measured,
    MeasuredSlot,
    Unobserved,
    Warnings,
    warning_fields,
)
from pytest_halprof.model.names import DIRECTIONS, Kind, func_spellings
from pytest_halprof.profiler.active_backends import ActiveBackends
from pytest_halprof.profiler.discovery import installed
from pytest_halprof.profiler.machine import machine_name, page_faults
from pytest_halprof.profiler.naming.buffers import ExplicitNames, all_finders
from pytest_halprof.profiler.recorder import Recorder
from pytest_halprof.profiler.summary import summarize
from pytest_halprof.profiler.timeline import MOST_EVENTS
from pytest_halprof.profiler.tracing.funcs import Funcs
from pytest_halprof.profiler.tracing.library_use import has_unwatched_library
from pytest_halprof.profiler.tracing.trackers import Tracker
from pytest_halprof.profiler.tracing.user_code import UserCode

__tracebackhide__ = True

_attached: list["ProfilerCore"] = []


def _abandon_in_child() -> None:
    for core in _attached:
        core.recorder.abandon()
        core.backends.set_synced(False)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_abandon_in_child)


class ProfilerCore:
    def __init__(
        self,
        root: Path,
        target: object = None,
        packages: Iterable[str] = (),
        names: ExplicitNames | None = None,
        keeps_slot: Callable[[str], bool] = lambda func_id: False,
        clock: Clock = perf_counter_ns,
        needs_times: bool = True,
        most_events: int = MOST_EVENTS,
        machine: str | None = None,
    ) -> None:
        """`target` is the measured callable. A func that `keeps_slot` is never a hot helper."""
        own_package = str(getattr(target, "__module__", "")).partition(".")[0]
        self._user_code = UserCode(root, filter(None, (*packages, own_package)))
        self.funcs = Funcs(self._user_code, target, keeps_slot)
        self.backends = ActiveBackends()
        names = names or ExplicitNames()
        self.recorder = Recorder(self.funcs, names, self.backends, clock, most_events, needs_times)
        self._tracker = Tracker(self.funcs, self.recorder)
        self._machine = machine
        self._page_faults: list[int] = []
        self._faults_before = 0

    def attach(self) -> None:
        if _attached:
            raise UsageError(
                "A measurement is already running, and they cannot be nested or concurrent."
            )
        try:
            _attached.append(self)
            self.backends.attach(self.recorder, self.notice_libraries)
            self.notice_libraries()
        except BaseException:
            self.detach()
            raise

    def detach(self) -> None:
        self.recorder.stop()
        _attached.remove(self)
        try:
            self._tracker.close()
        finally:
            self.backends.detach()

    def notice_libraries(self) -> None:
        """Call this when more may have been imported."""
        self.recorder.finders = all_finders()
        self.funcs.libraries.is_thorough = bool(self.backends.failures) or has_unwatched_library()

    def start_round(self, keep: bool = True) -> None:
        """Funcs are tracked until `stop_round`, which is due even if this fails."""
        self.synchronize()
        self._faults_before = page_faults()
        self.recorder.begin_round(keep)
        self._tracker.start()

    def stop_round(self, has_ended_well: bool = True) -> None:
        try:
            self._tracker.stop()
            if has_ended_well and self.recorder.is_tracking:
                self.synchronize()
        finally:
            self.recorder.end_round()
        if len(self._page_faults) < len(self.recorder.synced_ns):
            self._page_faults.append(page_faults() - self._faults_before)

    def synchronize(self) -> None:
        with self.recorder.lock.mutex:
            self.backends.synchronize()

    def clean_up(self) -> None:
        """Waits for the device and lets the back ends drop what a call left behind."""
        self.synchronize()
        for backend in self.backends.extended:
            backend.end_round()

    def calibration_work(self) -> list[CalibrationWork]:
        used = self.recorder.devices_ever_used
        return [work for backend in self.backends.all for work in backend.calibration_work(used)]

    def measured(self, wall: MeasuredSlot, warnings: Warnings, **fields: Any) -> Measured:
        """The rounds that were kept so far, with what the caller has measured around them."""
        recorder, libraries = self.recorder, self.funcs.libraries
        rounds, devices, remarks = len(recorder.synced_ns), recorder.devices, recorder.remarks
        recorder.sampled_times.share_out(rounds)
        fields |= summarize(recorder.root, rounds, devices, wall, self._user_code.display_path)
        slots = fields["slots"]
        unhooked = self.backends.failures.items()
        errors = (*(why for s, why in unhooked if s.library in libraries.packages), *remarks.errors)
        unobserved = list(remarks.unobserved())
        hidden = {kind for work in unobserved if work.is_certain for kind in work.kinds}
        fields["counts"] |= {c.name: None for c in COUNTS if errors or c.storage in hidden}
        versions = {version for device in devices for version in device.versions}
        used = (spec for spec in installed().packages if spec.name in fields["backends"])
        unwatched = list(map(_unobserved_in, sorted(libraries.unwatched)))
        warnings = {**remarks.warnings, **dict(self._warnings(slots)), **warnings}
        return Measured(
            **fields,
            **warning_fields(warnings | {u.reason: "unwatched-library" for u in unwatched}),
            machine=self._machine or machine_name(device.name for device in devices),
            versions=(f"Python {platform.python_version()}", *sorted(versions)),
            synced_s=median(recorder.synced_ns) / 1e9,
            page_faults=median_low(self._page_faults),
            timeline=tuple(recorder.timeline.events(slots)),
            timeline_is_cut=recorder.timeline.is_cut,
            errors=errors,
            blind_spots=(
                *(f"{s.name} cannot see {s.blind_spots}" for s in used),
                *remarks.blind_spots,
            ),
            unobserved=(*unobserved, *unwatched),
            unwatched=tuple(sorted(libraries.unwatched)),
        )

    def _warnings(self, slots: tuple[MeasuredSlot, ...]) -> Iterator[tuple[str, str]]:
        for spec, reason in self.backends.failures.items():
            if (library := spec.library) not in self.funcs.libraries.packages:
                yield f"This test does not seem to use {library}. If it does: {reason}", "unhooked"
        for func, calls in self.recorder.hot_calls.items():
            name, callers = func_spellings(func.id)[0], self.recorder.root.callers_of(func)
            stages = ", ".join(func_spellings(caller.id)[0] for caller in callers) or "its callers"
            text = f"{name} is called {calls:,} times, so its time goes to {stages}."
            if sys.version_info < (3, 12):
                text += f" On Python 3.11, tracking those calls inflates the time of {stages}."
            yield text, "hot-helper"
        if self.recorder.has_lost_funcs:  # That has its own warning.
            slots = tuple(slot for slot in slots if slot.kind != "func")
        if untimed := ", ".join(slot.name for slot in slots if slot.time_s is None):
            yield f"No sync was possible for {untimed}: counted, but not timed.", "untimed"
        if busy := ", ".join(s.name for s in slots if s.kind == "func" and s.count is None):
            where = "on a thread that was already running as the call began"
            yield f"Only device time is known for {busy}, {where}.", "busy-thread"


def _unobserved_in(library: str) -> Unobserved:
    # Triton only launches kernels. Its tensors are PyTorch's.
    kinds: tuple[Kind, ...] = ("kernel",) if library == "Triton" else ("kernel", *DIRECTIONS)
    reason = (
        f"The call uses {library}, which pytest-halprof does not watch. Its kernels and copies are "
        "not counted, and work that it leaves running may be in no time."
    )
    return Unobserved(kinds, reason, is_certain=False)
