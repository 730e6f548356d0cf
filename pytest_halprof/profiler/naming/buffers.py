"""Names the buffer that a copy moves."""

import array
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from types import FrameType
from typing import Any

from pytest_halprof.backend_api import Copy, MemoryRange, buffer_range
from pytest_halprof.backend_api.patching import instance_attributes
from pytest_halprof.errors import UsageError
from pytest_halprof.import_watch import imported_library
from pytest_halprof.model.names import UNNAMED
from pytest_halprof.profiler.discovery import memory_finders
from pytest_halprof.profiler.naming.expression import Expression, look_up, running_expression
from pytest_halprof.profiler.naming.frame_variables import read_locals
from pytest_halprof.units import parse_name

__tracebackhide__ = True

MemoryFinders = Sequence[Callable[[object], MemoryRange | None]]
_Located = list[tuple[str, MemoryRange]]
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_GENERATED = ("@", ".", "___stack")
"""The variables of pytest's rewritten asserts, of comprehensions and of torch.compile."""
_LIFELINE = "_halprof_lifeline"


class _Lifeline:
    """Dies with the object that carries it, for objects that allow no weak reference."""


class ExplicitNames:
    """The names from `halprof.name`. Each lasts as long as its array."""

    def __init__(self) -> None:
        self._names: dict[int, tuple[str, MemoryRange, object]] = {}

    def add(self, array: object, name: str) -> None:
        name, memory = checked(array, name)
        if memory is not None:
            self._names[id(array)] = name, memory, self._watch(array)

    def located(self) -> _Located:
        return [(name, memory) for name, memory, _ in list(self._names.values())]

    def _watch(self, array: object) -> object:
        names, key = self._names, id(array)
        if type(array).__weakrefoffset__:
            return weakref.ref(array, lambda _: names.pop(key, None))
        if hasattr(array, "__dict__"):
            lifeline = vars(array).setdefault(_LIFELINE, _Lifeline())
            return weakref.ref(lifeline, lambda _: names.pop(key, None))
        return array  # bytes and bytearray: only holding them keeps the address theirs.


def all_finders() -> MemoryFinders:
    """Functions that locate a value's memory: the host's first, then each library's."""
    return [_host_memory_of, *memory_finders()]


def _host_memory_of(value: object) -> MemoryRange | None:
    numpy = imported_library("numpy")
    types = (bytes, bytearray, memoryview, array.array, numpy.ndarray) if numpy else ()
    return buffer_range(value) if issubclass(type(value), types) else None


def checked(array: object, name: str) -> tuple[str, MemoryRange | None]:
    """The arguments of `halprof.name`, or a UsageError. An empty array has no memory."""
    name = parse_name(name, "A buffer's name")
    if name.startswith("<"):
        raise UsageError(f"Names that start with '<' are reserved. Choose another than {name!r}.")
    memory = _locate(array, all_finders())
    if (
        memory is None
        and getattr(array, "size", None) != 0
        and 0 not in getattr(array, "shape", ())
    ):
        raise UsageError(
            f"halprof.name() got a {type(array).__name__}, which has no memory to follow. "
            "Pass the host array, or the device array or buffer, that is copied."
        )
    return name, memory


def name_buffer(
    copy: Copy, frames: Iterator[FrameType], explicit: ExplicitNames, finders: MemoryFinders
) -> tuple[str, MemoryRange | None]:
    """The copy's name, and its source as it was before any staging.

    `frames` are the user's, innermost first. The first finder is the host's.
    """
    if copy.name is not None:
        name = _holder(copy.source or copy.destination, explicit.located())
        return name or copy.name, copy.source
    scope = list(_innermost_scope(frames))
    variables = {k: v for k, v in _variables(scope).items() if not k.startswith(_GENERATED)}
    attributes = {
        f"{owner}.{name}": held[name]
        for owner, value in variables.items()
        if (held := instance_attributes(value))
        for frame in scope
        for name in frame.f_code.co_names
        if name in held
    }
    tiers = [explicit.located(), _locate_all(variables, finders), _locate_all(attributes, finders)]
    sources = (copy.source, *copy.origins)
    named = (each for each in sources if any(_holder(each, tier) for tier in tiers))
    source, operand = next(named, copy.source), None
    expression = running_expression(scope[0]) if scope else Expression()
    if copy.may_be_staged and not any(_holder(source, tier) for tier in tiers):
        operand, source = _source_by_call(copy, expression, variables, finders)
    names = (_holder(end, tier) for tier in tiers for end in (source, copy.destination))
    return next(filter(None, names), operand or expression.target or UNNAMED), source


def arrays_in(frames: Iterator[FrameType], finders: MemoryFinders) -> Iterator[MemoryRange]:
    for frame in frames:
        yield from (memory for _, memory in _locate_all(_variables([frame]), finders))


def values_in(frames: Iterator[FrameType]) -> Iterator[object]:
    for frame in frames:
        yield from _variables([frame]).values()


def _variables(scope: list[FrameType]) -> dict[str, object]:
    """The locals in the order of their definition, then the globals that the code mentions."""
    variables: dict[str, object] = {}
    for frame in scope:
        own = read_locals(frame)
        for name in frame.f_code.co_names:
            if name in frame.f_globals:
                own.setdefault(name, frame.f_globals[name])
        variables = own | variables
    return variables


def _source_by_call(
    copy: Copy, expression: Expression, variables: dict[str, object], finders: MemoryFinders
) -> tuple[str | None, MemoryRange | None]:
    """The first operand on the source's side whose size fits. A list has a name but no range."""
    is_upload = copy.direction == "to_device"
    for node in expression.arguments + (expression.indices if is_upload else ()):
        if operand := look_up(node, variables, partial(_locate, finders=finders)):
            name, value, is_part = operand
            if memory := _locate(value, finders[:1] if is_upload else finders[1:]):
                if is_part or _fits(copy.size, prod(getattr(value, "shape", (0,)))):
                    return name, memory
            elif is_upload and _is_host_list(value, finders):
                return name, None
    return None, None


def _fits(size: int, elements: int) -> bool:
    """The type may have been converted on the way."""
    return any(size == elements * itemsize for itemsize in (1, 2, 4, 8, 16))


def _is_host_list(value: Any, finders: MemoryFinders) -> bool:
    return type(value) is list and bool(value) and _locate(value[0], finders[1:]) is None


def _innermost_scope(frames: Iterator[FrameType]) -> Iterator[FrameType]:
    """A comprehension counts with its function, whether or not this Python inlines it."""
    for frame in frames:
        yield frame
        if frame.f_code.co_name not in _COMPREHENSIONS:
            return


def _locate(value: object, finders: MemoryFinders) -> MemoryRange | None:
    for finder in finders:
        if (memory := finder(value)) is not None:
            return memory
    return None


def _locate_all(values: dict[str, object], finders: MemoryFinders) -> _Located:
    return [(name, memory) for name, value in values.items() if (memory := _locate(value, finders))]


def _holder(end: MemoryRange | None, located: _Located) -> str | None:
    """The first that is exactly this memory, else the first that contains it."""
    holders = [(name, memory) for name, memory in located if end and memory.contains(end)]
    exact = (name for name, memory in holders if memory == end)
    return next(exact, holders[0][0] if holders else None)
