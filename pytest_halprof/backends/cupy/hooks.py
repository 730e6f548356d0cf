"""The one place through which CuPy reaches CUDA.

CuPy's modules copy C function pointers out of `cupy_backends` when they are imported, so the hooks
are set just before that and stay for the life of the process. Between measurements they only keep
track of kernel names and graph captures.
"""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol

from pytest_halprof.backend_api import HookError
from pytest_halprof.backends.cupy.calls import ALLOCATIONS, CALLS, FREES, MODULE_LOADS, WAITS

__tracebackhide__ = True


class Observer(Protocol):
    pool_hook: object
    """Has the methods of a `cupy.cuda.MemoryHook`."""

    def run(self, name: str, real: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Gets a call that queues, waits or frees, and must make it."""

    def after(self, name: str, result: int, size: int) -> None:
        """Is told of an allocation, a module that was loaded, or `LIBRARY_CALL`."""

    def open_range(self, name: str) -> None: ...
    def close_range(self) -> None: ...


LIBRARY_CALL = "library_call"

_REPLACED = CALLS | WAITS | FREES
_OBSERVED = (*ALLOCATIONS, *MODULE_LOADS, LIBRARY_CALL)
_POOL_HOOKS = "get_memory_hooks"
_HOMES = {
    **{name: call.module for name, call in _REPLACED.items()},
    **dict.fromkeys(ALLOCATIONS, "runtime"),
    **dict.fromkeys(MODULE_LOADS, "driver"),
    **dict.fromkeys(("streamBeginCapture", "streamEndCapture", "streamDestroy"), "runtime"),
    "getDevice": "runtime",
    "moduleGetFunction": "driver",
}
_LETTERS = {
    r"intptr_t|size_t": "n",
    r"int|cudaMemcpyKind|__pyx_t_\w+_MemoryKind": "i",
    r"unsigned int": "I",
    r"PyObject \*": "O",
    r"int __pyx_skip_dispatch": "_",
    r"struct __pyx_opt_args_\w+ \*\w+": "*",
    r"void": "",
}
_UPGRADE = "Upgrade pytest-halprof, or install a CUDA build of CuPy 13 or 14."
_TOO_EARLY = (
    "it was imported before pytest-halprof could prepare, probably by another plugin. Put "
    "`-p pytest_halprof.preload` first among pytest's options, or in a script import "
    "pytest_halprof.preload before cupy."
)


class Hooks:
    def __init__(self) -> None:
        try:
            from pytest_halprof.backends.cupy import _trampolines
        except ImportError:
            raise HookError(
                "pytest-halprof was installed without its compiled helper. Install it again where "
                "there is a C compiler and Python's headers, or from a wheel that was built there."
            ) from None
        self.helper = _trampolines
        self.thread_lookups = _trampolines.thread_lookups
        self.kernel_names: dict[int, str] = {}
        self.captures: Counter[int] = Counter()
        self.devices_ever_used: set[int] = set()
        self.lock: AbstractContextManager[None] = nullcontext()
        self.observer: Observer | None = None
        self.memory_hooks: Callable[[], dict[str, object]] = dict
        modules = {home: _import(f"api.{home}") for home in ("runtime", "driver")}
        capsules = {name: self.capsule(modules[home], name) for name, home in _HOMES.items()}
        self.runtime = modules["runtime"]
        self.real = {name: getattr(modules[home], name) for name, home in _HOMES.items()}
        self._keep_track(modules)
        for name, capsule in capsules.items():
            self.helper.redirect(name, capsule)
        for name, call in _REPLACED.items():
            setattr(modules[call.module], name, self._python_entry(name))
        for name in ALLOCATIONS:
            setattr(self.runtime, name, self._python_allocation(name))
        # This module copies the runtime's pointers too, so it comes last.
        name = "get_current_stream_ptr"
        self.helper.redirect(name, self.capsule(_import("stream"), name))

    def set_observer(self, observer: Observer | None) -> None:
        self.observer, handlers = observer, {}
        if observer is not None:
            handlers = {n: partial(_call, observer, n, self.real[n]) for n in _REPLACED}
            handlers |= {name: partial(observer.after, name) for name in _OBSERVED}
            handlers[_POOL_HOOKS] = partial(self._pool_hooks, observer.pool_hook)
        for name in (*_REPLACED, *_OBSERVED, _POOL_HOOKS):
            self.helper.set_handler(name, handlers.get(name))

    def take_devices_used(self) -> list[int]:
        mask = self.helper.take_devices_used()
        devices = [device for device in range(mask.bit_length()) if mask >> device & 1]
        self.devices_ever_used.update(devices)
        return devices

    def capsule(self, module: ModuleType, name: str) -> object:
        """A capsule's name is its C signature."""
        capsule: object = getattr(module, "__pyx_capi__", {}).get(name)
        if capsule is None:
            raise HookError(f"{module.__name__} does not export {name}. {_UPGRADE}")
        declared = self.helper.capsule_name(capsule)
        if _letters(declared) != self.helper.signature(name):
            raise HookError(f"its {name} has an unknown signature, {declared}. {_UPGRADE}")
        return capsule

    def _pool_hooks(self, ours: object) -> dict[str, object]:
        return {**self.memory_hooks(), "halprof": ours}

    def _python_entry(self, name: str) -> Callable[..., Any]:
        """A call from Python goes straight to the function, not through its pointer."""
        real, parameters = self.real[name], _REPLACED[name].parameters

        @wraps(real)
        def entry(*args: Any, **kwargs: Any) -> Any:
            observer, rest = self.observer, parameters[len(args) :]
            if observer is None or len(args) > len(parameters) or set(kwargs) != set(rest):
                return real(*args, **kwargs)
            return observer.run(name, real, (*args, *(kwargs[key] for key in rest)))

        return entry

    def _python_allocation(self, name: str) -> Callable[..., Any]:
        @wraps(real := self.real[name])
        def entry(size: int, *args: Any, **kwargs: Any) -> Any:
            address = real(size, *args, **kwargs)
            if (observer := self.observer) is not None:
                observer.after(name, address, size)
            return address

        return entry

    def _keep_track(self, modules: dict[str, ModuleType]) -> None:
        real = self.real

        def moduleGetFunction(module: int, funcname: str) -> Any:
            handle = real["moduleGetFunction"](module, funcname)
            self.kernel_names[handle] = funcname
            return handle

        def streamBeginCapture(stream: int, *args: Any, **kwargs: Any) -> Any:
            self._count_capture(stream, 1)
            try:
                return real["streamBeginCapture"](stream, *args, **kwargs)
            except BaseException:
                self._count_capture(stream, -1)
                raise

        def streamEndCapture(stream: int) -> Any:
            try:
                return real["streamEndCapture"](stream)
            finally:
                self._count_capture(stream, -1)

        def streamDestroy(stream: int) -> Any:
            self.captures.pop(stream, None)
            return real["streamDestroy"](stream)

        for function in (moduleGetFunction, streamBeginCapture, streamEndCapture, streamDestroy):
            name = function.__name__
            setattr(modules[_HOMES[name]], name, function)
            self.helper.set_handler(name, function)
        self.helper.set_handler("streamBeginCapture", self._count_capture)

    def _count_capture(self, stream: int, change: int) -> None:
        # Under the lock, so that no capture begins while another thread waits for the device.
        with self.lock:
            self.captures += Counter({stream: change})


def _call(observer: Observer, name: str, real: Callable[..., Any], *args: Any) -> Any:
    return observer.run(name, real, args)


def _import(name: str) -> ModuleType:
    return import_module(f"cupy_backends.cuda.{name}")


def _letters(declaration: str) -> str:
    """A C declaration in the notation of _trampolines.c."""
    returned, _, parameters = declaration.removesuffix(")").partition("(")
    letters = [
        next((letter for pattern, letter in _LETTERS.items() if re.fullmatch(pattern, part)), "?")
        for part in (returned.strip(), *parameters.split(", "))
    ]
    return f"{letters[0]}:{''.join(letters[1:])}"


_outcome: Hooks | str = _TOO_EARLY


def install() -> None:
    """Never raises: a failure concerns only the tests that use CuPy, and they report it."""
    global _outcome
    if isinstance(_outcome, str):
        try:
            _outcome = Hooks()
        except HookError as error:
            _outcome = str(error)
        except ImportError as error:  # CuPy is about to explain this better.
            _outcome = f"{error}. {_UPGRADE}"


def installed() -> Hooks:
    if isinstance(_outcome, str):
        raise HookError(f"CuPy cannot be hooked: {_outcome}")
    return _outcome


def if_installed() -> Hooks | None:
    return None if isinstance(_outcome, str) else _outcome


def fail(reason: str) -> None:
    global _outcome
    _outcome = reason
