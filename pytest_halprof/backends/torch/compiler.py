"""Counts torch.compile's compiles and graphs, and keeps it from compiling our own code."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from traceback import walk_stack
from types import CellType, CodeType, FunctionType
from typing import Any

import torch

from pytest_halprof.backend_api.extended import ExtendedRecorder, Variables
from pytest_halprof.backends.torch.versions import release

__tracebackhide__ = True

_UNTRACED_CALL = "torch._dynamo.eval_frame", "DisableContext.__call__.<locals>._fn"
_COMPILE_ID = re.compile(r"^\d+/\d+: ")
_IS_A_GRAPH = "do not trace Dynamo-compiled graph"


class Compiles:
    def __init__(self, recorder: ExtendedRecorder) -> None:
        self._recorder = recorder
        self._compiled = _graphs_compiled()
        self._failures = _guard_failures()

    def watch(self) -> None:
        self._recorder.watch(*_UNTRACED_CALL, self._untraced_call, sees_opaque=True)

    def note(self) -> None:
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

    @contextmanager
    def _untraced_call(self, variables: Variables) -> Iterator[None]:
        if self._recorder.is_counting:
            self._recorder.count("graphs", _is_a_graph(variables()))
        yield


def _is_a_graph(given: Mapping[str, Any]) -> bool:
    if release() >= (2, 8):
        return getattr(given.get("self"), "msg", "") == _IS_A_GRAPH
    # Before PyTorch 2.8, a graph is known only by its name in the code that Dynamo has written.
    for frame, _ in walk_stack(sys._getframe()):
        if names := [name for name in frame.f_code.co_names if name.startswith("__compiled_fn")]:
            graphs = (getattr(each, "forward", each) for each in map(frame.f_globals.get, names))
            return any(getattr(graph, "__wrapped__", None) is given["fn"] for graph in graphs)
    return False


def _graphs_compiled() -> int:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("unique_graphs", 0))


def _guard_failures() -> dict[CodeType, list[Any]]:
    failures = getattr(sys.modules.get("torch._dynamo.utils"), "guard_failures", {})
    return {code: list(reasons) for code, reasons in failures.items()}


def hide_from_compiler(codes: Iterable[CodeType]) -> None:
    """Inside a compiled function, it would compile these too, and all that they call."""
    frames = torch._C._dynamo.eval_frame
    for code in codes:
        if hasattr(frames, "set_code_exec_strategy"):
            skip = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
        else:
            _hide_by_a_call(code)


def _hide_by_a_call(code: CodeType) -> None:
    """PyTorch 2.6 takes this only as its answer about a call. With no arguments, ours fails."""
    frames = torch._C._dynamo.eval_frame
    cells = tuple(CellType() for _ in code.co_freevars)
    function = FunctionType(code, {"__name__": __name__}, closure=cells)
    with suppress(NameError, AttributeError, TypeError):
        before = frames.set_eval_frame(lambda *_: frames.skip_code_recursive_flag)
        try:
            function(*[None] * code.co_argcount)
        finally:
            frames.set_eval_frame(before)
