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

from pytest_halprof.backends.protocol import Sink, Variables
from pytest_halprof.backends.torch.backward import BackwardPass, Call, ForwardCalls
from pytest_halprof.backends.torch.module_names import ModuleNames, uncompiled
from pytest_halprof.backends.torch.tensors import nested_tensors
from pytest_halprof.backends.torch.versions import MODULE_CALL
from pytest_halprof.model.names import func_id, func_spellings

__tracebackhide__ = True

_COMPILED_CALL = "torch._dynamo.eval_frame", "_TorchDynamoContext.__call__.<locals>.compile_wrapper"
_BACKWARD = "torch.autograd.graph", "_engine_run_backward"
_STEP = "torch.optim.optimizer", "Optimizer.profile_hook_step.<locals>.wrapper"
_OTHER_THREAD = (
    "PyTorch ran on a worker thread, whose ops and copies are not counted. Their time is. "
    "Measure that part on the test's thread."
)


class Stages:
    def __init__(self, sink: Sink, use_devices_of: Callable[[list[Any]], bool]) -> None:
        self._sink, self._use_devices_of = sink, use_devices_of
        self._thread = get_ident()
        self.compiled_depth = 0
        """How many compiled regions the measuring thread is in."""
        self.begin_round()

    def begin_round(self) -> None:
        """Each round may have a new model, which must get the names of the last."""
        self._names = ModuleNames(self._sink.values_in_scope)
        self._forward = ForwardCalls()

    def watch(self) -> None:
        self._sink.watch(*MODULE_CALL, self._module)
        self._sink.watch(*_COMPILED_CALL, self._compiled)
        self._sink.watch(*_BACKWARD, self._backward)
        self._sink.watch(*_STEP, self._step)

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
            if self._is_measuring() and not getattr(compiler, "compiled_autograd_enabled", False):
                # The nodes then run on this thread, under its funcs, and in the same order.
                stack.enter_context(torch.autograd.set_multithreading_enabled(False))
                nodes = BackwardPass(self._sink, self._func)
                stack.enter_context(nodes.following(variables()["t_outputs"], self._forward))
            yield

    @contextmanager
    def _forward_call(
        self, identity: str, is_compiled: bool, variables: Variables
    ) -> Iterator[None]:
        is_measuring = self._is_measuring()
        # Here no op may tell us of the device.
        is_unseen = is_compiled or not is_measuring
        if is_unseen and self._uses_device(variables) and not is_measuring:
            self._sink.warn(_OTHER_THREAD)
        call = Call(identity, is_compiled)
        with (
            self._func(identity, is_compiled),
            self._forward.calling(call) if is_measuring else nullcontext(),
        ):
            yield
            if is_unseen:
                self._uses_device(variables)

    @contextmanager
    def _func(self, identity: str, is_compiled: bool) -> Iterator[None]:
        if is_compiled and not identity.endswith(".backward"):
            self._sink.blind_spot(
                f"torch cannot see inside {func_spellings(identity)[0]}, which is compiled: it is "
                "one func, and only copies that it leaves to eager ops are counted"
            )
        step = int(is_compiled and self._is_measuring())
        self.compiled_depth += step
        try:
            with self._sink.func(identity, is_opaque=is_compiled):
                yield
        finally:
            self.compiled_depth -= step

    def _compiled_id(self, function: Any) -> str:
        """A function's is the one that it has when it is not compiled."""
        function = inspect.unwrap(function)
        is_module_call = getattr(function, "__name__", "") in ("_call_impl", "_wrapped_call_impl")
        owner = getattr(function, "__self__", None) if is_module_call else function
        if isinstance(owner, torch.nn.Module):
            return self._names.func_id(owner)
        named = function if hasattr(function, "__qualname__") else type(function)
        return func_id(str(named.__module__), named.__qualname__)

    def _uses_device(self, variables: Variables) -> bool:
        given = variables()
        values = given["args"], given["kwargs"], given.get("result")
        return self._use_devices_of(list(nested_tensors(values)))

    def _is_measuring(self) -> bool:
        return get_ident() == self._thread
