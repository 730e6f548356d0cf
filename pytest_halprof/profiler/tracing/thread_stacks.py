"""What the other threads are running."""

import gc
import sys
from threading import get_ident
from traceback import walk_stack
from types import CodeType, FrameType

_IDLE_WORKER = "concurrent.futures.thread", "_worker"


def other_stacks() -> dict[int, list[FrameType]]:
    """Each thread's frames, innermost first."""
    # Python 3.11 deadlocks if a collection frees a threading.local during this call.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        tops = sys._current_frames()
    finally:
        if was_collecting:
            gc.enable()
    del tops[get_ident()]
    return {thread: [frame for frame, _ in walk_stack(top)] for thread, top in tops.items()}


def busy_threads() -> dict[int, list[CodeType]]:
    """The code on each one's stack. An executor's idle worker is not busy: its next job is seen."""
    return {
        thread: [frame.f_code for frame in stack]
        for thread, stack in other_stacks().items()
        if (stack[0].f_globals.get("__name__"), stack[0].f_code.co_name) != _IDLE_WORKER
    }
