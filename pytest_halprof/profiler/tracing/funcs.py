"""Sorts the code that runs into funcs, other code of the user's, and libraries."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType

from pytest_halprof.backend_api.extended import Watcher
from pytest_halprof.model.names import func_id
from pytest_halprof.profiler.tracing.library_use import LibraryUse
from pytest_halprof.profiler.tracing.user_code import UserCode
from pytest_halprof.text import storable

HOT_CALLS = 1000


@dataclass(eq=False, slots=True)
class Func:
    id: str
    definition: tuple[str, int] | None
    keeps_slot: bool
    is_hot: bool = False
    uses_device: bool = False
    watcher: Watcher | None = None
    """Set for a library's function that has no slot of its own."""
    sees_opaque: bool = False
    """Whether its watcher also runs inside an opaque func. It never starts a thread's job."""
    is_region: bool = False


JOB = Func("<job>", None, keeps_slot=True)
"""Code that has no slot, but with which a thread starts, or takes up an executor's next job."""
_EXECUTOR_JOB = "concurrent.futures.thread", "_WorkItem.run"


class Funcs:
    """Code is keyed by id(): code objects from different files can compare equal."""

    def __init__(
        self, user_code: UserCode, measured: object, keeps_slot: Callable[[str], bool]
    ) -> None:
        self._user_code = user_code
        self._measured_code = getattr(measured, "__code__", None)
        self._keeps_slot = keeps_slot
        self._by_id: dict[str, Func] = {}
        self._watched: dict[tuple[str, str], Func] = {_EXECUTOR_JOB: JOB}
        self._namesakes: dict[str, dict[tuple[str, int], Func]] = {}
        self._codes: list[CodeType] = []
        self._user_codes: set[int] = set()
        self.libraries = LibraryUse(measured, user_code)
        self.tracked: dict[int, Func | None] = {}
        """For code that has been seen: its func, or None if its time goes to its caller."""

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
        """A func that a library runs by itself. Its site is the user's first call for it."""
        if identity not in self._by_id:
            caller = next(self.user_frames(frame), None)
            place = caller and (caller.f_code.co_filename, caller.f_lineno or 0)
            self._by_id[identity] = Func(identity, place, keeps_slot=True)
        self._by_id[identity].keeps_slot = True
        return self._by_id[identity]

    def is_users(self, frame: FrameType) -> bool:
        """Whether a frame runs the user's code. Unlike `of`, it is safe for another thread's."""
        module = str(frame.f_globals.get("__name__", ""))
        return self._user_code.includes(frame.f_code.co_filename, module)

    def watch(self, module: str, qualname: str, watcher: Watcher, sees_opaque: bool) -> None:
        self._watched[module, qualname] = Func(
            func_id(module, qualname), None, True, watcher=watcher, sees_opaque=sees_opaque
        )

    def demote(self, func: Func) -> None:
        """From now on this func's time goes to its callers."""
        func.is_hot = True
        for key in [key for key, tracked in self.tracked.items() if tracked is func]:
            self.tracked[key] = None

    def _classify(self, frame: FrameType) -> Func | None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__", ""))
        is_users = self.is_users(frame)
        self.libraries.note(frame, is_users)
        if not is_users:
            starts_a_thread = frame.f_back and frame.f_back.f_code.co_name == "_bootstrap_inner"
            is_job = starts_a_thread and code.co_name == "run"
            return JOB if is_job else self._watched.get((module, code.co_qualname))
        self._user_codes.add(id(code))
        # Module and class bodies, comprehensions and lambdas have no stable name.
        is_named = code.co_flags & inspect.CO_OPTIMIZED and not code.co_name.startswith("<")
        if not is_named and code is not self._measured_code:
            return None
        func = self._defined(func_id(module, code.co_qualname), code)
        return None if func.is_hot else func

    def _defined(self, name: str, code: CodeType) -> Func:
        """Functions that share a name are ranked by their place, whichever of them runs first."""
        identity, definition = storable(name), (code.co_filename, code.co_firstlineno)
        namesakes = self._namesakes.setdefault(identity, {})
        if definition not in namesakes:
            func = Func(identity, definition, self._keeps_slot(identity))
            # A back end may know the first already, as a compiled function.
            namesakes[definition] = func if namesakes else self._by_id.setdefault(identity, func)
            for rank, place in enumerate(sorted(namesakes), 1):
                func = namesakes[place]
                func.id = identity if rank == 1 else f"{identity}#{rank}"
                func.keeps_slot |= self._keeps_slot(func.id)
        return namesakes[definition]
