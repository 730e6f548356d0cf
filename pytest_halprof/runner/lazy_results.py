"""Recognizes a result whose work has not been done yet."""

import inspect
import sys
from collections.abc import AsyncGenerator, Coroutine, Iterable
from itertools import islice
from types import GeneratorType
from typing import Any

_MOST_MEMBERS = 8
_LAZY_CLASSES = ("callable_iterator", "IMapIterator", "IMapUnorderedIterator")
_LAZY_PACKAGES = ("itertools", "dask")


def warning_if_lazy(result: Any) -> str | None:
    """Looks at the result and, in a tuple, list or dict, its members. Consumes nothing."""
    values = result, *islice(_members(result), _MOST_MEMBERS)
    for name in (type(value).__name__ for value in values if _is_lazy(value)):
        return (
            f"The callable returned {'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}, whose "
            "work is not measured. Consume it, or wait for it, inside the call."
        )
    return None


def _members(result: Any) -> Iterable[Any]:
    for container in (tuple, list):
        if issubclass(type(result), container):
            return container.__iter__(result)
    return dict.values(result) if issubclass(type(result), dict) else ()


def _is_lazy(value: Any) -> bool:
    cls = type(value)
    if cls is GeneratorType:
        return inspect.getgeneratorstate(value) != inspect.GEN_CLOSED
    if issubclass(cls, getattr(sys.modules.get("concurrent.futures"), "Future", ())):
        return not value.done()
    if cls.__module__ == "multiprocessing.pool" and hasattr(cls, "ready"):
        return not value.ready()
    if cls.__name__ in _LAZY_CLASSES or str(cls.__module__).partition(".")[0] in _LAZY_PACKAGES:
        return True
    return issubclass(cls, (map, filter, zip, enumerate, AsyncGenerator, Coroutine))
