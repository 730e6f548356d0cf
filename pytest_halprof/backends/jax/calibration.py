"""Our own work on a JAX device. The kernel is a loop of products, since we cannot bring one."""

from typing import Any

import jax
import numpy

from pytest_halprof.backend_api.calibration import COPY_BYTES
from pytest_halprof.backends.jax.queues import our_own_work

_SIDE = 64


def _products(matrix: Any, steps: Any) -> Any:
    return jax.lax.fori_loop(0, steps, lambda _, product: product @ matrix, matrix)


class JaxCalibration:
    is_held = bool

    def __init__(self, device: Any) -> None:
        self._device, self._host = device, numpy.ones(COPY_BYTES // 4, numpy.float32)
        with our_own_work():
            matrix = numpy.full((_SIDE, _SIDE), 1 / _SIDE, numpy.float32)
            self._matrix = jax.device_put(matrix, device)
            self._kernel = jax.jit(_products).lower(self._matrix, numpy.int32(0)).compile()

    def launch(self, steps: int) -> None:
        with jax.transfer_guard("allow"):
            self._kernel(self._matrix, numpy.int32(steps)).block_until_ready()

    def copy(self) -> None:
        with jax.transfer_guard("allow"):
            numpy.array(jax.device_put(self._host, self._device))
