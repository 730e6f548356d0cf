"""Tells which libraries a test uses, for the case that one of them could not be hooked."""

import inspect
from collections.abc import Iterable
from itertools import islice
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any

from pytest_halprof.backends.patching import instance_attributes
from pytest_halprof.measure.frame_variables import read_locals

_MOST_MEMBERS = 32


class LibraryUse:
    def __init__(self, measured: object) -> None:
        self.packages = {_package_of(getattr(measured, "__self__", measured))}
        self.is_thorough = False
        """Whether to look inside variables too, for a library that runs no Python code."""

    def note(self, frame: FrameType, is_users: bool) -> None:
        """Call this the first time that a piece of code runs."""
        code, namespace = frame.f_code, frame.f_globals
        if not is_users:
            self.packages.add(str(namespace.get("__name__", "")).partition(".")[0])
            # Generated code has no module, but it imports the library that made it.
            if not code.co_filename.startswith("<"):
                return
        values = [namespace[name] for name in code.co_names if name in namespace]
        if self.is_thorough and code.co_flags & inspect.CO_OPTIMIZED:
            values += read_locals(frame).values()
        self._note_values(values, depth=3 if self.is_thorough else 0)

    def _note_values(self, values: Iterable[Any], depth: int) -> None:
        for value in values:
            self.packages.add(_package_of(value))
            if depth and type(value) is not ModuleType:
                self._note_values(list(islice(_members(value), _MOST_MEMBERS)), depth - 1)


def _members(value: Any) -> Iterable[object]:
    if type(value) in (list, tuple):
        return list(value[:_MOST_MEMBERS])
    return (value if type(value) is dict else instance_attributes(value)).values()


def _package_of(value: object) -> str:
    """Where a module, class, function or instance comes from. Runs none of the user's code."""
    if type(value) is ModuleType:
        name: object = vars(value).get("__name__")
    elif type(value) in (FunctionType, BuiltinFunctionType) or issubclass(type(value), type):
        name = value.__module__
    else:
        name = type(value).__module__
    return str(name).partition(".")[0]
