"""Hooks the device libraries and records rounds. `Profiler` and the runner both drive this."""

import os
import platform
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median, median_low
from time import perf_counter_ns
from types import FrameType
from typing import Any

from msgspec.structs import replace

from pytest_halprof.backend_api import CalibrationWork
from pytest_halprof.backend_api.extended import Clock
from pytest_halprof.errors import UsageError
from pytest_halprof.model.counts import COUNTS, OF_COPIES, counts_hidden_by
from pytest_halprof.model.measured import (
    Measured,
    MeasuredSlot,
    Unobserved,
    Warnings,
    warning_fields,
)
from pytest_halprof.model.names import DIRECTIONS, Kind, func_spellings
from pytest_halprof.model.timeline import EVENTS_FOR_ADVICE
from pytest_halprof.profiler.active_backends import ActiveBackends
from pytest_halprof.profiler.counting.paths import Paths
from pytest_halprof.profiler.counting.regions import region_series
from pytest_halprof.profiler.discovery import installed
from pytest_halprof.profiler.machine import machine_name, page_faults
from pytest_halprof.profiler.naming.buffers import ExplicitNames, all_finders
from pytest_halprof.profiler.recorder import Recorder
from pytest_halprof.profiler.round_recorder import Round
from pytest_halprof.profiler.summary import Extent, summarize
from pytest_halprof.profiler.tracing.funcs import Funcs
from pytest_halprof.profiler.tracing.library_use import has_unwatched_library
from pytest_halprof.profiler.tracing.nvtx_ranges import MODULE as NVTX
from pytest_halprof.profiler.tracing.nvtx_ranges import watch_nvtx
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
        most_events: int = EVENTS_FOR_ADVICE,
        machine: str | None = None,
        regions: Collection[str] = (),
        gives_way: bool = False,
    ) -> None:
        """`target` is the measured callable. A func that `keeps_slot` is never a hot helper.

        `regions` name the funcs that are regions. One that `gives_way` is detached by the next.
        """
        own_package = str(getattr(target, "__module__", "")).partition(".")[0]
        self._user_code = UserCode(root, filter(None, (*packages, own_package)))
        self.funcs = Funcs(self._user_code, target, keeps_slot)
        self.backends = ActiveBackends()
        names = names or ExplicitNames()
        paths = Paths(self.funcs, self._user_code)
        self.recorder = Recorder(self.funcs, paths, names, self.backends, clock, most_events)
        self.recorder.needs_times = needs_times
        watch_nvtx(self.recorder)
        self._tracker = Tracker(self.funcs, self.recorder)
        self._machine, self._regions, self._gives_way = machine, regions, gives_way
        self._page_faults: list[int] = []
        self._faults_before = 0

    @property
    def is_attached(self) -> bool:
        return self in _attached

    def attach(self) -> None:
        for other in [core for core in _attached if core._gives_way]:
            other.detach()
        if _attached:
            raise UsageError(
                "A measurement is already running, and they cannot be nested or concurrent."
            )
        try:
            _attached.append(self)
            self.recorder.ledger.memory.watch_collections()
            self.backends.attach(self.recorder, self.notice_libraries)
            self.notice_libraries()
        except BaseException:
            self.detach()
            raise

    def detach(self) -> None:
        self.recorder.stop()
        _attached.remove(self)
        self.recorder.ledger.memory.close()
        try:
            self._tracker.close()
        finally:
            self.backends.detach()

    def notice_libraries(self) -> None:
        """Call this when more may have been imported."""
        self.recorder.finders = all_finders()
        self.funcs.libraries.is_thorough = bool(self.backends.failures) or has_unwatched_library()
        if self.recorder.is_tracking and not self.recorder.has_tracker and self._needs_tracker():
            self.recorder.has_tracker = True
            self._tracker.start()

    def start_counting(self, is_first_call: bool, base: FrameType | None = None) -> None:
        """Until `stop_counting`. Call paths begin inside the frame `base`."""
        with self.recorder.lock.mutex:
            for backend in self.backends.extended:
                backend.set_counting(True)
            self.recorder.paths.base = base
            self.recorder.ledger.open(is_first_call)

    def stop_counting(self, keeps: bool = True) -> None:
        with self.recorder.lock.mutex:
            for backend in self.backends.extended:
                backend.set_counting(False)
            self.recorder.ledger.close(keeps)
            self.recorder.paths.base = None

    def start_round(self, kind: Round) -> None:
        """Funcs are tracked until `stop_round`, which is due even if this fails."""
        self._faults_before = page_faults()
        self.recorder.has_tracker = self._needs_tracker()
        self.recorder.begin_round(kind)
        if self.recorder.has_tracker:
            self._tracker.start()

    def stop_round(self, waits: bool = True) -> None:
        try:
            self._tracker.stop()
            if waits and self.recorder.is_tracking:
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

    def cache_flushes(self) -> list[Callable[[], object]]:
        used = self.recorder.devices_ever_used
        return [flush for each in self.backends.extended for flush in each.cache_flushes(used)]

    def measured(
        self,
        wall: MeasuredSlot,
        warnings: Warnings,
        kept: Sequence[int] | None = None,
        **fields: Any,
    ) -> Measured:
        """The rounds so far, or those `kept`, with what the caller has measured around them."""
        recorder, libraries = self.recorder, self.funcs.libraries
        rounds, devices, remarks = len(recorder.synced_ns), recorder.devices, recorder.remarks
        recorder.sampled_times.share_out(rounds)
        display_path = self._user_code.display_path
        kept = range(rounds) if kept is None else kept
        extent = Extent(rounds, kept, recorder.ledger.calls)
        fields |= summarize(recorder.root, extent, devices, wall, display_path)
        slots = fields["slots"]
        unhooked = self.backends.failures.items()
        errors = (*(why for s, why in unhooked if libraries.include(s)), *remarks.errors)
        unobserved = list(remarks.unobserved())
        observed = set() if errors else self._observed_counts(unobserved)
        fields |= recorder.ledger.summary(observed, display_path)
        versions = {version for device in devices for version in device.versions}
        used = (spec for spec in installed().packages if spec.name in fields["backends"])
        unwatched = list(map(_unobserved_in, sorted(libraries.unwatched - libraries.counted)))
        unobserved += map(_without_slots, sorted(libraries.unwatched & libraries.counted))
        warnings = {**remarks.warnings, **dict(self._warnings(slots)), **warnings}
        measured = Measured(
            **fields,
            **warning_fields(warnings | {u.reason: "unwatched-library" for u in unwatched}),
            machine=self._machine or machine_name(device.name for device in devices),
            versions=(f"Python {platform.python_version()}", *sorted(versions)),
            clock="device" if recorder.has_device_times else "host",
            synced_s=median(recorder.synced_ns[i] for i in kept) / 1e9 if kept else None,
            page_faults=median_low(self._page_faults[i] for i in kept) if kept else None,
            **recorder.timeline.fields(slots, observed),
            errors=errors,
            blind_spots=(
                *(f"{s.name} cannot see {s.blind_spots}" for s in used),
                *remarks.blind_spots,
            ),
            unobserved=(*unobserved, *unwatched),
            unwatched=tuple(sorted(libraries.unwatched - libraries.counted)),
        )
        return replace(measured, regions=region_series(measured, list(self._regions)))

    def _needs_tracker(self) -> bool:
        """Without one, a library that is not hooked goes unnoticed, as do watched functions."""
        recorder = self.recorder
        is_watching = recorder.needs_tracker or NVTX in sys.modules
        return bool(recorder.needs_funcs or is_watching or self.backends.failures)

    def _observed_counts(self, unobserved: list[Unobserved]) -> set[str]:
        devices = self.recorder.devices
        if not (devices and all(device.has_counted_copies for device in devices)):
            return set()
        observed = set(OF_COPIES)
        for name, count in COUNTS.items():
            if (any if count.is_optional else all)(name in device.counts for device in devices):
                observed.add(name)
        for work in unobserved:
            if work.is_certain or not any(map(self.recorder.ledger.total, work.counts)):
                observed -= set(work.counts)
        return observed

    def _warnings(self, slots: tuple[MeasuredSlot, ...]) -> Iterator[tuple[str, str]]:
        for spec, reason in self.backends.failures.items():
            if not self.funcs.libraries.include(spec):
                text = f"This test does not seem to use {spec.library}. If it does: {reason}"
                yield text, "unhooked"
        for func, calls in self.recorder.hot_calls.items():
            name, callers = func_spellings(func.id)[0], self.recorder.root.callers_of(func)
            stages = ", ".join(func_spellings(caller.id)[0] for caller in callers) or "its callers"
            text = f"{name} is called {calls:,} times, so its time goes to {stages}."
            if sys.version_info < (3, 12):
                text += f" On Python 3.11, tracking those calls inflates the time of {stages}."
            yield text, "hot-helper"
        if not (self.recorder.synced_ns and self.recorder.has_tracker):
            return
        if self.recorder.has_lost_funcs:  # That has its own warning.
            slots = tuple(slot for slot in slots if slot.kind != "func")
        if untimed := ", ".join(slot.name for slot in slots if slot.time_s is None):
            yield f"No sync was possible for {untimed}: counted, but not timed.", "untimed"
        if busy := ", ".join(s.name for s in slots if s.kind == "func" and s.count is None):
            where = "on a thread that was already running as the call began"
            yield f"Only device time is known for {busy}, {where}.", "busy-thread"


def _without_slots(library: str) -> Unobserved:
    reason = f"{library}'s kernels are counted as launches, but have no slots. Use max_launches."
    return Unobserved(("kernel",), reason, is_certain=False, counts=())


def _unobserved_in(library: str) -> Unobserved:
    # Triton only launches kernels. Its tensors are PyTorch's.
    kinds: tuple[Kind, ...] = ("kernel",) if library == "Triton" else ("kernel", *DIRECTIONS)
    reason = (
        f"The call uses {library}, which pytest-halprof does not watch. Its kernels and copies are "
        "not counted, and work that it leaves running may be in no time."
    )
    return Unobserved(kinds, reason, is_certain=False, counts=counts_hidden_by(kinds))
