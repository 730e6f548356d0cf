"""Runs each CUDA launch and copy to completion, unless a graph is being captured, and times it."""

import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext, suppress
from functools import cache, partial
from typing import Any

from pytest_halprof.backend_api import (
    ADDRESSES,
    CalibrationWork,
    Copy,
    Device,
    Direction,
    HookError,
    MemoryRange,
)
from pytest_halprof.backend_api.extended import ExtendedBackend, ExtendedRecorder
from pytest_halprof.backends.cupy import hooks
from pytest_halprof.backends.cupy.calibration import CuPyCalibration
from pytest_halprof.backends.cupy.calls import CALLS, Arguments, Transfer

__tracebackhide__ = True

_HOST_TO_DEVICE, _DEVICE_TO_HOST, _BY_ADDRESS = 1, 2, 4
_DEVICE_MEMORY, _MANAGED_MEMORY = 2, 3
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
        self._devices: set[int] = set()
        self._thread = _ThreadState()
        self._thread.is_measuring = True

    def attach(self) -> None:
        self._hooks.lock = self._recorder.lock
        self._hooks.take_devices_used()
        # Earlier work is in no slot, and an earlier error is not this test's.
        with suppress(self._runtime.CUDARuntimeError):
            self._wait_for(self._hooks.devices_ever_used)

    def detach(self) -> None:
        self._hooks.set_handler(None)
        self._hooks.lock = nullcontext()

    def set_synced(self, synced: bool) -> None:
        self._hooks.set_handler(self._run if synced else None)

    def synchronize(self) -> None:
        """Whole devices, because libraries that we cannot see may have used any stream."""
        if (lookups := self._hooks.thread_lookups()) != self._thread.lookups:
            self._thread.lookups = lookups
            self._recorder.unobserved(("kernel",), _LIBRARY_LAUNCHES, is_certain=False)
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
        numbers = [number for number in self._devices if _describe(number) in devices]
        return [CuPyCalibration(number, self._recorder.is_capturing) for number in numbers]

    def end_round(self) -> None:
        if self._hooks.captures and self._devices:
            raise HookError(
                "A graph capture is still open, perhaps from an earlier test, and nothing can wait "
                "for the device until it ends. Call end_capture(), also after an exception."
            )

    def _wait_for(self, devices: Iterable[int]) -> None:
        if self._recorder.is_capturing():
            return
        runtime = self._runtime
        for number in tuple(devices):
            current = runtime.getDevice()
            if number == current:
                runtime.deviceSynchronize()
                continue
            runtime.setDevice(number)
            try:
                runtime.deviceSynchronize()
            finally:
                runtime.setDevice(current)

    def _run(self, name: str, real: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        recorder, runtime = self._recorder, self._runtime
        with recorder.lock:
            given = dict(zip(CALLS[name].parameters, args, strict=True))
            stream = given.get("stream", 0)
            if self._is_capturing(stream):
                return real(*args)  # It joins a graph, and runs when that is launched.
            number = runtime.getDevice()
            self._devices.add(number)
            if recorder.is_capturing():
                result = real(*args)
                self._report(name, given, _describe(number), None)
                return result
            finish = partial(runtime.streamSynchronize, stream)
            # A copy shares the bus with every stream; a kernel queues only behind its own.
            start = recorder.start_when_idle(self.synchronize if CALLS[name].transfer else finish)
            result = real(*args)
            finish()
            elapsed = recorder.clock() - start
            self._report(name, given, _describe(number), elapsed)
            return result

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
        elif describe and (copy := self._as_copy(describe(given))):
            self._recorder.copy(device, copy, elapsed)
        else:
            self._recorder.work(device, elapsed)

    def _as_copy(self, transfer: Transfer) -> Copy | None:
        kind, size, *addresses = transfer
        if kind == _BY_ADDRESS:
            from_device, to_device = map(self._is_on_device, addresses)
            if from_device == to_device:
                return None
            kind = _DEVICE_TO_HOST if from_device else _HOST_TO_DEVICE
        if kind not in (_HOST_TO_DEVICE, _DEVICE_TO_HOST) or not size:
            return None
        source, destination = (
            MemoryRange(ADDRESSES, address, address + size) if address else None
            for address in addresses
        )
        direction: Direction = "to_device" if kind == _HOST_TO_DEVICE else "to_host"
        return Copy(direction, int(size), source, destination, may_be_staged=True)

    def _is_on_device(self, address: int | None) -> bool:
        if address is None:
            return True
        return self._runtime.pointerGetAttributes(address).type in (_DEVICE_MEMORY, _MANAGED_MEMORY)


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
    return Device("cupy", name, versions)


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
