"""Puts the dispatch mode on worker threads. Only a thread itself can enter or leave a mode."""

import threading
from collections.abc import Callable

from pytest_halprof.backend_api.patching import try_at_each_event
from pytest_halprof.backends.torch.modelled.mode import MODE

__tracebackhide__ = True

# Not by measurement, since a thread may outlive one with the mode still on it.
_this_thread = threading.local()


class _Entered:
    """Leaves the mode when it is dropped, also at the end of its thread.

    PyTorch would release the mode later than that, and abort if Python were exiting by then.
    """

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._leave: Callable[[], None] | None = MODE.enter()

    def leave(self, get_ident: Callable[[], int] = threading.get_ident) -> None:
        leave, self._leave = self._leave, None
        if leave is not None and get_ident() == self._thread:
            leave()

    __del__ = leave


def has_mode() -> bool:
    return hasattr(_this_thread, "entered")


def enter() -> None:
    if not (has_mode() or MODE.is_active()):
        _this_thread.entered = _Entered()


def leave() -> None:
    if has_mode():
        vars(_this_thread).pop("entered").leave()


def leave_after_this_op() -> None:
    """For a thread that has outlived the call. PyTorch puts the mode back as each op ends."""
    if has_mode():
        try_at_each_event(_leave_if_it_is_back)


def _leave_if_it_is_back() -> bool:
    is_back = MODE.is_active()
    if is_back and MODE.handler is None:  # Or the next tracked call has begun, and relies on it.
        leave()
    return is_back
