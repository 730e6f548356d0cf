"""Runs each op on an accelerator to completion, unless a graph is being captured, and times it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from threading import get_ident
from typing import Any

import torch

from pytest_halprof.backend_api import CalibrationWork, Device
from pytest_halprof.backend_api.extended import ExtendedBackend, ExtendedRecorder, Variables
from pytest_halprof.backends.torch import workers
from pytest_halprof.backends.torch.accelerator import Accelerator
from pytest_halprof.backends.torch.calibration import TorchCalibration
from pytest_halprof.backends.torch.counts import Counts
from pytest_halprof.backends.torch.mode import (
    MODE,
    has_any_mode,
    hide_from_compiler,
    uploading_by_op,
)
from pytest_halprof.backends.torch.ops import Op, describe_op
from pytest_halprof.backends.torch.stages import Stages
from pytest_halprof.backends.torch.tensors import is_dense, tensors_in

__tracebackhide__ = True

_NEW_ACCELERATOR = "torch.utils.backend_registration", "rename_privateuse1_backend"
_FX_TRACER = "torch.fx.experimental.proxy_tensor", "_MakefxTracer.trace"
_IN_ANOTHER_MODE = (
    "Another thread was inside a PyTorch dispatch mode as the call began, so its ops and copies "
    "are not counted."
)
_GRAPHS = {
    "torch.accelerator.graphs": "Graph",
    "torch.cuda.graphs": "CUDAGraph",
    "torch.xpu.graphs": "XPUGraph",
}


class TorchBackend(ExtendedBackend):
    def __init__(self, recorder: ExtendedRecorder) -> None:
        self._recorder = recorder
        self._accelerator = Accelerator(recorder)
        self._kind = self._accelerator.kind
        self._counts = Counts(recorder)
        self._stages = Stages(recorder, self._use_devices_of, self._counts.note_compiles)
        self._tracking = ExitStack()
        self._thread: int | None = None
        """The measuring thread, during a tracked call."""

    def attach(self) -> None:
        hide_from_compiler(self._recorder.tracker_codes)
        MODE.when_idle = workers.leave_after_this_op
        self._stages.watch()
        self._counts.watch()
        self._recorder.watch("torch._tensor_str", "_str_intern", self._printing)
        self._recorder.watch(*_NEW_ACCELERATOR, self._new_accelerator)
        # What a tracer records may outlive the measurement.
        self._recorder.watch(*_FX_TRACER, lambda _: uploading_by_op(False))
        for name in ("trace", "trace_module"):
            self._recorder.watch("torch.jit._trace", name, self._jit_tracing)
        for module, cls in _GRAPHS.items():
            self._recorder.watch(module, f"{cls}.capture_begin", self._capture)
            self._recorder.watch(module, f"{cls}.replay", self._replay)

    def detach(self) -> None:
        self.set_tracking(False)
        self._counts.close()

    def set_synced(self, synced: bool) -> None:
        """The dispatch mode is on only in tracked calls, which are all synced."""

    def set_counting(self, is_counting: bool) -> None:
        self._counts.note_compiles()

    def set_tracking(self, is_tracking: bool) -> None:
        self._tracking.close()
        self._thread = get_ident() if is_tracking else None
        MODE.handler = self._run if is_tracking else None
        self._stages.begin_round()
        self._see_ops()

    def follows_threads(self) -> bool:
        return bool(self._kind)

    def enter_thread(self, is_midway: bool) -> None:
        if not self._kind or self._thread is None or workers.has_mode():
            return
        if is_midway and has_any_mode():  # Leaving that one would take ours off in its place.
            self._recorder.unobserved(("kernel", "to_device", "to_host"), _IN_ANOTHER_MODE, ())
        else:
            workers.enter()

    def leave_thread(self) -> None:
        workers.leave()

    def synchronize(self) -> None:
        self._accelerator.synchronize()

    def is_capturing(self) -> bool:
        return self._accelerator.is_capturing()

    def calibration_work(self, devices: Collection[Device]) -> list[CalibrationWork]:
        used = self._accelerator.among(devices)
        return [TorchCalibration(device, self._recorder.is_capturing) for device in used]

    def _see_ops(self) -> None:
        """Enters the dispatch mode. Not without an accelerator, where it would only slow ops."""
        self._kind = self._accelerator.kind
        if self._is_unseen():
            self._tracking.enter_context(MODE.active())

    def _is_unseen(self) -> bool:
        is_followed = get_ident() == self._thread or workers.has_mode()
        return bool(self._kind) and is_followed and not MODE.is_active()

    @contextmanager
    def _new_accelerator(self, variables: Variables) -> Iterator[None]:
        """An accelerator that is a package of its own may be imported during the call."""
        yield
        if get_ident() == self._thread:
            self._see_ops()

    def _run(self, real: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with self._recorder.lock:
            op = describe_op(real, self._kind)
            tensors = tensors_in((*args, *kwargs.values()))
            in_parts = op.is_composite and all(map(is_dense, tensors))
            if not in_parts and (devices := self._devices(tensors, kwargs.get("device"))):
                run = partial(self._run_custom, real) if op.is_custom else real
                result = self._on_device(op, run, args, kwargs, devices)
                if (
                    self._recorder.is_counting
                    and op.may_write
                    and not self._stages.is_in_compiled_code
                ):
                    self._note_op(op, tensors, result)
                return result
        return MODE.in_parts(real, args, kwargs) if in_parts else real(*args, **kwargs)

    def _note_op(self, op: Op, inputs: list[Any], result: Any) -> None:
        is_kernel = op.launches and not self._accelerator.is_capturing()
        with torch._C.DisableTorchFunction():
            if op.is_transfer:  # Only a copy within the device is a kernel.
                ends = (*inputs, result)
                is_kernel &= all(isinstance(end, torch.Tensor) and not end.is_cpu for end in ends)
            self._counts.note_op(inputs, result, is_kernel)

    def _run_custom(self, real: Any, /, *args: Any, **kwargs: Any) -> Any:
        """It may wait for another thread that runs ops."""
        with self._recorder.released():
            return real(*args, **kwargs)

    def _on_device(
        self, op: Op, real: Any, args: Sequence[Any], kwargs: dict[str, Any], devices: list[Any]
    ) -> Any:
        recorder, accelerator = self._recorder, self._accelerator
        has_slot = not self._stages.is_in_compiled_code
        if not op.launches or not (has_slot or op.transfers):
            start = recorder.clock()
            result = real(*args, **kwargs)
            recorder.spent(recorder.clock() - start)
            accelerator.use(devices[0])
            return result
        if accelerator.joins_graph():
            return real(*args, **kwargs)
        if recorder.is_capturing() or not recorder.is_timing:
            result, elapsed = real(*args, **kwargs), None
        else:
            wait = partial(accelerator.wait, devices)
            start = recorder.start_when_idle(wait) - recorder.attributed()
            result = real(*args, **kwargs)
            wait()
            # A custom op may use another back end, which has reported its part.
            elapsed = max(recorder.clock() - recorder.attributed() - start, 0)
        device, *_ = map(accelerator.use, devices)
        copies = list(op.transfers(args, kwargs, result)) if op.transfers else []
        if op.is_transfer and copies:
            whole = sum(copy.size for copy in copies)
            for copy in copies:
                recorder.copy(device, copy, elapsed and elapsed * copy.size // whole)
            return result
        if has_slot:
            recorder.kernel(device, op.name, elapsed)
        else:
            recorder.work(device, elapsed)
        for copy in copies:
            recorder.copy(device, copy, 0)
        return result

    def _devices(self, tensors: list[Any], wanted: Any = None) -> list[Any]:
        devices = [tensor.device for tensor in tensors if not tensor.is_cpu]
        if isinstance(wanted, torch.device) and wanted.type == self._kind:
            index = wanted.index
            index = torch.accelerator.current_device_index() if index is None else index
            devices.append(torch.device(wanted.type, index))
        return [device for device in dict.fromkeys(devices) if device.type == self._kind]

    def _use_devices_of(self, tensors: list[Any]) -> None:
        with torch._C.DisableTorchFunction():
            for device in self._devices(tensors):
                self._accelerator.use(device)

    @contextmanager
    def _jit_tracing(self, variables: Variables) -> Iterator[None]:
        """It fails under any dispatch mode."""
        self._recorder.blind_spot("torch cannot see the ops that torch.jit.trace runs")
        with uploading_by_op(False), MODE.suspended():
            yield

    def _printing(self, variables: Variables) -> AbstractContextManager[None]:
        """PyTorch switches off every mode for this, and then reads one element after another."""
        return MODE.active() if self._is_unseen() else nullcontext()

    @contextmanager
    def _capture(self, variables: Variables) -> Iterator[None]:
        yield
        self._accelerator.joins_graph()

    @contextmanager
    def _replay(self, variables: Variables) -> Iterator[None]:
        """The time to launch it has gone to its func by the end, so the kernel's is the wait."""
        recorder, accelerator = self._recorder, self._accelerator
        device = accelerator.use(torch.accelerator.current_stream().device)
        recorder.start_when_idle(accelerator.synchronize)
        yield
        if not accelerator.joins_graph():
            start = recorder.clock()
            if recorder.is_timing:
                accelerator.synchronize()
            recorder.kernel(
                device, "<graph>", None if recorder.is_capturing() else recorder.clock() - start
            )
