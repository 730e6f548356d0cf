"""Names the buffer that a copy moves."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType

from pytest_halprof.backends.patching import instance_attributes
from pytest_halprof.backends.protocol import Copy, Region
from pytest_halprof.backends.registry import region_finders
from pytest_halprof.errors import UsageError
from pytest_halprof.measure.frame_variables import read_locals
from pytest_halprof.model.names import UNNAMED

__tracebackhide__ = True

RegionFinders = Sequence[Callable[[object], Region | None]]
_Located = list[tuple[str, Region]]
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_LIFELINE = "_halprof_lifeline"


class _Lifeline:
    """Dies with the object that carries it, for objects that allow no weak reference."""


class ExplicitNames:
    """The names from `halprof.name`. Each lasts as long as its array."""

    def __init__(self) -> None:
        self._names: dict[int, tuple[str, Region, object]] = {}

    def add(self, array: object, name: str) -> None:
        region = _locate(array, region_finders())
        if region is not None:
            self._names[id(array)] = name, region, self._watch(array)
        elif getattr(array, "size", None) != 0:
            raise UsageError(
                f"halprof.name() got a {type(array).__name__}, which has no memory to follow. "
                "Pass the host array, or the device array or buffer, that is copied."
            )

    def located(self) -> _Located:
        return [(name, region) for name, region, _ in list(self._names.values())]

    def _watch(self, array: object) -> object:
        names, key = self._names, id(array)
        if type(array).__weakrefoffset__:
            return weakref.ref(array, lambda _: names.pop(key, None))
        if hasattr(array, "__dict__"):
            lifeline = vars(array).setdefault(_LIFELINE, _Lifeline())
            return weakref.ref(lifeline, lambda _: names.pop(key, None))
        return array  # bytes and bytearray: only holding them keeps the address theirs.


def name_buffer(
    copy: Copy, frames: Iterator[FrameType], explicit: ExplicitNames, finders: RegionFinders
) -> str:
    """`frames` are the user's, innermost first."""
    if name := _holder(copy, explicit.located()):
        return name
    variables: dict[str, object] = {}
    mentioned: list[str] = []
    for frame in _innermost_scope(frames):
        scope = read_locals(frame)
        mentioned += frame.f_code.co_names
        scope |= {
            name: frame.f_globals[name]
            for name in frame.f_code.co_names
            if name in frame.f_globals and name not in scope
        }
        variables = scope | variables
    attributes = (
        (f"{owner}.{name}", held[name])
        for owner, value in variables.items()
        if (held := instance_attributes(value))
        for name in mentioned
        if name in held
    )
    return (
        _holder(copy, _locate_all(variables.items(), finders))
        or _holder(copy, _locate_all(attributes, finders))
        or UNNAMED
    )


def _innermost_scope(frames: Iterator[FrameType]) -> Iterator[FrameType]:
    """A comprehension counts with its function, whether or not this Python inlines it."""
    for frame in frames:
        yield frame
        if frame.f_code.co_name not in _COMPREHENSIONS:
            return


def _locate(value: object, finders: RegionFinders) -> Region | None:
    for finder in finders:
        if (region := finder(value)) is not None:
            return region
    return None


def _locate_all(named: Iterable[tuple[str, object]], finders: RegionFinders) -> _Located:
    return [(name, region) for name, value in named if (region := _locate(value, finders))]


def _holder(copy: Copy, located: _Located) -> str | None:
    """The first that is the source, else the first that contains it; then the destination."""
    for end in (copy.source, copy.destination):
        if end is not None:
            holders = [(name, region) for name, region in located if region.contains(end)]
            if holders:
                return next((name for name, region in holders if region == end), holders[0][0])
    return None
