"""Runs the calibration as a Halide pipeline, on the device that the user's runs on."""

from functools import cache
from typing import Any

import halide as hl

from pytest_halprof.backend_api.calibration import COPY_BYTES, GROUP, work_items
from pytest_halprof.backends.halide import methods
from pytest_halprof.backends.halide.apis import Api

_ITEMS = work_items(compute_units=0)


class HalideCalibration:
    def __init__(self, api: Api) -> None:
        self._target = api.target
        self._pipeline, self._steps, self._source = _compiled(api)
        self._copied, self._read, self._written = map(_ones, (COPY_BYTES // 4, _ITEMS, _ITEMS))

    def is_held(self) -> bool:
        return False

    def launch(self, steps: int) -> None:
        self._steps.set(steps)
        self._source.set(self._read)
        try:
            methods.realize_pipeline(self._pipeline, self._written, self._target)
        finally:
            self._source.reset()
        self._written.device_sync()

    def copy(self) -> None:
        self._copied.set_host_dirty(True)
        methods.copy_to_device(self._copied, self._target)
        self._copied.set_device_dirty(True)
        methods.copy_to_host(self._copied)


def _ones(length: int) -> Any:
    buffer = hl.Buffer(hl.Float(32), [length], "halprof_buffer")
    buffer.fill(1)
    return buffer


@cache
def _compiled(api: Api) -> tuple[Any, Any, Any]:
    """The calibration kernel in Halide. Baselines hold its times, so it must stay as it is."""
    source = hl.ImageParam(hl.Float(32), 1, "halprof_source")
    steps = hl.Param(hl.Int(32), "halprof_steps")
    i, thread, k = hl.Var("i"), hl.Var("thread"), hl.RDom([(0, steps)], "halprof_k").x
    left = hl.clamp(i - (k & 255), 0, _ITEMS - 1)
    right = hl.clamp(i + 3 * (k & 255), 0, _ITEMS - 1)
    far = hl.clamp((left & 4095) * (right & 4095), 0, _ITEMS - 1)
    work = hl.Func("halprof_calibration")
    work[i] = hl.sum(source[left] * source[right] + source[far], "halprof_sum")
    pipeline = hl.Pipeline(work.gpu_tile(i, thread, GROUP))
    pipeline.compile_jit(api.target)
    return pipeline, steps, source
