"""Runs each CUDA launch and copy to completion, unless a graph is being captured, and times it."""

import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any

from pytest_halprof.backend_api import (
    CalibrationWork,
    Device,
    HookError,
    cuda_pci_bus_id,
)
from pytest_halprof.backend_api.extended import ExtendedBackend, ExtendedRecorder
from pytest_halprof.backends.cuda_runtime import device_clock
from pytest_halprof.backends.cuda_runtime.copies import Waits, as_copy, is_pageable
from pytest_halprof.backends.cupy import hooks, memory
from pytest_halprof.backends.cupy.calibration import CuPyCalibration, cache_flush
from pytest_halprof.backends.cupy.calls import (
    CALLS,
    FREES,
    MODULE_LOADS,
    WAITS,
    Arguments,
)

__tracebackhide__ = True

_COUNTED = ("waits", "pageable_copies", "launches", "compiles", "first_compiles", *memory.COUNTED)
_LEGACY_STREAMS = (0, 1)
_LIBRARY_LAUNCHES = (
    "CuPy launched no kernel of its own there, and those of cuBLAS, cuFFT and other CUDA libraries "
    "are not seen. Their time is their func's: use func=."
)


class _ThreadState(threading.local):
    is_measuring = False
    lookups = 0
    """How often it had asked CuPy for the current stream at its last `synchronize`."""


