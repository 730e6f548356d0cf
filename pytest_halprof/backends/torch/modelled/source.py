"""Runs each op on an accelerator to completion, unless a graph is being captured, and times it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from threading import get_ident
from typing import Any

import torch

from pytest_halprof.backend_api.extended import ExtendedRecorder, OpName, Variables
from pytest_halprof.backends.torch.accelerator import Accelerator
from pytest_halprof.backends.torch.compiler import hide_from_compiler
from pytest_halprof.backends.torch.modelled import workers
from pytest_halprof.backends.torch.modelled.memory import Memory
from pytest_halprof.backends.torch.modelled.mode import MODE, Mode, has_any_mode, uploading_by_op
from pytest_halprof.backends.torch.modelled.transfers import rule_for
from pytest_halprof.backends.torch.ops import Op, describe_op
from pytest_halprof.backends.torch.source import OpSource
from pytest_halprof.backends.torch.stages import Stages
from pytest_halprof.backends.torch.tensors import is_dense, tensors_in

__tracebackhide__ = True

_FX_TRACER = "torch.fx.experimental.proxy_tensor", "_MakefxTracer.trace"
_METHOD = "torch is counted by a model of its ops, without what compiled code and extensions do"
_IN_ANOTHER_MODE = (
    "Another thread was inside a PyTorch dispatch mode as the call began, so its ops and copies "
    "are not counted."
)


class ModelledSource(OpSource):
    def __init__(
        self,
        recorder: ExtendedRecorder,
        accelerator: Accelerator,
        stages: Stages,
        warning: str | None,
    ) -> None:
        """`warning` says why this is used for CUDA."""
        self._recorder, self._accelerator, self._stages = recorder, accelerator, stages
        self._warning = warning
        self._memory = Memory(recorder)
        self._tracking = ExitStack()
        self._thread: int | None = None
        """The measuring thread, during a tracked call."""

    def attach(self) -> None:
        hide_from_compiler([Mode.__torch_dispatch__.__code__])
        MODE.when_idle = workers.leave_after_this_op
        self._recorder.watch("torch._tensor_str", "_str_intern", self._printing)
        # What a tracer records may outlive the measurement.
        self._recorder.watch(*_FX_TRACER, lambda _: uploading_by_op(False))
        for name in ("trace", "trace_module"):
            self._recorder.watch("torch.jit._trace", name, self._jit_tracing)

    def detach(self) -> None:
        self.set_tracking(False)
        self._memory.close()

    def set_tracking(self, is_tracking: bool) -> None:
        self._tracking.close()
        self._thread = get_ident() if is_tracking else None
        MODE.handler = self._run if is_tracking else None
        if self._is_unseen():
            self._tracking.enter_context(MODE.active())

    def end_call(self) -> None:
        if self._accelerator.is_used:
            self._recorder.blind_spot(_METHOD)
            if self._warning:
                self._recorder.warn("modelled-counts", self._warning)

    def enter_thread(self, is_midway: bool) -> None:
        if self._thread is None or workers.has_mode():
            return
        if is_midway and has_any_mode():  # Leaving that one would take ours off in its place.
            self._recorder.unobserved(("kernel", "to_device", "to_host"), _IN_ANOTHER_MODE, ())
        else:
            workers.enter()

    def leave_thread(self) -> None:
        workers.leave()

    @contextmanager
    def waiting(self, variables: Variables) -> Iterator[None]:
        self._recorder.count("waits")
        yield

    @contextmanager
    def replaying(self) -> Iterator[None]:
        """The time to launch it has gone to its func by the end, so the kernel's is the wait."""
        recorder, accelerator = self._recorder, self._accelerator
        device = accelerator.use(torch.accelerator.current_stream().device)
        recorder.start_when_idle(accelerator.synchronize)
        yield
        if not accelerator.joins_graph():
            start = recorder.clock()
            if recorder.is_timing:
                accelerator.synchronize()
            elapsed = None if recorder.is_capturing() else recorder.clock() - start
            recorder.op(OpName(device, "<graph>", None), 1, 0, elapsed)

    def _is_unseen(self) -> bool:
        return (get_ident() == self._thread or workers.has_mode()) and not MODE.is_active()

    def _run(self, real: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with self._recorder.lock:
            op = describe_op(real, self._accelerator.kind)
            tensors = tensors_in((*args, *kwargs.values()))
            in_parts = op.is_composite and all(map(is_dense, tensors))
            devices = [] if in_parts else self._accelerator.of(tensors, kwargs.get("device"))
            if devices:
                result = self._on_device(op, real, args, kwargs, devices)
                if (
                    self._recorder.is_counting
                    and op.may_write
                    and not self._stages.is_in_compiled_code
                ):
                    self._note_op(op, tensors, result, devices[0])
                return result
        return MODE.in_parts(real, args, kwargs) if in_parts else real(*args, **kwargs)

    def _note_op(self, op: Op, inputs: list[Any], result: Any, device: Any) -> None:
        is_kernel = op.launches and not self._accelerator.is_capturing()
        with torch._C.DisableTorchFunction():
            if op.is_transfer:  # Only a copy within the device is a kernel.
                ends = (*inputs, result)
                is_kernel &= all(isinstance(end, torch.Tensor) and not end.is_cpu for end in ends)
            if is_kernel:
                self._memory.note_bytes(self._accelerator.use(device), op.name, inputs, result)
            self._memory.note_results(inputs, result)

    def _run_custom(self, real: Any, /, *args: Any, **kwargs: Any) -> Any:
        """It may wait for another thread that runs ops."""
        with self._recorder.released():
            return real(*args, **kwargs)

    def _on_device(
        self, op: Op, real: Any, args: Sequence[Any], kwargs: dict[str, Any], devices: list[Any]
    ) -> Any:
        recorder, accelerator = self._recorder, self._accelerator
        has_slot, transfers = not self._stages.is_in_compiled_code, rule_for(real)
        run = partial(self._run_custom, real) if op.is_custom else real
        if not op.launches or not (has_slot or transfers):
            start = recorder.clock()
            result = run(*args, **kwargs)
            recorder.spent(recorder.clock() - start)
            accelerator.use(devices[0])
            return result
        if accelerator.joins_graph():
            return run(*args, **kwargs)
        if recorder.is_capturing() or not recorder.is_timing:
            result, elapsed = run(*args, **kwargs), None
        else:
            wait = partial(accelerator.wait, devices)
            start = recorder.start_when_idle(wait) - recorder.attributed()
            result = run(*args, **kwargs)
            wait()
            # A custom op may use another back end, which has reported its part.
            elapsed = max(recorder.clock() - recorder.attributed() - start, 0)
        device, *_ = map(accelerator.use, devices)
        copies = list(transfers(args, kwargs, result)) if transfers else []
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

    @contextmanager
    def _jit_tracing(self, variables: Variables) -> Iterator[None]:
        """It fails under any dispatch mode."""
        self._recorder.blind_spot("torch cannot see the ops that torch.jit.trace runs")
        with uploading_by_op(False), MODE.suspended():
            yield

    def _printing(self, variables: Variables) -> AbstractContextManager[None]:
        """PyTorch switches off every mode for this, and then reads one element after another."""
        return MODE.active() if self._is_unseen() else nullcontext()
