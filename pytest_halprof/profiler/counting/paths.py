"""Finds the call path of an event from the frames that are running."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from types import CodeType, FrameType
from typing import Literal, NamedTuple

from pytest_halprof.profiler.call_tree import Branch
from pytest_halprof.profiler.thread_state import ThreadState
from pytest_halprof.profiler.tracing.funcs import Func, Funcs
from pytest_halprof.profiler.tracing.user_code import UserCode

# Whether one has a frame of its own depends on the version of Python.
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_PUBLIC = re.compile("[a-zA-Z]|__")
# What every jitted function or operator of JAX's is entered by.
_WRAPPERS = ("reraise_with_filtered_traceback", "deferring_binary_op")
_MOST_ANCHORS = 8

_Origin = Literal["user", "package", "device", "plumbing"]


class Place(NamedTuple):
    """A step of a path. A library's stage or a region has only a `func`."""

    func: Func | None
    name: str = ""
    file: str | None = None
    line: int | None = None
    is_op: bool = False


@dataclass(eq=False, slots=True)
class Path:
    """There is one object for each distinct path."""

    parent: Path | None = None
    place: Place | None = None
    children: dict[Place, Path] = field(default_factory=dict)

    def to(self, place: Place) -> Path:
        return self.children.get(place) or self.children.setdefault(place, Path(self, place))


class Paths:
    def __init__(self, funcs: Funcs, user_code: UserCode) -> None:
        self.root = Path()
        self.base: FrameType | None = None
        """The innermost frame that is outside the measured call."""
        self._funcs, self._user_code = funcs, user_code
        self._by_stack: dict[tuple[object, ...], Path] = {}
        self._codes: dict[int, tuple[CodeType, _Origin]] = {}
        """The code is kept alive, so that its id stays its own."""

    def here(self, state: ThreadState, branch: Branch) -> Path:
        """`branch` is the innermost one that is open. This runs at every counted event."""
        stack: list[object] = [branch]
        frame: FrameType | None = sys._getframe(2)
        base = self.base
        while frame is not base and frame is not None:
            stack += id(frame.f_code), frame.f_lasti
            frame = frame.f_back
        if (path := self._by_stack.get(key := tuple(stack))) is None:
            path = self.root
            for place in self._places(state, branch, list(self._frames())[::-1]):
                path = path.to(place)
            self._by_stack[key] = path
        return path

    def anchors(self) -> tuple[tuple[int, int], ...]:
        """Identifies the innermost frames, without keeping their variables alive.

        Not those of our hooks, which end at once, and whose like is running at a later event.
        """
        frames = (frame for frame in self._frames() if self._origin(frame) != "plumbing")
        return tuple(map(_identity, islice(frames, _MOST_ANCHORS)))

    def _frames(self) -> Iterator[FrameType]:
        frame: FrameType | None = sys._getframe(2)
        while frame is not self.base and frame is not None:
            yield frame
            frame = frame.f_back

    def _places(self, state: ThreadState, branch: Branch, frames: list[FrameType]) -> list[Place]:
        """Of the device library's own frames, only the one by which it was last entered."""
        # On a worker thread, a path begins with the funcs that the measuring thread is in.
        above = state.stack[0].branch.parent if state.stack else branch
        places = [Place(func) for func in above.funcs()] if above else []
        running = set(map(_identity, frames))
        stages: dict[tuple[int, int] | None, list[Place]] = {}
        for opened in state.stack:
            if opened.anchors:
                anchor = next((frame for frame in opened.anchors if frame in running), None)
                stages.setdefault(anchor, []).append(Place(opened.func))
        places += stages.get(None, ())
        origins = list(map(self._origin, frames))
        # What runs the user's code, such as a notebook's kernel, is no part of a path.
        has_begun = bool(places) or "user" not in origins
        entry, wrappers = "", set()
        for frame, origin in zip(frames, origins, strict=True):
            code, has_begun = frame.f_code, has_begun or origin == "user"
            if origin == "device":
                entry = entry or code.co_name
            elif origin != "plumbing" and has_begun:
                entry = ""
                self._add(places, frame, self._funcs.of(frame) if origin == "user" else None)
                if origin == "package" and "<locals>" in code.co_qualname:
                    wrappers.update(places[-1:])
            if stages and (opened_here := stages.get(_identity(frame))):
                places, has_begun = places + opened_here, True
        # A package's decorators say nothing, unless the event is their own.
        places = [place for place in places[:-1] if place not in wrappers] + places[-1:]
        if _PUBLIC.match(entry) and entry not in _WRAPPERS and (not places or places[-1].file):
            places.append(Place(None, entry))
        return places

    def _add(self, places: list[Place], frame: FrameType, func: Func | None) -> None:
        code = frame.f_code
        name = code.co_qualname.rpartition("<locals>.")[2]
        if code.co_name not in _COMPREHENSIONS:
            places.append(Place(func, name, code.co_filename, frame.f_lineno))
        elif places and places[-1].file == code.co_filename:
            places[-1] = places[-1]._replace(line=frame.f_lineno)

    def _origin(self, frame: FrameType) -> _Origin:
        code, user_code = frame.f_code, self._user_code
        if (known := self._codes.get(id(code))) is None:
            module = str(frame.f_globals.get("__name__", ""))
            origins: tuple[tuple[bool, _Origin], ...] = (
                (user_code.is_device_library(module), "device"),
                (user_code.is_backend(module), "plumbing"),
                (user_code.includes(code.co_filename, module), "user"),
                (user_code.is_package(code.co_filename, module), "package"),
                (True, "plumbing"),
            )
            known = self._codes[id(code)] = code, next(name for fits, name in origins if fits)
        return known[1]


def _identity(frame: FrameType) -> tuple[int, int]:
    return id(frame), id(frame.f_code)
