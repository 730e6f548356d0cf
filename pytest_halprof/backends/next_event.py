"""Runs something on this thread once it has left the code that it is in now."""

import sys
import threading
from collections.abc import Callable

_this_thread = threading.local()


def try_at_each_event(attempt: Callable[[], bool]) -> None:
    """At every call and return, until it succeeds. Not on a thread that has a profiler."""
    if sys.getprofile() is None:
        _this_thread.attempt = attempt
        sys.setprofile(make_attempt)


def make_attempt(*event: object) -> None:
    """A tracked call may take this off a thread, and the attempt is then dropped."""
    if _this_thread.attempt() and sys.getprofile() is make_attempt:
        sys.setprofile(None)
