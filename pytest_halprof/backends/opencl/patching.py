"""Reaches the references and the constructor shortcut that would bypass a hook."""

import ctypes
import gc
from collections.abc import Iterator
from functools import partial
from types import CellType

from pytest_halprof.backend_api import HookError
from pytest_halprof.backend_api.patching import Place, instance_attributes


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
