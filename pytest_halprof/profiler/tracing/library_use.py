"""Tells which libraries a call uses: one may have failed to be hooked, or have no back end."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from traceback import walk_stack
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any

from pytest_halprof.backend_api import BackendSpec
from pytest_halprof.backend_api.patching import instance_attributes
from pytest_halprof.import_watch import imported_library
from pytest_halprof.profiler.naming.frame_variables import read_locals
from pytest_halprof.profiler.tracing.user_code import UserCode

_MOST_MEMBERS = 32
_UNWATCHED = {
    "numba.cuda": "Numba's CUDA",
    "numba_cuda": "Numba's CUDA",
    "pyclesperanto": "pyclesperanto",
    "pycuda": "PyCUDA",
    "tensorflow": "TensorFlow",
    "triton": "Triton",
    "warp": "Warp",
    "wgpu": "wgpu",
}
"""GPU libraries that have no back end, by their packages."""


def has_unwatched_library() -> bool:
    return any(package in sys.modules for package in _UNWATCHED)


class LibraryUse:
    def __init__(self, measured: object, user_code: UserCode) -> None:
        self.packages: set[str] = set()
        self.unwatched: set[str] = set()
        self.counted: set[str] = set()
        """Those among them whose launches a back end counts."""
        self.is_thorough = False
        """Whether to look inside variables too, for a library that runs no Python code."""
        self._user_code = user_code
        # A test may use what it likes outside the callable. A `with` block has no such outside.
        stack = walk_stack(sys._getframe()) if measured is not None else ()
        self._callers = {id(frame.f_code) for frame, _ in stack}
        self._add([_module_of(getattr(measured, "__self__", measured))])

    def include(self, spec: BackendSpec) -> bool:
        return not self.packages.isdisjoint((spec.library, *spec.companions))

    def note_arguments(self, arguments: Iterable[object]) -> None:
        if self.is_thorough:
            self._add(_modules_of(arguments, depth=3))

    def note(self, frame: FrameType, is_users: bool) -> None:
        """Call this the first time that a piece of code runs."""
        code, namespace = frame.f_code, frame.f_globals
        if id(code) in self._callers:
            return
        if not is_users:
            self._add([str(namespace.get("__name__", ""))], frame)
            # Generated code has no module, but it imports the library that made it.
            if not code.co_filename.startswith("<"):
                return
        values = [namespace[name] for name in code.co_names if name in namespace]
        if self.is_thorough and code.co_flags & inspect.CO_OPTIMIZED:
            values += read_locals(frame).values()
        self._add(_modules_of(values, depth=3 if self.is_thorough else 0), frame)

    def _add(self, modules: Iterable[str], frame: FrameType | None = None) -> None:
        for module in set(modules):
            parts = module.split(".")
            self.packages.add(parts[0])
            package = parts[0] if parts[0] in _UNWATCHED else ".".join(parts[:2])
            name = _UNWATCHED.get(package)
            if name is None or name in self.unwatched or _is_importing(frame):
                continue
            if (library := imported_library(package)) and not self._is_namesake(library):
                self.unwatched.add(name)

    def _is_namesake(self, library: ModuleType) -> bool:
        """Many an imaging project has a warp.py of its own."""
        return library.__name__ == "warp" and self._user_code.includes(library.__file__ or "", "")


def _is_importing(frame: FrameType | None) -> bool:
    """Libraries import each other just to see whether they can."""
    stack = walk_stack(frame) if frame else ()
    return any(caller.f_code.co_name == "_find_and_load" for caller, _ in stack)


def _modules_of(values: Iterable[Any], depth: int) -> Iterator[str]:
    for value in values:
        yield _module_of(value)
        if depth and type(value) is not ModuleType:
            yield from _modules_of(list(islice(_members(value), _MOST_MEMBERS)), depth - 1)


def _members(value: Any) -> Iterable[object]:
    if type(value) in (list, tuple):
        return list(value[:_MOST_MEMBERS])
    return (value if type(value) is dict else instance_attributes(value)).values()


def _module_of(value: object) -> str:
    """Where a module, class, function or instance comes from. Runs none of the user's code."""
    if type(value) is ModuleType:
        name: object = vars(value).get("__name__")
    elif type(value) in (FunctionType, BuiltinFunctionType) or issubclass(type(value), type):
        name = value.__module__
    else:
        name = type(value).__module__
    return str(name)
