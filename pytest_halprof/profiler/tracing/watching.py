"""Runs a back end's code at the start and end of a library function that it watches."""

import sys
from contextlib import ExitStack
from functools import partial
from types import FrameType

from pytest_halprof.backend_api.extended import Watcher
from pytest_halprof.profiler.naming.frame_variables import read_locals
from pytest_halprof.profiler.thread_state import ProfilerLock, ThreadState
from pytest_halprof.profiler.tracing.funcs import Func, Funcs

__tracebackhide__ = True


class Watching:
    def __init__(self, funcs: Funcs, lock: ProfilerLock) -> None:
        self._funcs, self._lock = funcs, lock

    def enter(self, state: ThreadState, func: Func, watcher: Watcher) -> None:
        is_hidden = state.depth or (state.opaque and not func.sees_opaque)
        with self._lock:
            state.watching.append(stack := ExitStack())
            if not is_hidden:
                stack.enter_context(watcher(partial(read_locals, self._frame_of(func))))

    def leave(self, state: ThreadState) -> None:
        with self._lock:
            if state.watching:
                state.watching.pop().close()

    def _frame_of(self, func: Func) -> FrameType:
        frame = sys._getframe()
        while self._funcs.tracked.get(id(frame.f_code)) is not func and frame.f_back:
            frame = frame.f_back
        return frame
