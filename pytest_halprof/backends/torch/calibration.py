"""Runs the calibration on an accelerator. Its kernel is a sum, since we cannot bring our own."""

from collections.abc import Callable
from typing import Any

import torch

from pytest_halprof.backend_api.calibration import COPY_BYTES

_LENGTH = 2**14


class TorchCalibration:
    def __init__(self, device: Any, is_held: Callable[[], bool]) -> None:
        self.is_held = is_held
        self._host = torch.ones(COPY_BYTES // 4, dtype=torch.float32, device="cpu")
        self._data = self._host.to(device)

    def launch(self, steps: int) -> None:
        self._data[:_LENGTH].expand(steps, _LENGTH).sum(0)
        torch.accelerator.synchronize(self._data.device.index)

    def copy(self) -> None:
        self._data.copy_(self._host)
        self._host.copy_(self._data)
