"""Helpers for setting hooks. Like `extended`, they may change between releases."""

import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

_this_thread = threading.local()


class Place(NamedTuple):
    """Somewhere that holds a reference."""

    get: Callable[[], object]
    set: Callable[[Any], None]


def attribute(owner: object, name: str) -> Place:
    return Place(partial(vars(owner).get, name), partial(setattr, owner, name))


def instance_attributes(value: object) -> dict[str, Any]:
    """An instance's own attributes, read without running its `__getattr__`."""
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return attributes if type(attributes) is dict else {}


def try_at_each_event(attempt: Callable[[], bool]) -> None:
    """Retries at each of this thread's calls and returns, unless the thread has a profiler."""
    if sys.getprofile() is None:
        _this_thread.attempt = attempt
        sys.setprofile(make_attempt)


def make_attempt(*event: object) -> None:
    """The profile hook of `try_at_each_event`. A tracker may replace it, ending the attempts."""
    if _this_thread.attempt() and sys.getprofile() is make_attempt:
        sys.setprofile(None)
