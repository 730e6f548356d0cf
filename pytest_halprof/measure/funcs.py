"""Sorts the code that runs into funcs, other code of the user's, and libraries."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from threading import get_ident
from types import CodeType, FrameType

from pytest_halprof.backends.protocol import Watcher
from pytest_halprof.measure.library_use import LibraryUse
from pytest_halprof.measure.thread_stacks import other_stacks
from pytest_halprof.measure.user_code import UserCode
from pytest_halprof.model.names import func_id
from pytest_halprof.text import storable

HOT_CALLS = 1000


@dataclass(eq=False, slots=True)
class Func:
    id: str
    definition: tuple[str, int] | None
    pinned: bool
    is_hot: bool = False
    uses_device: bool = False
    watcher: Watcher | None = None
    """Set for a library's function that has no slot of its own."""


JOB = Func("<job>", None, pinned=True)
"""Code that has no slot, but with which a worker thread starts on something of the user's."""
_JOBS = (
    ("threading", "Thread.run"),
    ("threading", "Timer.run"),
    ("concurrent.futures.thread", "_WorkItem.run"),
    ("multiprocessing.pool", "mapstar"),
    ("multiprocessing.pool", "starmapstar"),
)


class Funcs:
    """Code is keyed by id(): code objects from different files can compare equal."""

    def __init__(
        self, user_code: UserCode, measured: object, is_pinned: Callable[[str], bool]
    ) -> None:
        self._user_code = user_code
        self._measured_code = getattr(measured, "__code__", None)
        self._is_pinned = is_pinned
        self._by_id: dict[str, Func] = {}
        self._watched: dict[tuple[str, str], Func] = dict.fromkeys(_JOBS, JOB)
        self._namesakes: dict[str, dict[tuple[str, int], Func]] = {}
        self._thread = get_ident()
        self._codes: list[CodeType] = []
        self._user_codes: set[int] = set()
        self.libraries = LibraryUse(measured, user_code)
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

    def of_library(self, identity: str, frame: FrameType | None) -> Func:
        """One that a library runs by itself. Its place is the user's first call for it."""
        if identity not in self._by_id:
            caller = next(self.user_frames(frame), None)
            place = caller and (caller.f_code.co_filename, caller.f_lineno or 0)
            self._by_id[identity] = Func(identity, place, pinned=True)
        self._by_id[identity].pinned = True
        return self._by_id[identity]

    def is_running(self, func: Func, stack: Iterable[FrameType]) -> bool:
        """A library's func has no frame, but runs inside a watched function."""
        running = filter(None, (self.tracked.get(id(frame.f_code)) for frame in stack))
        return any(found is func or found.watcher for found in running)

    def code_on_other_threads(self) -> Iterator[CodeType]:
        """The user's. Their frames are not classified, since that may read their variables."""
        for frame in chain.from_iterable(other_stacks().values()):
            module = str(frame.f_globals.get("__name__", ""))
            if self._user_code.includes(frame.f_code.co_filename, module):
                yield frame.f_code

    def watch(self, module: str, qualname: str, watcher: Watcher) -> None:
        self._watched[module, qualname] = Func(
            func_id(module, qualname), None, True, watcher=watcher
        )

    def demote(self, func: Func) -> None:
        """Bill a func to its callers from now on."""
        func.is_hot = True
        for key in [key for key, tracked in self.tracked.items() if tracked is func]:
            self.tracked[key] = None

    def _classify(self, frame: FrameType) -> Func | None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__", ""))
        is_users = self._user_code.includes(code.co_filename, module)
        self.libraries.note(frame, is_users)
        if not is_users:
            return self._watched.get((module, code.co_qualname))
        self._user_codes.add(id(code))
        # Module and class bodies, comprehensions and lambdas have no stable name.
        is_named = code.co_flags & inspect.CO_OPTIMIZED and not code.co_name.startswith("<")
        if not is_named and code is not self._measured_code:
            return JOB if code.co_name == "<lambda>" and get_ident() != self._thread else None
        func = self._defined(func_id(module, code.co_qualname), code)
        return None if func.is_hot else func

    def _defined(self, name: str, code: CodeType) -> Func:
        """Functions that share a name are ranked by their place, whichever of them runs first."""
        identity, definition = storable(name), (code.co_filename, code.co_firstlineno)
        namesakes = self._namesakes.setdefault(identity, {})
        if definition not in namesakes:
            func = Func(identity, definition, self._is_pinned(identity))
            # A back end may know the first already, as a compiled function.
            namesakes[definition] = func if namesakes else self._by_id.setdefault(identity, func)
            for rank, place in enumerate(sorted(namesakes), 1):
                func = namesakes[place]
                func.id = identity if rank == 1 else f"{identity}#{rank}"
                func.pinned |= self._is_pinned(func.id)
        return namesakes[definition]
