"""Times fixed work between rounds, so that a slow machine can be told from slow code."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from statistics import mean, median, quantiles
from typing import NamedTuple

from pytest_halprof.backend_api import CalibrationWork, DeviceTime
from pytest_halprof.backend_api.extended import Clock
from pytest_halprof.model.measured import Calibration
from pytest_halprof.profiler.round_recorder import RoundWork

# Work that is much shorter than a stage would slip between the time slices of a busy neighbour.
_SHORTEST_NS, _LONGEST_NS = 250_000, 8_000_000
_MOST_STEPS = 2**20
_PER_STEPS = 100
_SYNCS = 3
# Our copy would empty the caches under a call that copies less.
_FEWEST_COPIED_BYTES = 2**18


class Reading(NamedTuple):
    """In nanoseconds, and in the order of `Calibration`. A loop's time is per `_PER_STEPS`."""

    host: float
    kernel: float = 0
    copy: float = 0
    sync: float = 0


class Calibrator:
    def __init__(self, clock: Clock) -> None:
        self.failure: str | None = None
        self.is_prepared = False
        self.spent_ns = 0
        self._clock = clock
        self._work: Sequence[CalibrationWork] = ()
        self._host_steps = self._kernel_steps = 0
        self._copies = False
        self._readings: list[Reading] = []
        self._wall_readings: list[Reading] = []
        """A wall time includes a copy's syncs, and the time of its slot may not."""
        self._syncs: list[int] = []
        self._empty_kernels: list[int] = []
        self._due = 0

    @property
    def position(self) -> int:
        """Where a round that runs now lies among the readings."""
        return len(self._readings)

    def prepare(
        self, create_work: Callable[[], Sequence[CalibrationWork]], call: RoundWork
    ) -> None:
        """Make each loop last about as long as the call's own work on the host or device."""

        def calibrate() -> None:
            with warnings.catch_warnings(action="ignore"):  # A compiler's, about our kernel.
                self._work = self._work or create_work()
                if self._is_held():
                    return
                self._time_copy()
                self._launch(1)
            self._host_steps = self._steps_for(host_loop, call.host_ns)
            if self._work:
                self._kernel_steps = self._steps_for(self._launch, call.device_ns)
            self._copies = call.copied_bytes >= _FEWEST_COPIED_BYTES
            self.is_prepared = True

        self._guarded(calibrate)

    def is_due(self) -> bool:
        return self._clock() >= self._due and not self.failure

    def read(self) -> None:
        if self.is_prepared and not self._is_held():
            self._guarded(self._read)

    def close(self) -> None:
        self._work, self.is_prepared = (), False

    def around(self, positions: Sequence[int], is_wall: bool = False) -> Calibration | None:
        """For each round, the median of the four readings around it: one may be a hiccup."""
        if self.failure or not self._readings or not positions:
            return None
        readings = self._wall_readings if is_wall else self._readings
        around = {
            at: [median(column) / 1e9 for column in zip(*_near(readings, at), strict=True)]
            for at in set(positions)
        }
        columns = zip(*(around[at] for at in positions), strict=True)
        parts = [column if all(column) else () for column in columns]
        return Calibration(*parts) if any(parts) else None

    def sync_jitter_s(self) -> float | None:
        """The span of the middle half of the empty launches, a third of which wake the device."""
        if self.failure or len(self._syncs) < 2:
            return None
        low, _, high = quantiles(self._syncs, method="inclusive")
        return (high - low) / 1e9

    def empty_kernel_s(self) -> float | None:
        """By the device's clock, which counts about this much into every command."""
        return median(self._empty_kernels) / 1e9 if self._empty_kernels else None

    def _read(self) -> None:
        start = self._clock()
        reading = Reading(self._time(host_loop, self._host_steps) * _PER_STEPS / self._host_steps)
        by_host = 0
        if self._work:
            syncs = [self._time(self._launch_empty) for _ in range(_SYNCS)]
            self._syncs += syncs
            kernel = self._time_kernel(min(syncs)) * _PER_STEPS / self._kernel_steps
            copy, by_host = self._time_copy() if self._copies else (0, 0)
            reading = Reading(reading.host, kernel, copy, mean(syncs))
        self._readings.append(reading)
        self._wall_readings.append(reading._replace(copy=by_host))
        now = self._clock()
        self.spent_ns += now - start
        # The readings take at most a third of the time.
        self._due = now + 2 * (now - start)

    def _time_kernel(self, sync_ns: int) -> float:
        start, by_device = self._clock(), [work.launch(self._kernel_steps) for work in self._work]
        by_host = self._clock() - start
        if all(by_device):
            return sum(filter(None, by_device))
        return max(by_host - sync_ns, by_host / 10)

    def _time_copy(self) -> tuple[int, int]:
        """By the clock that times the call's copies, and by the host's."""
        start, returned = self._clock(), [work.copy() for work in self._work]
        by_host = self._clock() - start
        by_device = [took for took in returned if isinstance(took, DeviceTime)]
        return sum(by_device) if len(by_device) == len(returned) else by_host, by_host

    def _guarded(self, action: Callable[[], None]) -> None:
        """A full device or a compiler that balks at our kernel must not fail the user's test."""
        try:
            action()
        except Exception as error:
            self.failure = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
            self.close()

    def _steps_for(self, work: Callable[[int], object], nanoseconds: int) -> int:
        wanted = min(max(nanoseconds, _SHORTEST_NS), _LONGEST_NS)
        timed = partial(self._time, work)
        idle, steps = min(timed(0) for _ in range(_SYNCS)), 1
        while (took := min(timed(steps), timed(steps)) - idle) < _SHORTEST_NS / 2:
            if steps >= _MOST_STEPS or took == idle == 0:  # The latter: a clock that stands still.
                return steps
            steps *= 4
        return max(round(steps * wanted / took), 1)

    def _time(self, work: Callable[..., object], *args: int) -> int:
        start = self._clock()
        work(*args)
        return self._clock() - start

    def _is_held(self) -> bool:
        return any(work.is_held() for work in self._work)

    def _launch(self, steps: int) -> None:
        for work in self._work:
            work.launch(steps)

    def _launch_empty(self) -> None:
        self._empty_kernels += filter(None, [work.launch(0) for work in self._work])


def _near(readings: list[Reading], position: int) -> list[Reading]:
    return readings[max(position - 2, 0) : position + 2]


def host_loop(steps: int) -> None:
    """Baselines hold its times, so it must stay as it is."""
    for _ in range(steps):
        for number in range(10):
            abs(number * number)
