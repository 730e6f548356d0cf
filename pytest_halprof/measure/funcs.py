"""Sorts the code that runs into funcs, other code of the user's, and libraries."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from pytest_halprof.backends.patching import instance_attributes
from pytest_halprof.measure.frame_variables import read_locals
from pytest_halprof.measure.user_code import UserCode
from pytest_halprof.model.names import func_id
from pytest_halprof.text import storable

HOT_CALLS = 1000
_MOST_INSPECTED = 32


@dataclass(eq=False, slots=True)
class Func:
    id: str
    definition: tuple[str, int]
    pinned: bool
    is_hot: bool = False
    uses_device: bool = False


class Funcs:
    """Code is keyed by id(): code objects from different files can compare equal."""

    def __init__(
        self, user_code: UserCode, measured: object, is_pinned: Callable[[str], bool]
    ) -> None:
        self._user_code = user_code
        self._measured_code = getattr(measured, "__code__", None)
        self._is_pinned = is_pinned
        self._by_id: dict[str, Func] = {}
        self._codes: list[CodeType] = []
        self._user_codes: set[int] = set()
        self._packages = {_package_of(getattr(measured, "__self__", measured))}
        self.inspects_values = False
        """Whether `has_used` also looks at arguments, for a library that runs no Python code."""
        self.tracked: dict[int, Func | None] = {}
        """For code that has been seen: its func, or None if it is billed to its caller."""

    def of(self, frame: FrameType) -> Func | None:
        code = frame.f_code
        if id(code) not in self.tracked:
            self._codes.append(code)
            self.tracked[id(code)] = self._classify(frame)
        return self.tracked[id(code)]

    def user_frames(self, frame: FrameType | None) -> Iterator[FrameType]:
        """The user's frames on the stack, innermost first."""
        while frame is not None:
            self.of(frame)
            if id(frame.f_code) in self._user_codes:
                yield frame
            frame = frame.f_back

    def demote(self, func: Func) -> None:
        """Bill a func to its callers from now on."""
        func.is_hot = True
        for key in [key for key, tracked in self.tracked.items() if tracked is func]:
            self.tracked[key] = None

    def has_used(self, library: str) -> bool:
        """Whether code of `library` has run, or code of the user's that refers to it."""
        return library in self._packages

    def _classify(self, frame: FrameType) -> Func | None:
        code, namespace = frame.f_code, frame.f_globals
        module = str(namespace.get("__name__", ""))
        if not self._user_code.includes(code.co_filename, module):
            self._packages.add(module.partition(".")[0])
            # Generated code has no module, but it imports the library that made it.
            if code.co_filename.startswith("<"):
                self._note_references(code, namespace)
            return None
        self._user_codes.add(id(code))
        self._note_references(code, namespace)
        if self.inspects_values and code.co_flags & inspect.CO_OPTIMIZED:
            self._note_values(read_locals(frame).values(), depth=3)
        # Module and class bodies, comprehensions and lambdas have no stable name.
        is_named = code.co_flags & inspect.CO_OPTIMIZED and not code.co_name.startswith("<")
        if not is_named and code is not self._measured_code:
            return None
        identity = storable(func_id(module, code.co_qualname))
        if identity not in self._by_id:
            definition = code.co_filename, code.co_firstlineno
            self._by_id[identity] = Func(identity, definition, self._is_pinned(identity))
        func = self._by_id[identity]
        return None if func.is_hot else func

    def _note_references(self, code: CodeType, namespace: dict[str, object]) -> None:
        values = (namespace[name] for name in code.co_names if name in namespace)
        for value in values:
            self._note_values([value], depth=2 * self.inspects_values)

    def _note_values(self, values: Iterable[object], depth: int) -> None:
        for value in islice(values, _MOST_INSPECTED):
            self._packages.add(_package_of(value))
            if depth and type(value) is not ModuleType:
                members: Any = (
                    value if type(value) in (list, tuple, dict) else instance_attributes(value)
                )
                self._note_values(
                    list(members.values() if type(members) is dict else members), depth - 1
                )


def _package_of(value: object) -> str:
    """Where a module, class, function or instance comes from. Runs none of the user's code."""
    if type(value) is ModuleType:
        name: object = vars(value).get("__name__")
    elif type(value) in (FunctionType, BuiltinFunctionType) or issubclass(type(value), type):
        name = value.__module__
    else:
        name = type(value).__module__
    return str(name).partition(".")[0]
