"""Attributes each node of a backward pass to the modules whose forward made it."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from pytest_halprof.backend_api.extended import ExtendedRecorder

__tracebackhide__ = True


@dataclass(frozen=True, eq=False)
class Call:
    func_id: str
    is_compiled: bool


Calls = tuple[Call, ...]
"""The module calls that are running, outermost first."""


class ForwardCalls:
    """Autograd numbers a thread's nodes in order, so a number tells which calls were open."""

    def __init__(self) -> None:
        self._starts, self._open = [0], [Calls()]

    @contextmanager
    def calling(self, call: Call) -> Iterator[None]:
        outer = self._open[-1]
        self._from_now((*outer, call))
        try:
            yield
        finally:
            self._from_now(outer)

    def around(self, node: Any) -> Calls:
        return self._open[bisect_right(self._starts, node._sequence_nr()) - 1]

    def _from_now(self, calls: Calls) -> None:
        number = torch.autograd._get_sequence_nr()
        if number == self._starts[-1]:
            self._open[-1] = calls
        else:
            self._starts.append(number)
            self._open.append(calls)


class BackwardPass:
    def __init__(
        self,
        recorder: ExtendedRecorder,
        func: Callable[[str, bool], AbstractContextManager[object]],
    ) -> None:
        self._recorder, self._func = recorder, func
        self._open: list[tuple[Call, ExitStack]] = []

    @contextmanager
    def following(self, roots: Iterable[Any], forward: ForwardCalls) -> Iterator[None]:
        """Hooks on nodes, unlike those on modules, add nothing to the graph."""
        handles = [
            node.register_prehook(partial(self._before, forward.around(node)))
            for node in _nodes(roots)
        ]
        try:
            yield
        finally:
            for handle in handles:
                handle.remove()
            self._switch_to(())

    def _before(self, calls: Calls, gradients: object) -> None:
        with self._recorder.lock:
            self._switch_to(calls)

    def _switch_to(self, calls: Calls) -> None:
        while (depth := len(self._open)) and self._open[-1][0] not in calls[depth - 1 : depth]:
            self._open.pop()[1].close()
        for call in calls[len(self._open) :]:
            self._open.append((call, stack := ExitStack()))
            stack.enter_context(self._func(f"{call.func_id}.backward", call.is_compiled))


def _nodes(roots: Iterable[Any]) -> set[Any]:
    """The graph's nodes, less those that add to a `.grad`: they run right after their input."""
    pending = [root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots]
    found = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in found and node.next_functions:
            found.add(node)
            pending += (following for following, _ in node.next_functions)
    return found