class CuPyBackend(ExtendedBackend):
    def __init__(self, recorder: ExtendedRecorder) -> None:
        self._recorder = recorder
        self._hooks = hooks.installed()
        self._runtime = self._hooks.runtime
        self._memory = memory.Memory(recorder)
        self.pool_hook: object = self._memory
        self._devices: set[int] = set()
        self._thread, self._waits = _ThreadState(), Waits()
        self._thread.is_measuring = True

    def attach(self) -> None:
        self._hooks.lock = self._recorder.lock
        self._hooks.take_devices_used()
        # Earlier work is in no slot, and an earlier error is not this test's.
        with suppress(self._runtime.CUDARuntimeError):
            self._wait_for(self._hooks.devices_ever_used)

    def detach(self) -> None:
        self._hooks.set_observer(None)
        self._hooks.lock = nullcontext()

    def set_synced(self, synced: bool) -> None:
        self._hooks.set_observer(self if synced else None)

    def set_tracking(self, is_tracking: bool) -> None:
        self._waits.idle_stream = None
        if not is_tracking and self._recorder.is_counting:
            self._memory.check_allocator()

    def synchronize(self) -> None:
        """Whole devices, because libraries that we cannot see may have used any stream."""
        if (lookups := self._hooks.thread_lookups()) != self._thread.lookups:
            self._thread.lookups = lookups
            self._recorder.unobserved(
                ("kernel",), _LIBRARY_LAUNCHES, is_certain=False, counts=("launches",)
            )
        # A thread that has never used CuPy would get a context on device 0 from our calls.
        if not (self._thread.lookups or self._thread.is_measuring):
            return
        for number in self._hooks.take_devices_used():
            self._devices.add(number)
            self._recorder.saw(_describe(number))
        self._wait_for(self._devices)
        if not self._devices:
            # A library may have been handed its stream earlier. An error there is not this test's.
            with suppress(self._runtime.CUDARuntimeError):
                self._wait_for(self._hooks.devices_ever_used)

    def may_have_unseen_work(self) -> bool:
        return self._hooks.thread_lookups() != self._thread.lookups

    def is_capturing(self) -> bool:
        return bool(self._hooks.captures)

    def calibration_work(self, devices: Collection[Device]) -> list[CalibrationWork]:
        return [CuPyCalibration(n, self._recorder.is_capturing) for n in self._among(devices)]

    def cache_flushes(self, devices: Collection[Device]) -> list[Callable[[], object]]:
        return list(map(cache_flush, self._among(devices)))

    def end_round(self) -> None:
        if self._hooks.captures and self._devices:
            raise HookError(
                "A graph capture is still open, perhaps from an earlier test, and nothing can wait "
                "for the device until it ends. Call end_capture(), also after an exception."
            )

    def run(self, name: str, real: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        if name in FREES:
            self._memory.freed(args[0])
            return real(*args)
        if name in WAITS:
            stream = args[0] if name == "streamSynchronize" else None
            self._recorder.count("waits", self._waits.is_new(stream))
            return real(*args)
        self._waits.idle_stream = None
        given = dict(zip(CALLS[name].parameters, args, strict=True))
        if self._recorder.is_timing:
            return self._time(name, real, args, given)
        result = real(*args)
        with self._recorder.lock:
            if not (self._hooks.captures and self._is_capturing(given.get("stream", 0))):
                self._report(name, given, self._current_device(), None)
        return result

    def after(self, name: str, result: int, size: int) -> None:
        if name in MODULE_LOADS:
            self._recorder.count("compiles")
        elif name != hooks.LIBRARY_CALL:
            self._memory.driver_allocated(result, size)
        elif not (self._hooks.captures and self._is_capturing(result)):
            self._recorder.saw(self._current_device())
            self._recorder.count("launches")

    def open_range(self, name: str) -> None:
        self._recorder.open_region(name, through="cupyx.profiler._time_range")

    def close_range(self) -> None:
        self._recorder.close_region()

    def _among(self, devices: Collection[Device]) -> list[int]:
        return [number for number in self._devices if _describe(number) in devices]

    def _current_device(self) -> Device:
        self._devices.add(number := self._runtime.getDevice())
        return _describe(number)

    def _wait_for(self, devices: Iterable[int]) -> None:
        if self._recorder.is_capturing():
            return
        runtime = self._runtime
        for number in tuple(devices):
            current = runtime.getDevice()
            if number == current:
                self._hooks.real["deviceSynchronize"]()
                continue
            runtime.setDevice(number)
            try:
                self._hooks.real["deviceSynchronize"]()
            finally:
                runtime.setDevice(current)

    def _time(
        self, name: str, real: Callable[..., Any], args: tuple[Any, ...], given: Arguments
    ) -> Any:
        recorder = self._recorder
        with recorder.lock:
            stream = given.get("stream", 0)
            if self._is_capturing(stream):
                return real(*args)  # It joins a graph, and runs when that is launched.
            device = self._current_device()
            if recorder.is_capturing():
                result = real(*args)
                self._report(name, given, device, None)
                return result
            finish = partial(self._hooks.real["streamSynchronize"], stream)
            # A copy shares the bus with every stream; a kernel queues only behind its own.
            start = recorder.start_when_idle(self.synchronize if CALLS[name].transfer else finish)
            elapsed: int | None = None
            if recorder.takes_device_times and not self._may_block(name, given):
                result, elapsed = device_clock.timed(partial(real, *args), stream)
            else:
                result = real(*args)
            if elapsed is None:
                finish()
                elapsed = recorder.clock() - start
                device_clock.warn_if_unavailable(recorder)
            self._report(name, given, device, elapsed)
            return result

    def _may_block(self, name: str, given: Arguments) -> bool:
        """The host does much of such a copy's work, so its clock is the one to time it."""
        describe = CALLS[name].transfer
        copy = describe and as_copy(describe(given), self._memory_type)
        return bool(copy and ("stream" not in given or is_pageable(copy, self._memory_type)))

    def _is_capturing(self, stream: int) -> bool:
        # The legacy stream cannot be captured, and asking about it spoils another's capture.
        if stream in _LEGACY_STREAMS:
            return False
        try:
            return bool(self._runtime.streamIsCapturing(stream))
        except (RuntimeError, TypeError):
            return True  # A spoilt capture or no stream at all: let the real call raise.

    def _report(self, name: str, given: Arguments, device: Device, elapsed: int | None) -> None:
        describe = CALLS[name].transfer
        if "f" in given:
            self._recorder.kernel(
                device, self._hooks.kernel_names.get(given["f"], "<kernel>"), elapsed
            )
        elif name == "graphLaunch":
            self._recorder.kernel(device, "<graph>", elapsed)
        elif describe and (copy := as_copy(describe(given), self._memory_type)):
            if self._recorder.is_counting:
                copy = self._waits.of_copy(copy, given.get("stream"), self._memory_type)
            self._recorder.copy(device, copy, elapsed)
        else:
            self._recorder.count("launches", not describe or describe(given).size > 0)
            self._recorder.work(device, elapsed)

    def _memory_type(self, address: int) -> int:
        return int(self._runtime.pointerGetAttributes(address).type)


@cache
def _describe(number: int) -> Device:
    import cupy

    runtime = hooks.installed().runtime
    name = runtime.getDeviceProperties(number)["name"].decode()
    versions = (
        f"cupy {cupy.__version__}",
        f"CUDA runtime {_dotted(runtime.runtimeGetVersion())}",
        f"CUDA driver {_dotted(runtime.driverGetVersion())}",
    )
    return Device("cupy", name, versions, counts=_COUNTED, pci_bus_id=cuda_pci_bus_id(number))


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
