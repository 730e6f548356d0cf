"""Finds the call path of an event from the frames that are running."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import NamedTuple

from pytest_halprof.profiler.call_tree import Branch
from pytest_halprof.profiler.thread_state import ThreadState
from pytest_halprof.profiler.tracing.funcs import Func, Funcs
from pytest_halprof.profiler.tracing.user_code import UserCode

# Whether one has a frame of its own depends on the version of Python.
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_PUBLIC = re.compile("[a-zA-Z]|__")


class Place(NamedTuple):
    """A step of a path. A library's stage or a region has only a `func`."""

    func: Func | None
    name: str = ""
    file: str | None = None
    line: int | None = None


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
        self._codes: dict[int, CodeType] = {}
        """Kept alive, so that their ids stay theirs."""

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
        """Identifies the running frames, innermost first, without keeping their variables alive."""
        return tuple(map(_identity, self._frames()))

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
        entry, has_users_frame = None, any(map(self._funcs.is_users, frames))
        for frame in frames:
            code, module = frame.f_code, str(frame.f_globals.get("__name__", ""))
            self._codes[id(code)] = code
            is_users = self._funcs.is_users(frame)
            if self._user_code.is_device_library(module):
                entry = entry or code.co_name
            elif self._user_code.is_backend(module):
                pass
            elif is_users or (
                (places or not has_users_frame)
                and self._user_code.is_package(code.co_filename, module)
            ):
                entry = None
                self._add(places, frame, self._funcs.of(frame) if is_users else None)
            places += stages.get(_identity(frame), ())
        if entry and _PUBLIC.match(entry) and (not places or places[-1].file):
            places.append(Place(None, entry))
        return places

    def _add(self, places: list[Place], frame: FrameType, func: Func | None) -> None:
        code = frame.f_code
        name = code.co_qualname.rpartition("<locals>.")[2]
        if code.co_name not in _COMPREHENSIONS:
            places.append(Place(func, name, code.co_filename, frame.f_lineno))
        elif places and places[-1].file == code.co_filename:
            places[-1] = places[-1]._replace(line=frame.f_lineno)


def _identity(frame: FrameType) -> tuple[int, int]:
    return id(frame), id(frame.f_code)
