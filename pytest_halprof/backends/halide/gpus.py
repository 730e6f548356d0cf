"""The devices that Halide has used during a measurement."""

from collections.abc import Collection
from typing import Any

import halide as hl

from pytest_halprof.backend_api import CalibrationWork, Device
from pytest_halprof.backends.halide import methods
from pytest_halprof.backends.halide.apis import Api
from pytest_halprof.backends.halide.calibration import HalideCalibration
from pytest_halprof.backends.halide.device_names import describe
from pytest_halprof.backends.halide.report import UNKNOWN_DEVICE
from pytest_halprof.backends.halide.runtime import Runtime, version

_COUNTED: tuple[str, ...] = (
    "waits",
    "launches",
    "peak_bytes",
    "kept_bytes",
    "compiles",
    "first_compiles",
)


class Gpus:
    def __init__(self, runtime: Runtime | None) -> None:
        self._runtime = runtime
        self._devices: dict[Api | None, Device] = {}
        self._markers: list[Any] = []

    def device(self, api: Api | None) -> Device:
        """`api` is None for a Callable, whose report does not name its device."""
        if api not in self._devices:
            name, versions = UNKNOWN_DEVICE, [f"halide {version() or 'of an unknown version'}"]
            counts, kind = _COUNTED, ""
            if api is not None:
                self._markers.append(device_buffer(api.target))
                model, driver, cpu_driver = describe(api, self._runtime)
                kind = cpu_driver and f"{cpu_driver} ({api.feature})"
                # The other interfaces have pools of their own, under our hooks.
                counts += ("allocations",) * (api.feature == "OpenCL")
                name = f"{model.strip()} ({api.feature})" if model else f"{api.feature} device"
                versions += [f"{api.feature} driver {driver}"] if driver else []
            is_counted = self._runtime is not None
            self._devices[api] = Device("halide", name, tuple(versions), is_counted, counts, kind)
        return self._devices[api]

    def synchronize(self) -> None:
        for marker in self._markers:
            marker.device_sync()

    def calibration_work(self, used: Collection[Device]) -> list[CalibrationWork]:
        return [
            HalideCalibration(api)
            for api, device in self._devices.items()
            if api and device in used
        ]


def device_buffer(*args: Any, **kwargs: Any) -> Any:
    """A small buffer, through which its whole device can be waited for. Takes a target."""
    buffer = hl.Buffer(hl.UInt(8), [4], "halprof_marker")
    methods.device_malloc(buffer, *args, **kwargs)
    return buffer
