"""Asks NVIDIA's GPUs between rounds how fast they run, and finds the throttled rounds."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from statistics import median_low
from typing import Any, NamedTuple

from pytest_halprof.backend_api import Device
from pytest_halprof.backend_api.extended import Clock

# By their bits in nvmlClocksEventReasons.
_FAULTS = {0x08: "a hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "the power supply"}
# Many cards reach their power limit under any load, so that counts only with a dip in the clock.
_POWER_CAP, _DIP = 0x04, 0.9
_MOST_OF_THE_TIME = 0.1


class _State(NamedTuple):
    mhz: int
    reasons: int


class ThrottleWatch:
    def __init__(self, clock: Clock) -> None:
        self.failure: str | None = None
        self._clock, self._due = clock, 0
        self._handles: dict[str, Any] = {}
        self._readings: list[dict[str, _State]] = []
        self._nvml = ExitStack()

    @property
    def position(self) -> int:
        """Where a round that runs now lies among the readings."""
        return len(self._readings)

    @property
    def sm_clock_mhz(self) -> int | None:
        """The usual one of the slowest GPU."""
        return min(map(self._usual_mhz, self._handles)) if self._readings else None

    def read(self, devices: Iterable[Device]) -> None:
        buses = {device.pci_bus_id for device in devices} - {""}
        if not buses or self.failure or (start := self._clock()) < self._due:
            return
        try:
            self._readings.append({bus: self._state_of(bus) for bus in buses})
        except Exception as error:  # NVML is missing in some containers, and on some cards.
            self.failure, self._readings = f"{type(error).__name__}: {error}", []
        if len(self._readings) > 1:  # The first starts NVML.
            self._due = start + round((self._clock() - start) / _MOST_OF_THE_TIME)

    def causes(self, positions: Sequence[int]) -> list[str | None]:
        """For each round, why a GPU was throttled just before or after it."""
        usual = {bus: self._usual_mhz(bus) for bus in self._handles if self._readings}
        found = [_cause(reading, usual) for reading in self._readings]
        return [next(filter(None, found[max(at - 1, 0) : at + 1]), None) for at in positions]

    def close(self) -> None:
        self._nvml.close()

    def _usual_mhz(self, bus: str) -> int:
        return median_low(reading[bus].mhz for reading in self._readings if bus in reading)

    def _state_of(self, bus: str) -> _State:
        import pynvml

        if bus not in self._handles:
            pynvml.nvmlInit()
            self._nvml.callback(pynvml.nvmlShutdown)
            self._handles[bus] = pynvml.nvmlDeviceGetHandleByPciBusId(bus)
        handle = self._handles[bus]
        mhz = pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
        # Its newer name is unknown to drivers before 535.
        return _State(mhz, pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle))


def _cause(reading: dict[str, _State], usual_mhz: dict[str, int]) -> str | None:
    for bus, (mhz, reasons) in reading.items():
        for bit, cause in _FAULTS.items():
            if reasons & bit:
                return cause
        if reasons & _POWER_CAP and mhz < _DIP * usual_mhz[bus]:
            return "its power limit"
    return None
