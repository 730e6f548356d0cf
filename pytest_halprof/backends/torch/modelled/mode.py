"""Passes this thread's ops to a handler, so that they compute what they would without it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pytest_halprof.backends.torch.ops import has_kernel

__tracebackhide__ = True

Handler = Callable[[Any, Sequence[Any], dict[str, Any]], Any]

_C, _KEY = torch._C, torch._C.DispatchKey
# An op's kernel for one of these has run by now, and would exclude its key for the op's parts.
_WRAPPERS = [key for name, key in _KEY.__members__.items() if name.startswith("Autocast")]
_WRAPPERS.append(_KEY.ADInplaceOrView)
_TRACING_MODES = list(_C._TorchDispatchModeKey.__members__.values())


class Mode(TorchDispatchMode):  # type: ignore[misc]
    """It is never entered with `with`, which sets flags that torch.compile reads on any thread."""

    supports_higher_order_operators = True

    handler: Handler | None = None
    """Set during a tracked call."""
    when_idle: Callable[[], None] | None = None
    """Called for an op at any other time."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Else torch.compile would fall back to eager, for good."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """`hide_from_compiler` does that without importing the compiler."""
        return False

    def __torch_dispatch__(
        self, op: Any, types: Sequence[Any], args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # PyTorch has switched these off, and a kernel that makes a lazy conjugate needs them.
        _C._dispatch_tls_set_dispatch_key_excluded(_KEY.Conjugate, False)
        _C._dispatch_tls_set_dispatch_key_excluded(_KEY.Negative, False)
        if (handler := self.handler) is None:
            if self.when_idle is not None:
                self.when_idle()
            return op(*args, **kwargs)
        has_modes_below = _C._len_torch_dispatch_stack() > 0
        if has_modes_below and any(map(_C._get_dispatch_mode, _TRACING_MODES)):
            return op(*args, **kwargs)
        if any(cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for cls in types):
            # A subclass then runs ops on the plain tensors inside it, and we see those.
            if not has_modes_below and isinstance(op, torch._ops.OpOverload):
                return NotImplemented
            return op(*args, **kwargs)
        return handler(op, args, kwargs)

    def in_parts(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Runs a composite op as PyTorch would, and handles each of its parts."""
        with ExitStack() as stack:
            stack.enter_context(torch.overrides.enable_reentrant_dispatch())
            for key in _WRAPPERS:
                if not _C._dispatch_tls_is_dispatch_key_excluded(key) and has_kernel(op, key):
                    stack.enter_context(_C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(key)))
            _C._push_on_torch_dispatch_stack(self)
            stack.callback(_C._pop_torch_dispatch_stack, None)
            return op._op_dk(_KEY.CompositeImplicitAutograd, *args, **kwargs)

    @contextmanager
    def active(self) -> Iterator[None]:
        leave = self.enter()
        try:
            yield
        finally:
            leave()

    @contextmanager
    def suspended(self) -> Iterator[None]:
        was_active = self.is_active()
        self._remove()
        try:
            yield
        finally:
            if was_active:
                self._push()

    def enter(self) -> Callable[[], None]:
        """Returns what undoes it. Call that on the same thread."""
        uploaded_by_op = _C._only_lift_cpu_tensors()
        _C._set_only_lift_cpu_tensors(True)
        self._push()

        def leave() -> None:
            self._remove()
            _C._set_only_lift_cpu_tensors(uploaded_by_op)

        return leave

    def is_active(self) -> bool:
        modes = map(_C._get_dispatch_stack_at, range(_C._len_torch_dispatch_stack()))
        return self in modes

    def _push(self) -> None:
        """Under the user's modes: leaving one of those pops whatever is on top."""
        above = [_C._pop_torch_dispatch_stack(None) for _ in range(_C._len_torch_dispatch_stack())]
        for mode in (self, *reversed(above)):
            _C._push_on_torch_dispatch_stack(mode)

    def _remove(self) -> None:
        """The call may have left a mode of its own on top."""
        above = []
        while self.is_active():
            above.append(_C._pop_torch_dispatch_stack(None))
        for mode in reversed(above[:-1]):
            _C._push_on_torch_dispatch_stack(mode)


MODE = Mode()


def has_any_mode() -> bool:
    return bool(_C._len_torch_dispatch_stack())


@contextmanager
def uploading_by_op(is_on: bool) -> Iterator[None]:
    """While it is on, torch.tensor(device=) uploads by an op that a mode sees."""
    before = _C._only_lift_cpu_tensors()
    _C._set_only_lift_cpu_tensors(is_on)
    try:
        yield
    finally:
        _C._set_only_lift_cpu_tensors(before)
