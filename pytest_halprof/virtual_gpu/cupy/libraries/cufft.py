"""`cupy.cuda.cufft`: plans for one device, in single and double precision."""

import threading
from collections.abc import Sequence
from math import prod
from typing import Any

import cupy
import numpy as np

from pytest_halprof.virtual_gpu import graphs
from pytest_halprof.virtual_gpu.cupy.calls import call
from pytest_halprof.virtual_gpu.cupy.libraries.host import Array, view
from pytest_halprof.virtual_gpu.refusals import refuse

_KINDS = {"C2C": 0x29, "R2C": 0x2A, "C2R": 0x2C, "Z2Z": 0x69, "D2Z": 0x6A, "Z2D": 0x6C}
_LETTERS = {"R": "f4", "C": "c8", "D": "f8", "Z": "c16"}
_TYPES = {kind: [np.dtype(_LETTERS[end]) for end in name[::2]] for name, kind in _KINDS.items()}
_FORWARD = -1

_this_thread = threading.local()


def exports() -> dict[str, Any]:
    return {
        **{f"CUFFT_{name}": kind for name, kind in _KINDS.items()},
        "CUFFT_FORWARD": _FORWARD,
        "CUFFT_INVERSE": -_FORWARD,
        "CuFFTError": type("CuFFTError", (RuntimeError,), {}),
        "Plan1d": Plan1d,
        "PlanNd": PlanNd,
        "XtPlanNd": XtPlanNd,
        "_get_output_shape_and_dtype": _output_form,
        "_check_output_array": _check_output,
        "getVersion": lambda: 12000,
        "get_current_plan": lambda: getattr(_this_thread, "plan", None),
    }


class _Plan:
    gpus = work_area = None
    last_axis = -1
    last_size: int | None

    def __init__(self, shape: Sequence[int], fft_type: int, batch: int) -> None:
        self.shape, self.fft_type, self.batch = tuple(shape), fft_type, batch
        self._types = _TYPES[fft_type]
        is_real = any(dtype.kind == "f" for dtype in self._types)
        halved = (*self.shape[:-1], self.shape[-1] // 2 + 1)
        self._shapes = [halved if is_real and t.kind == "c" else self.shape for t in self._types]
        self._steps = [_steps(shape, 1, prod(shape)) for shape in self._shapes]
        self.last_size = self._shapes[1][-1] if is_real else None

    @classmethod
    def _create(cls, *args: Any, **kwargs: Any) -> "_Plan":
        return cls(*args, **kwargs)

    def __enter__(self) -> "_Plan":
        _this_thread.plan = self
        return self

    def __exit__(self, *exception: object) -> None:
        _this_thread.plan = None

    def fft(self, a: Any, out: Any, direction: int) -> None:
        given, result = (
            view(
                array.data.ptr, (self.batch, *self._shapes[end]), self._types[end], self._steps[end]
            )
            for end, array in enumerate((a, out))
        )
        stream = cupy.cuda.stream.get_current_stream().ptr
        graphs.run_or_record(stream, lambda: np.copyto(result, self._transform(given, direction)))
        call("virtual_gpu_note_launch", stream)

    def _transform(self, given: Array, direction: int) -> Array:
        """cuFFT scales in neither direction."""
        axes = tuple(range(1, given.ndim))
        if self._types[0].kind == "f":
            return np.fft.rfftn(given, self.shape, axes)
        if self._types[1].kind == "f":
            return np.fft.irfftn(given, self.shape, axes, "forward")
        if direction == _FORWARD:
            return np.fft.fftn(given, self.shape, axes)
        return np.fft.ifftn(given, self.shape, axes, "forward")

    def get_output_array(self, a: Any, order: str = "C") -> Any:
        form = _output_form(a, self.fft_type, self.last_axis, self.last_size)
        return cupy.empty(*form, order=order)

    def check_output_array(self, a: Any, out: Any) -> None:
        _check_output(a, out, self.fft_type, self.last_axis, self.last_size)


class Plan1d(_Plan):
    def __init__(
        self, nx: int, fft_type: int, batch: int, *, devices: Any = None, out: Any = None
    ) -> None:
        if devices is not None:
            raise refuse("an FFT on several GPUs")
        super().__init__((nx,), fft_type, batch)
        self.nx = nx


class PlanNd(_Plan):
    def __init__(self, shape: Sequence[int], *args: Any) -> None:
        super().__init__(shape, args[6], args[7])
        self._plan_key = (self.shape, *args[:8])
        if args[8:]:  # Before CuPy 14.3.
            self.order, self.last_axis, self.last_size = args[8:]
        for end, (stored_shape, step, distance) in enumerate((args[:3], args[3:6])):
            if stored_shape is not None:
                self._steps[end] = _steps(stored_shape, step, distance)


class XtPlanNd:
    def __init__(self, *args: object, **kwargs: object) -> None:
        raise refuse("cuFFT's XtPlanNd")


def _output_form(a: Any, fft_type: int, axis: int, size: int | None) -> tuple[Any, Any]:
    shape, (given, result) = list(a.shape), _TYPES[fft_type]
    if given != result:
        shape[axis] = size
    return tuple(shape), result


def _check_output(a: Any, out: Any, fft_type: int, axis: int, size: int | None) -> None:
    if out is not a and (out.shape, out.dtype) != _output_form(a, fft_type, axis, size):
        raise ValueError("The output's shape or dtype does not fit the plan.")


def _steps(stored_shape: Sequence[int], step: int, distance: int) -> list[int]:
    return [distance, *(step * prod(stored_shape[axis + 1 :]) for axis in range(len(stored_shape)))]
