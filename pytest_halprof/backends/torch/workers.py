"""Puts the dispatch mode on worker threads. Only a thread itself can enter or leave a mode."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pytest_halprof.backends.protocol import Sink
from pytest_halprof.backends.torch.mode import Mode
from pytest_halprof.model.names import DIRECTIONS

__tracebackhide__ = True

_PATIENCE_S = 2
_SIGNS_OF_OPS = {"torch", "to", "cpu", "cuda", "xpu", "copy_", "item", "tolist", "float", "bool"}
_IN_A_LOOP = (
    "Another thread was already inside {} as the call began, and the PyTorch ops and copies on "
    "that function's own lines are not counted. Move them into a function that it calls."
)
_FOR_A_CUSTOM_OP = (
    "A custom op seems to wait for another thread, whose PyTorch ops and copies are not counted."
)


class _ThreadState(threading.local):
    leave: Callable[[], None] | None = None


class Workers:
    def __init__(self, sink: Sink, mode: Mode) -> None:
        self._sink, self._mode = sink, mode
        self._state = _ThreadState()
        self._loops: set[str] = set()
        self._no_custom_op = threading.Event()
        self._no_custom_op.set()
        self._patience = _PATIENCE_S

    @property
    def has_mode(self) -> bool:
        return self._state.leave is not None

    def enter(self) -> None:
        if not (self.has_mode or self._mode.is_active()):
            self._state.leave = self._mode.enter()

    def leave(self) -> None:
        leave, self._state.leave = self._state.leave, None
        if leave is not None:
            leave()

    def leave_after_this_op(self) -> None:
        """For a thread that has outlived the call. PyTorch puts the mode back as each op ends."""

        def leave_once_it_is_back(*_: object) -> None:
            if self._mode.is_active():
                sys.setprofile(None)
                self.leave()

        if self.has_mode and sys.getprofile() is None:
            sys.setprofile(leave_once_it_is_back)

    def find_loops(self) -> None:
        """A function that is running already gives no event at which to enter the mode."""
        running = self._sink.code_on_other_threads()
        self._loops = {code.co_qualname for code in running if _SIGNS_OF_OPS & {*code.co_names}}

    def report_loops(self) -> None:
        for name in sorted(self._loops):
            self._report(_IN_A_LOOP.format(name))

    @contextmanager
    def custom_op(self) -> Iterator[None]:
        self._no_custom_op.clear()
        try:
            yield
        finally:
            self._no_custom_op.set()

    def can_take_turn(self) -> bool:
        """Not if a custom op has the turn and may be waiting for this thread."""
        if self._no_custom_op.wait(self._patience):
            return True
        self._patience = 0
        self._report(_FOR_A_CUSTOM_OP)
        return False

    def _report(self, reason: str) -> None:
        self._sink.warn(reason)
        self._sink.unobserved(("kernel", *DIRECTIONS), reason, ())
