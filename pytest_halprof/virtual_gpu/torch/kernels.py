"""What runs in place of an op's entry under the CUDA dispatch key.

There it holds on every thread, and for the ops that other ops call. The real entry runs first, and
makes its allocations, launches, copies and waits, none of which changes a value. Then the CPU's
values are stored in its results.
"""

import ctypes
import threading
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import torch
from torch._C._dynamo import eval_frame

from pytest_halprof.virtual_gpu import graphs, refusals, runtime
from pytest_halprof.virtual_gpu.torch import randomness
from pytest_halprof.virtual_gpu.torch.aliases import CPU, alias, keywords_on_cpu, leaves
from pytest_halprof.virtual_gpu.torch.host_code import READS, REPLACED, REWRITTEN, empty_results
from pytest_halprof.virtual_gpu.torch.values import Arguments, Values, is_number, number_type

__tracebackhide__ = True

_KEYS = torch._C.DispatchKey
_ABOVE_KERNELS = torch._C.DispatchKeySet(_KEYS.ADInplaceOrView)
for _name in ("Functionality", "Other", "NestedTensor"):
    _ABOVE_KERNELS = _ABOVE_KERNELS.add(getattr(_KEYS, f"Autograd{_name}"))
for _name in ("AutocastCPU", "AutocastCUDA", "Python", "PythonTLSSnapshot"):
    _ABOVE_KERNELS = _ABOVE_KERNELS.add(getattr(_KEYS, _name))
_below_modes = partial(torch._C._ExcludeDispatchKeyGuard, _ABOVE_KERNELS)
_no_overrides = torch._C.DisableTorchFunction

_library = runtime.quick_library()
_enter_op, _leave_op = _library.virtual_gpu_enter_op, _library.virtual_gpu_leave_op
_capture_count = runtime.capture_count()


class _Thread(threading.local):
    is_in_op = False


_this_thread = _Thread()


