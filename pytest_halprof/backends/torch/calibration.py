"""Our own work on an accelerator. The calibration's kernel is a sum, since we cannot bring one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from pytest_halprof.backend_api.calibration import COPY_BYTES
from pytest_halprof.backends.cuda_runtime import device_clock

_LENGTH = 2**14


class TorchCalibration:
    def __init__(self, device: Any, is_held: Callable[[], bool]) -> None:
        self.is_held = is_held
        self._host = torch.ones(COPY_BYTES // 4, dtype=torch.float32, device="cpu")
        self._data = self._host.to(device)

    def launch(self, steps: int) -> int | None:
        device, elapsed = self._data.device, None
        launch = partial(self._data[:_LENGTH].expand(steps, _LENGTH).sum, 0)
        if _is_nvidias(device):
            with torch.cuda.device(device):
                _, elapsed = device_clock.timed(launch, torch.cuda.current_stream().cuda_stream)
        else:
            launch()
        torch.accelerator.synchronize(device.index)
        return elapsed

    def copy(self) -> None:
        self._data.copy_(self._host)
        self._host.copy_(self._data)


def cache_flushes(devices: list[Any]) -> list[Callable[[], object]]:
    sizes = {
        d: torch.cuda.get_device_properties(d).L2_cache_size for d in filter(_is_nvidias, devices)
    }
    return [torch.empty(2 * size, dtype=torch.uint8, device=d).zero_ for d, size in sizes.items()]


def _is_nvidias(device: Any) -> bool:
    return bool(device.type == "cuda" and not torch.version.hip)
