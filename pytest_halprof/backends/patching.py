"""Reversible changes to a library's functions and classes."""

import ctypes
import gc
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType
from typing import Any, NamedTuple

from pytest_halprof.errors import HookError


class Place(NamedTuple):
    """Somewhere that holds a reference."""

    get: Callable[[], object]
    set: Callable[[Any], None]


def attribute(owner: object, name: str) -> Place:
    return Place(partial(vars(owner).get, name), partial(setattr, owner, name))


def places_holding(value: object) -> Iterator[Place]:
    """Every variable, closure and attribute that holds `value`. This walks the whole heap."""
    for holder in gc.get_referrers(value):
        if type(holder) is CellType:
            yield Place(partial(_cell_contents, holder), partial(setattr, holder, "cell_contents"))
            continue
        namespace = holder if type(holder) is dict else instance_attributes(holder)
        # No comprehension: on Python 3.11 it would put `value` in a cell, which is a holder too.
        for key, held in list(namespace.items()):
            if held is value:
                yield Place(partial(namespace.get, key), partial(namespace.__setitem__, key))


def _cell_contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def instance_attributes(value: object) -> dict[str, Any]:
    """An instance's own attributes, read without running its `__getattr__`."""
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return attributes if type(attributes) is dict else {}


class FastConstructor:
    """Switches off a class's vectorcall shortcut, which skips a patched `__init__`.

    nanobind gives its classes one. Python has no call to clear it, so we ask the interpreter for
    the pointer, find that value inside the type object, and confirm the change the same way.
    """

    def __init__(self, cls: type) -> None:
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)
        self._current = partial(prototype(("PyVectorcall_Function", ctypes.pythonapi)), cls)
        self._pointer = self._current()
        words = type(cls).__basicsize__ // ctypes.sizeof(ctypes.c_void_p)
        self._words = (ctypes.c_void_p * words).from_address(id(cls))
        self._indices = [i for i in range(words) if self._words[i] == self._pointer]
        self._name = cls.__name__

    def switch_off(self) -> None:
        if self._pointer is None:
            return
        if len(self._indices) == 1:
            self._words[self._indices[0]] = None
        if self._current() is not None:
            raise HookError(f"the constructor of {self._name} cannot be intercepted")

    def restore(self) -> None:
        if self._pointer is not None and len(self._indices) == 1:
            self._words[self._indices[0]] = self._pointer