def kernel_for(op: Any) -> Callable[..., Any]:
    real = REWRITTEN.get(op.name()) or torch.library.get_kernel(op, "CUDA").call_boxed
    found: list[_Kernel] = []

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not found:  # Most ops are never called, and reading all their schemas is slow.
            found.append(_Kernel(op, real))
        with _no_overrides(), _below_modes():
            return found[0].run(keys, args, kwargs)

    # Between its graphs, torch.compile would trace any Python that it finds running.
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(kernel.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return kernel


class _Kernel:
    def __init__(self, op: Any, real: Callable[..., Any]) -> None:
        self._op, self._real, self._values = op, real, Values(op)
        name = op._schema.name.partition("::")[2]
        self._read = READS.get(name)
        self._replaced = REPLACED.get(name)
        self._is_copy = name == "copy_"
        self._sizes_others = name in ("nonzero", "_unique", "_unique2")
        self._has_results = any(not r.alias_info for r in op._schema.returns)

    def run(self, keys: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        values = self._values
        if self._is_copy and not is_number(args[1]) and args[0].is_cuda != args[1].is_cuda:
            return self._real(keys, *args, **kwargs)  # The runtime moves the values.
        # The outermost op gives the values. But these decide how much it launches and allocates.
        if _this_thread.is_in_op and not (self._sizes_others or self._replaced):
            return self._real(keys, *self._with_tensors(args), **kwargs)
        stream = _captured_stream() if _capture_count.value else None
        source = None
        if values.is_random:
            source = randomness.cuda_generator(values.given("generator", args, kwargs))
            if stream is None and source.device.type == "cuda":
                randomness.reseed(source)
        # The host code may resize what it writes, and so move it, with a copy that has no effect.
        cpu_args = values.positional(args)
        storages = _storages(kwargs[name] for name in values.outs) if values.outs else ()
        result, computed = self._run_host_code_or_stand_in(keys, args, kwargs, stream)
        for storage, address, size in storages:
            if storage.data_ptr() != address:
                ctypes.memmove(storage.data_ptr(), address, size)
        outputs = [kwargs[name] for name in values.outs] if values.outs else result
        if stream is not None:
            self._record(stream, values.arguments(args, kwargs), outputs, source)
            return result
        if computed is None:
            computed = self._compute(args, cpu_args, kwargs)
        if values.outs:
            self._store(outputs, computed)
            return result
        return self._store(result, computed) if self._has_results else result

    def _run_host_code_or_stand_in(
        self, keys: Any, args: Any, kwargs: dict[str, Any], stream: int | None
    ) -> tuple[Any, Any]:
        """The result, and its values if they had to be computed already."""
        values = self._values
        if self._replaced:
            return self._replaced(values, args, kwargs)
        if self._read and stream is None:
            computed = values.compute(*values.arguments(args, kwargs))
            return self._run_host_code(keys, args, kwargs, self._read(computed)), computed
        try:
            return self._run_host_code(keys, args, kwargs, 0), None
        except (RuntimeError, IndexError, ValueError) as error:
            return self._recover(error, args, kwargs, stream)

    def _compute(self, args: Any, cpu_args: list[Any], kwargs: dict[str, Any]) -> Any:
        """`cpu_args` are from before the host code ran."""
        resized = [at for at in self._values.changed_places if args[at].shape != cpu_args[at].shape]
        for place in resized:
            cpu_args[place] = cpu_args[place].clone()
        computed = self._values.compute(cpu_args, keywords_on_cpu(kwargs))
        for place in resized:
            self._store(args[place], cpu_args[place])
        return computed

    def _with_tensors(self, args: Any) -> Any:
        places = self._values.tensor_places
        for place in places:
            if is_number(args[place]):
                args = (*args[:place], _one(number_type(args, places, place)), *args[place + 1 :])
        return args

    def _run_host_code(self, keys: Any, args: Any, kwargs: dict[str, Any], answer: int) -> Any:
        if _enter_op(answer):
            refusals.raise_if_untold()
        was_in_op, _this_thread.is_in_op = _this_thread.is_in_op, True
        try:
            return self._real(keys, *self._with_tensors(args), **kwargs)
        finally:
            _this_thread.is_in_op = was_in_op
            _leave_op()

    def _recover(
        self, error: Exception, args: Any, kwargs: dict[str, Any], stream: Any
    ) -> tuple[Any, Any]:
        """What host code reads is no real value, so if it then fails, the CPU decides."""
        if stream is not None or not _library.virtual_gpu_op_has_read():
            if "INTERNAL ASSERT" in str(error):
                raise refusals.refuse(f"the op {self._op}", "its CUDA code failed") from error
            raise error
        computed = self._values.compute(*self._values.arguments(args, kwargs))
        given = [kwargs[name] for name in self._values.outs]
        if given or not self._has_results:
            return tuple(given) if len(given) > 1 else (*given, *args)[0], computed
        device = next(x.device for x in leaves(args) if getattr(x, "is_cuda", False))
        return empty_results(computed, device), computed

    def _store(self, result: Any, computed: Any) -> Any:
        """None among the computed values keeps what the host code gave."""
        if isinstance(result, torch.Tensor):
            if computed is not None:
                self._check_layout(result)
                if result.shape != computed.shape:  # It was sized by a value that was not there.
                    result.resize_(computed.shape)
                (alias(result) if result.is_cuda else result).copy_(computed)
            return result
        if isinstance(result, tuple | list):
            return type(result)(self._store(*pair) for pair in zip(result, computed, strict=True))
        return result if result is None or computed is None else computed

    def _check_layout(self, result: Any) -> None:
        if result.is_nested:
            remedy = "If nn.TransformerEncoder made it, pass enable_nested_tensor=False."
            raise refusals.refuse(f"the op {self._op}", "its result is a nested tensor", remedy)
        if result.is_quantized or result.layout is not torch.strided:
            raise refusals.refuse(f"the op {self._op}", "its result is sparse or quantized")

    def _record(self, stream: int, arguments: Arguments, outputs: Any, source: Any) -> None:
        """Holds addresses and no tensor, as a real graph does."""
        args, kwargs = arguments
        args = [x.clone() if _is_host_tensor(x) else x for x in args]
        stores = self._has_results or self._values.outs
        places = [alias(x) if getattr(x, "is_cuda", False) else None for x in leaves(outputs)]
        salt = 1 + graphs.tasks_so_far(stream)

        def task() -> None:
            with _no_overrides(), _below_modes():
                if source is not None:
                    randomness.reseed(source, salt)
                computed = self._values.compute(args, kwargs)
                for place, value in zip(places, leaves(computed), strict=True) if stores else ():
                    if place is not None and value is not None:
                        if place.shape != value.shape:
                            raise refusals.refuse(f"the op {self._op} in a CUDA graph")
                        place.copy_(value)

        graphs.record(stream, task)


def _storages(outputs: Iterable[Any]) -> list[tuple[Any, int, int]]:
    found = (x.untyped_storage() for x in leaves(list(outputs)) if x.is_cuda and not x.is_sparse)
    return [(storage, storage.data_ptr(), storage.nbytes()) for storage in found]


def _is_host_tensor(value: Any) -> bool:
    """A kernel gets such a scalar by value."""
    return isinstance(value, torch.Tensor) and value.untyped_storage().nbytes() <= 16


def _captured_stream() -> int | None:
    stream: int = torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice())
    return stream if _library.virtual_gpu_capture_of(stream) else None


@cache
def _one(dtype: Any) -> Any:
    return torch.ones((), dtype=dtype, device=CPU)
