"""Tells a result whose work has not been done yet."""

import inspect
import sys
from collections.abc import AsyncGenerator, Coroutine
from itertools import islice
from types import GeneratorType
from typing import Any

_MOST_MEMBERS = 8
_LAZY_PACKAGES = ("itertools", "dask")


def warning_if_lazy(result: Any) -> str | None:
    """Also for a member of a tuple, list or dict. Consumes nothing."""
    members = result.values() if type(result) is dict else result
    values = result, *islice(members if type(result) in (tuple, list, dict) else (), _MOST_MEMBERS)
    for name in (type(value).__name__ for value in values if _is_lazy(value)):
        return (
            f"The callable returned {'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}, whose "
            "work is not measured. Consume it, or wait for it, inside the call."
        )
    return None


def _is_lazy(value: Any) -> bool:
    cls = type(value)
    if cls is GeneratorType:
        return inspect.getgeneratorstate(value) != inspect.GEN_CLOSED
    if issubclass(cls, getattr(sys.modules.get("concurrent.futures"), "Future", ())):
        return not value.done()
    if str(cls.__module__).partition(".")[0] in _LAZY_PACKAGES:
        return True
    return issubclass(cls, (map, filter, zip, enumerate, AsyncGenerator, Coroutine))
