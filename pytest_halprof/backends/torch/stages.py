"""Makes funcs of modules, compiled regions, backward passes and optimizer steps.

PyTorch's own hooks would switch off fused paths, or cause a recompile. So we watch its frames.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from threading import get_ident
from typing import Any

import torch

from pytest_halprof.backend_api.extended import ExtendedRecorder, Variables, func_id, func_spellings
from pytest_halprof.backends.torch.accelerator import Accelerator
from pytest_halprof.backends.torch.backward import BackwardPass, Call, ForwardCalls
from pytest_halprof.backends.torch.module_names import ModuleNames, uncompiled
from pytest_halprof.backends.torch.tensors import nested_tensors

__tracebackhide__ = True

_MODULE_CALL = "torch.nn.modules.module", "Module._call_impl"
_COMPILED_CALL = "torch._dynamo.eval_frame", "_TorchDynamoContext.__call__.<locals>.{}"
_BACKWARD = "torch.autograd.graph", "_engine_run_backward"
_STEP = "torch.optim.optimizer", "Optimizer.profile_hook_step.<locals>.wrapper"
_COMPILED = (
    "The kernels and funcs inside compiled code are not seen. Limit the compiled function with "
    "func=, or narrow this budget to eager code with within=."
)
_ONLY_EAGER = "only copies that it leaves to eager ops are counted"


class Stages:
    def __init__(
        self,
        recorder: ExtendedRecorder,
        accelerator: Accelerator,
        after_compiled_call: Callable[[], None],
    ) -> None:
        self._after_compiled_call = after_compiled_call
        self._recorder, self._accelerator = recorder, accelerator
        self._thread = get_ident()
        self.begin_round()

    @property
    def is_in_compiled_code(self) -> bool:
        return get_ident() in self.compiled_calls

    def begin_round(self) -> None:
        """Each round may have a new model, which must get the names of the last."""
        self._names = ModuleNames(self._recorder.values_in_scope)
        self._forward = ForwardCalls()
        self.compiled_calls: list[int] = []
        """The thread of each one that is running."""

    def watch(self) -> None:
        self._recorder.watch(*_MODULE_CALL, self._module)
        for name in ("compile_wrapper", "_fn"):  # It was renamed in PyTorch 2.8.
            self._recorder.watch(_COMPILED_CALL[0], _COMPILED_CALL[1].format(name), self._compiled)
        self._recorder.watch(*_BACKWARD, self._backward)
        self._recorder.watch(*_STEP, self._step)

    def _module(self, variables: Variables) -> AbstractContextManager[None]:
        module = variables()["self"]
        is_compiled = uncompiled(module) is not module
        return self._forward_call(self._names.func_id(module), is_compiled, variables)

    def _compiled(self, variables: Variables) -> AbstractContextManager[None]:
        return self._forward_call(self._compiled_id(variables()["fn"]), True, variables)

    def _step(self, variables: Variables) -> AbstractContextManager[None]:
        optimizer = type(variables()["args"][0]).__name__
        return self._func(func_id("torch", f"{optimizer}.step"), False)

    @contextmanager
    def _backward(self, variables: Variables) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(self._func(func_id("torch", "backward"), False))
            # Compiled autograd would trace our hooks.
            compiler = sys.modules.get("torch._dynamo.compiled_autograd")
            if not getattr(compiler, "compiled_autograd_enabled", False):
                # The nodes then run on this thread, under its funcs, and in the same order.
                stack.enter_context(torch.autograd.set_multithreading_enabled(False))
                if self._is_measuring():
                    nodes = BackwardPass(self._recorder, self._func)
                    stack.enter_context(nodes.following(variables()["t_outputs"], self._forward))
            yield

    @contextmanager
    def _forward_call(
        self, identity: str, is_compiled: bool, variables: Variables
    ) -> Iterator[None]:
        is_measuring = self._is_measuring()
        if is_compiled:  # No op may tell us of the device.
            self._note_devices(variables)
        call = Call(identity, is_compiled)
        with (
            self._func(identity, is_compiled),
            self._forward.calling(call) if is_measuring else nullcontext(),
        ):
            yield
            if is_compiled:
                self._note_devices(variables)
                self._after_compiled_call()

    @contextmanager
    def _func(self, identity: str, is_compiled: bool) -> Iterator[None]:
        recorder, is_exact = self._recorder, self._accelerator.runtime
        if is_compiled and not identity.endswith(".backward"):
            recorder.blind_spot(
                f"torch cannot see inside {func_spellings(identity)[0]}, which is compiled: it is "
                f"one func, and {'its kernels have no slots' if is_exact else _ONLY_EAGER}"
            )
        with ExitStack() as stack:
            stack.enter_context(recorder.func(identity, is_opaque=is_compiled))
            if is_compiled:
                recorder.unobserved(("func", "kernel"), _COMPILED, counts=() if is_exact else None)
                self.compiled_calls.append(get_ident())
                stack.callback(self.compiled_calls.remove, get_ident())
            yield

    def _compiled_id(self, function: Any) -> str:
        """A compiled function or module keeps the func id that it has uncompiled."""
        function = inspect.unwrap(function)
        is_module_call = getattr(function, "__name__", "") in ("_call_impl", "_wrapped_call_impl")
        owner = getattr(function, "__self__", None) if is_module_call else function
        if isinstance(owner, torch.nn.Module):
            return self._names.func_id(owner)
        named = function if hasattr(function, "__qualname__") else type(function)
        return func_id(str(named.__module__), named.__qualname__)

    def _note_devices(self, variables: Variables) -> None:
        given = variables()
        values = given["args"], given["kwargs"], given.get("result")
        with torch._C.DisableTorchFunction():
            for device in self._accelerator.of(list(nested_tensors(values))):
                self._accelerator.use(device)

    def _is_measuring(self) -> bool:
        return get_ident() == self._thread
