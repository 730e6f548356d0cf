"""What the other threads are running."""

import gc
import sys
from threading import get_ident
from traceback import walk_stack
from types import FrameType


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
