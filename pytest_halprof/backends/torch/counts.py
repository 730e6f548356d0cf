"""Counts PyTorch's explicit waits, its compiles, and the memory and bytes of its ops."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import CodeType
from typing import Any
from weakref import ref

from pytest_halprof.backend_api.extended import ExtendedRecorder, Variables
from pytest_halprof.backends.torch.tensors import is_dense, tensors_in

__tracebackhide__ = True

COUNTED = (
    *("waits", "pageable_copies", "launches", "peak_bytes", "kept_bytes", "op_bytes"),
    *("compiles", "first_compiles", "graphs"),
)
_WAITS = (
    *((f"torch.{name}", "synchronize") for name in ("accelerator", "cuda", "xpu", "mps")),
    *(
        (f"torch.{name}.streams", f"{cls}.synchronize")
        for name in ("cuda", "xpu")
        for cls in ("Stream", "Event")
    ),
)
_RANGES = (
    ("torch.autograd.profiler", "record_function.__enter__", "record_function.__exit__"),
    ("torch.cuda.nvtx", "range_push", "range_pop"),
)
_UNTRACED_CALL = "torch._dynamo.eval_frame", "DisableContext.__call__.<locals>._fn"
_COMPILE_ID = re.compile(r"^\d+/\d+: ")
_IS_A_GRAPH = "do not trace Dynamo-compiled graph"


class Counts:
    def __init__(self, recorder: ExtendedRecorder) -> None:
        self._recorder = recorder
        self._compiled = _graphs_compiled()
        self._failures = _guard_failures()
        self._storages: dict[int, tuple[int, Callable[[], None], ref[Any]]] = {}

    def watch(self) -> None:
        watch = partial(self._recorder.watch, sees_opaque=True)
        for module, name in _WAITS:
            watch(module, name, self._wait)
        for module, push, pop in _RANGES:
            watch(module, push, partial(self._push, module))
            watch(module, pop, self._pop)
        watch(*_UNTRACED_CALL, self._untraced_call)

    def close(self) -> None:
        self._storages.clear()

    def note_compiles(self) -> None:
        """Those since this was last called. They count if the recorder is counting."""
        before, self._compiled = self._compiled, _graphs_compiled()
        self._recorder.count("compiles", max(self._compiled - before, 0))
        if self._compiled != before:
            self._explain_recompiles()

    def _explain_recompiles(self) -> None:
        """With Dynamo's own reason. A warning is kept only in a counted call."""
        before, self._failures = self._failures, _guard_failures()
        for code, failures in self._failures.items():
            if len(failures) > len(before.get(code, ())):
                reason = _COMPILE_ID.sub("", str(failures[-1]).strip().partition("\n")[0])
                place = f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}"
                text = f"{code.co_name} ({place}) was compiled again, since this no longer held: "
                self._recorder.warn("recompile", text + " ".join(reason.split()))

    def note_op(self, inputs: list[Any], result: Any, is_kernel: bool) -> None:
        """An op's own scratch memory is not seen."""
        outputs = tensors_in(result if type(result) is tuple else (result,))
        inputs, outputs = ([t for t in side if _has_memory(t)] for side in (inputs, outputs))
        if is_kernel:
            self._recorder.count("op_bytes", sum(tensor.nbytes for tensor in (*inputs, *outputs)))
        given = {tensor.untyped_storage()._cdata for tensor in inputs}
        for storage in (tensor.untyped_storage() for tensor in outputs):
            key, size = storage._cdata, storage.nbytes()
            known = self._storages.get(key)
            if known[0] != size if known else key not in given:  # Resized, or new.
                self._release(key)
                dropped = ref(storage, partial(self._release, key))
                self._storages[key] = size, self._recorder.allocate(size), dropped

    def _release(self, key: int, reference: object = None) -> None:
        if known := self._storages.pop(key, None):
            known[1]()

    @contextmanager
    def _wait(self, variables: Variables) -> Iterator[None]:
        self._recorder.count("waits")
        yield

    @contextmanager
    def _untraced_call(self, variables: Variables) -> Iterator[None]:
        if self._recorder.is_counting:
            self._recorder.count(
                "graphs", getattr(variables().get("self"), "msg", "") == _IS_A_GRAPH
            )
        yield

    @contextmanager
    def _push(self, module: str, variables: Variables) -> Iterator[None]:
        given = variables()
        name = given["self"].name if "self" in given else given.get("msg")
        yield
        self._recorder.open_region(str(name), through=module)

    @contextmanager
    def _pop(self, variables: Variables) -> Iterator[None]:
        self._recorder.close_region()
        yield


def _has_memory(tensor: Any) -> bool:
    """On a device."""
    return is_dense(tensor) and not (tensor.is_cpu or tensor.is_meta or tensor._is_zerotensor())


def _graphs_compiled() -> int:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def _guard_failures() -> dict[CodeType, list[Any]]:
    failures = getattr(sys.modules.get("torch._dynamo.utils"), "guard_failures", {})
    return {code: list(reasons) for code, reasons in failures.items()}
