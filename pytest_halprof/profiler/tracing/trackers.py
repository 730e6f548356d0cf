"""Tells the recorder when a func starts and stops, without touching the user's functions."""

import ctypes
import dis
import inspect
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from itertools import chain
from types import BuiltinFunctionType, CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_halprof.backend_api.patching import make_attempt
from pytest_halprof.errors import HookError
from pytest_halprof.model.names import DIRECTIONS, Kind
from pytest_halprof.profiler.tracing.funcs import Funcs
from pytest_halprof.profiler.tracing.thread_stacks import other_stacks

if TYPE_CHECKING:
    from pytest_halprof.profiler.round_recorder import RoundRecorder

__tracebackhide__ = True

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_FIRST_ENTRY = bytes([dis.opmap["RESUME"], 0])
_POOLS = ("asyncio", "concurrent", "multiprocessing", "queue")
_DISPLACED = (
    "Another profiler ran inside the call, and Python 3.11 has room for only one, so funcs were "
    "not followed. Switch it off, or use Python 3.12 or later."
)
_UNREACHED = (
    "Python 3.11 cannot see host time or calls on threads that were already running, if another "
    "profiler has them or pytest-halprof was installed without a compiler. Python 3.12 can."
)


class ProfileTracker:
    """For Python 3.11. It sees every call, but without its C helper no thread that already runs."""

    def __init__(self, funcs: Funcs, recorder: "RoundRecorder") -> None:
        self._funcs, self._recorder = funcs, recorder
        self._stop: Callable[[], None] | None = None

    def start(self) -> None:
        tracked, classify = self._funcs.tracked, self._funcs.of
        enter, leave = self._recorder.enter, self._recorder.leave
        busy_threads, resume = self._recorder.busy_threads, self._recorder.resume
        active, is_displaced = True, False

        def on_event(frame: FrameType, event: str, argument: object) -> None:
            nonlocal is_displaced
            if event == "call":
                code = frame.f_code
                key = id(code)
                func = tracked[key] if key in tracked else classify(frame)
                if not active:
                    sys.setprofile(other_threads)  # Only a thread can clear its own hook.
                elif func is not None:
                    enter(func, not code.co_flags & _RESUMABLE or _is_first_entry(frame))
            elif event == "return":
                func = tracked.get(id(frame.f_code))
                if func is not None and active:
                    leave(func)
            elif type(argument) is BuiltinFunctionType and _starts_a_profiler(frame, argument):
                is_displaced = True

        def on_workers_event(frame: FrameType, event: str, argument: object) -> None:
            if busy_threads and active:
                resume()
            on_event(frame, event, argument)

        vars(on_event)["tracked"] = tracked
        previous, other_threads = sys.getprofile(), threading.getprofile()
        restore, helper = _restorer(previous), _helper()
        # Threads that are to have another profiler could not be given it back.
        reach = helper.replace_on_other_threads if helper and other_threads is None else None

        def stop() -> None:
            nonlocal active
            is_ours = helper.is_installed() if helper else sys.getprofile() is on_event
            sys.setprofile(None)
            active, has_threads = False, threading.getprofile() is on_workers_event
            threading.setprofile(other_threads)
            if reach:
                reach(on_workers_event, None)
            restore()
            if is_displaced or not is_ours or not has_threads:
                self._recorder.lose_funcs(_DISPLACED)

        self._stop = stop
        if reach:
            reach(make_attempt, None)
        if reach(None, on_workers_event) if reach else len(python_threads()) > 1:
            self._report_unreached()
        threading.setprofile(on_workers_event)
        (helper.set_profile if helper else sys.setprofile)(on_event)

    def stop(self) -> None:
        """Also after a `start` that failed."""
        stop, self._stop = self._stop, None
        if stop:
            stop()

    close = stop

    def _report_unreached(self) -> None:
        """Notes threads that cannot be tracked. Only a pool's or the user's can hide funcs."""
        self._recorder.blind_spot(_UNREACHED)
        frames = [frame for stack in other_stacks().values() for frame in stack]
        packages = {str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames}
        if packages.intersection(_POOLS) or any(map(self._funcs.is_users, frames)):
            work: tuple[Kind, ...] = ("kernel", *DIRECTIONS)
            kinds = work if self._recorder.follows_threads else ()
            self._recorder.unobserved(("func", *kinds), _UNREACHED, ())


def _starts_a_profiler(caller: FrameType, builtin: Any) -> bool:
    """That of `sys`, pyinstrument or cProfile. A thread that is just starting sets our own."""
    name = builtin.__name__
    if name == "enable":
        return any(cls.__module__ == "_lsprof" for cls in type(builtin.__self__).__mro__)
    is_setter = name in ("setprofile", "setstatprofile")
    is_ours = caller.f_globals.get("__name__") in (__name__, make_attempt.__module__)
    return is_setter and not is_ours and caller.f_code.co_name != "_bootstrap_inner"


class _Helper(NamedTuple):
    set_profile: Callable[[Any], None]
    """`sys.setprofile`, behind a filter in C."""
    is_installed: Callable[[], bool]
    replace_on_other_threads: Callable[[object, object], int]


@cache
def _helper() -> _Helper | None:
    try:
        from pytest_halprof.profiler.tracing._profile_filter import (
            address,
            is_installed,
            replace_on_other_threads,
        )
    except ImportError:
        return None
    prototype = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)
    return _Helper(
        partial(prototype(("PyEval_SetProfile", ctypes.pythonapi)), address()),
        is_installed,
        replace_on_other_threads,
    )


def python_threads() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if type(thread).__name__ != "_DummyThread"]


def _is_first_entry(frame: FrameType) -> bool:
    return frame.f_code.co_code.startswith(_FIRST_ENTRY, frame.f_lasti)


def _restorer(profiler: Any) -> Callable[[], None]:
    if profiler is None or callable(profiler):
        return lambda: sys.setprofile(profiler)
    if hasattr(profiler, "enable"):  # cProfile, which sys.setprofile cannot put back.
        return lambda: profiler.enable()
    raise HookError(
        f"Another profiler ({type(profiler).__name__}) is running and could not be resumed after "
        "the measurement. Switch it off, or use Python 3.12 or later."
    )


if sys.version_info >= (3, 12):
    _EVENTS = sys.monitoring.events
    # 0 to 2 and 5 are by convention for debuggers, coverage, profilers and optimizers.
    _TOOL_IDS = (4, 3, 2, 5, 0, 1)

    class MonitoringTracker:
        """Sees every thread. Code that is not a func switches itself off the first time it runs."""

        def __init__(self, funcs: Funcs, recorder: "RoundRecorder") -> None:
            self._funcs, self._recorder = funcs, recorder
            self._tool: int | None = None
            self._instrumented: dict[int, CodeType] = {}
            self._with_exits: set[int] = set()
            self._callbacks: dict[int, Callable[..., object]] = {
                _EVENTS.PY_START: self._start,
                _EVENTS.PY_RESUME: self._resume,
                _EVENTS.PY_THROW: self._throw,
                _EVENTS.PY_RETURN: self._stop,
                _EVENTS.PY_YIELD: self._stop,
                _EVENTS.PY_UNWIND: self._unwind,
                _EVENTS.LINE: self._go_on,
                _EVENTS.CALL: self._go_on,
            }

        def start(self) -> None:
            tool = self._claim_tool() if self._tool is None else self._tool
            for code in chain.from_iterable(list(self._recorder.busy_threads.values())):
                self._instrument(code, _EVENTS.LINE | _EVENTS.CALL)
            # Swapping callbacks, unlike changing events, does not deoptimize the user's code.
            for event, callback in self._callbacks.items():
                sys.monitoring.register_callback(tool, event, callback)

        def stop(self) -> None:
            if (tool := self._tool) is not None:
                for event in self._callbacks:
                    sys.monitoring.register_callback(tool, event, None)

        def close(self) -> None:
            tool, self._tool = self._tool, None
            if tool is not None:
                sys.monitoring.set_events(tool, 0)
                for code in self._instrumented.values():
                    sys.monitoring.set_local_events(tool, code, 0)
                sys.monitoring.free_tool_id(tool)

        def _claim_tool(self) -> int:
            tool = next((i for i in _TOOL_IDS if sys.monitoring.get_tool(i) is None), None)
            if tool is None:
                raise HookError(
                    "Every sys.monitoring tool id is taken. Switch off a debugger or profiler."
                )
            self._tool = tool
            sys.monitoring.use_tool_id(tool, "pytest-halprof")
            # What an earlier measurement switched off may be a func in this one.
            sys.monitoring.restart_events()
            everywhere = _EVENTS.PY_START | _EVENTS.PY_RESUME | _EVENTS.PY_THROW | _EVENTS.PY_UNWIND
            sys.monitoring.set_events(tool, everywhere)
            return tool

        def _instrument(self, code: CodeType, events: int) -> None:
            if (tool := self._tool) is not None:
                self._instrumented[id(code)] = code
                events |= sys.monitoring.get_local_events(tool, code)
                sys.monitoring.set_local_events(tool, code, events)

        def _go_on(self, *event: object) -> None:
            self._recorder.resume()

        def _enter(self, code: CodeType, is_call: bool) -> object:
            func = self._funcs.tracked.get(id(code)) or self._funcs.of(sys._getframe(2))
            if func is None:
                return sys.monitoring.DISABLE
            if id(code) not in self._with_exits:
                self._instrument(code, _EVENTS.PY_RETURN | _EVENTS.PY_YIELD)
                self._with_exits.add(id(code))
            self._recorder.enter(func, is_call)
            return None

        def _start(self, code: CodeType, offset: int) -> object:
            return self._enter(code, True)

        def _resume(self, code: CodeType, offset: int) -> object:
            return self._enter(code, False)

        def _throw(self, code: CodeType, offset: int, error: BaseException) -> None:
            self._enter(code, False)

        def _stop(self, code: CodeType, offset: int, value: object) -> object:
            func = self._funcs.tracked.get(id(code))
            if func is None:
                return sys.monitoring.DISABLE
            self._recorder.leave(func)
            return None

        def _unwind(self, code: CodeType, offset: int, error: BaseException) -> None:
            self._stop(code, offset, None)

    Tracker = MonitoringTracker
    _CODES = [getattr(method, "__code__", None) for method in vars(MonitoringTracker).values()]
else:
    Tracker = ProfileTracker
    _CODES = list(ProfileTracker.start.__code__.co_consts)

CALLBACK_CODES = [code for code in _CODES if isinstance(code, CodeType) and code.co_name != "start"]
