"""Puts an observer between Python and PyOpenCL's extension module, and takes it away again."""

import gc
import re
import sys
import weakref
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, Protocol, cast

import pyopencl as cl

from pytest_halprof.backend_api import HookError
from pytest_halprof.backend_api.patching import Place, attribute
from pytest_halprof.backends.opencl.commands import COMMANDS, ESSENTIAL, LAUNCH
from pytest_halprof.backends.opencl.counts import METHODS, Counts
from pytest_halprof.backends.opencl.patching import FastConstructor, places_holding

__tracebackhide__ = True

Real = Callable[..., Any]
_PARAMETER = re.compile(r"[(,] ?(\w+):")
_METHODS = {
    "create_buffer": ("Buffer", "__init__"),
    "create_image": ("Image", "_custom_init"),
    "unmap": ("MemoryMap", "release"),
    "create_user_event": ("UserEvent", "__init__"),
    "set_user_event": ("UserEvent", "set_status"),
}


class Observer(Protocol):
    """Also has a method for each key of `_METHODS`, which takes the real one and its arguments."""

    counts: Counts

    def relauncher(self, otherwise: Real) -> Real: ...

    def enqueue(
        self, name: str, real: Real, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any: ...


# Global, so that a hook which someone has kept does nothing now and works in the next measurement.
_observer: Observer | None = None


class _FunctionHook:
    __slots__ = ("name", "real")

    def __init__(self, name: str, real: Real) -> None:
        self.name, self.real = name, real

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        observer = _observer
        if observer is None:
            return self.real(*args, **kwargs)
        return observer.enqueue(self.name, self.real, args, kwargs)


def _launch_hook(observer: Observer, real: Real) -> _FunctionHook:
    """The relauncher comes first, since each frame before the clock counts as the user's time."""

    class LaunchHook(_FunctionHook):
        __slots__ = ("__weakref__",)

    hook = LaunchHook(LAUNCH, real)
    # Weak, because `Hooks` counts the references to the hook and to the real function.
    general = partial(_FunctionHook.__call__, cast(_FunctionHook, weakref.proxy(hook)))
    setattr(LaunchHook, "__call__", staticmethod(observer.relauncher(general)))  # noqa: B010
    return hook


def _method_hook(role: str, real: Real) -> Real:
    handler_of = attrgetter(role)

    def hook(*args: Any, **kwargs: Any) -> Any:
        observer = _observer
        if observer is None:
            return real(*args, **kwargs)
        return handler_of(observer)(real, args, kwargs)

    return hook


class Hooks:
    """Switching is cheap, so that rounds which need no hooks can run without."""

    def __init__(self, observer: Observer) -> None:
        _check_signatures()
        self._observer = observer
        classes = (getattr(cl._cl, name, None) for name in ("Buffer", "UserEvent", "SVMAllocation"))
        self._constructors = [FastConstructor(cls) for cls in classes if cls]
        self._functions = {
            name: _FunctionHook(name, getattr(cl._cl, name))
            for name in COMMANDS
            if hasattr(cl._cl, name)
        }
        self._functions[LAUNCH] = _launch_hook(observer, self._functions[LAUNCH].real)
        self._function_places = [
            (attribute(module, name), hook)
            for name, hook in self._functions.items()
            for module in (cl._cl, cl)
            if vars(module).get(name) is hook.real
        ]
        self._methods: dict[str, tuple[Place, Real, Real]] = {}
        for role, (class_name, name) in _METHODS.items():
            place = attribute(getattr(cl._cl, class_name), name)
            real = place.get()
            if not callable(real):
                raise HookError(f"it has no {class_name}.{name}")
            self._methods[role] = place, real, _method_hook(role, real)
        self._counting = [
            (
                place := attribute(cls, name),
                place.get(),
                _method_hook(f"counts.{role}", vars(cls)[name]),
            )
            for role, methods in METHODS.items()
            for cls, name in map(_find_method, methods)
            if cls is not None
        ]

    def apply(self, everything: bool = True) -> None:
        """Sets all hooks, or only the one for a new UserEvent, which costs other calls nothing."""
        global _observer
        _observer = self._observer
        for constructor in self._constructors:
            constructor.switch_off()
        self._switch(set(_METHODS) if everything else {"create_user_event"}, everything)

    def revert(self) -> None:
        global _observer
        _observer = None
        self._switch(set(), False)
        for constructor in self._constructors:
            constructor.restore()

    def _switch(self, roles: set[str], functions: bool) -> None:
        patches = [(place, hook.real, hook, functions) for place, hook in self._function_places]
        for place, real, hook, is_on in (
            *patches,
            *((*patch, functions) for patch in self._counting),
            *((*patch, role in roles) for role, patch in self._methods.items()),
        ):
            # A place that the user has changed in the meantime is left alone.
            if place.get() is (real if is_on else hook):
                place.set(hook if is_on else real)

    def reach_aliases(self) -> list[str]:
        """Hook `from pyopencl import ...` names too. Returns the functions with some out of reach.

        Call it after `apply`. The slow search is made only for a function that has more references
        than one which nobody imports.
        """
        control = self._functions["_enqueue_read_image"]

        def aliased() -> list[_FunctionHook]:
            public = [hook for name, hook in self._functions.items() if not name.startswith("_")]
            return [h for h in public if sys.getrefcount(h.real) > sys.getrefcount(control.real)]

        if found := aliased():
            # The control too, or the two would differ by references that every function has.
            for hook in (*found, control):
                self._function_places += [(place, hook) for place in places_holding(hook.real)]
            self.apply()
            if aliased():
                gc.collect()  # What holds it may be garbage.
        return [hook.name for hook in aliased() if hook in found and _is_native(hook.real)]

    def release_aliases(self) -> None:
        """Put the real function wherever a hook was imported by name during the measurement."""
        self._function_places.clear()
        hooks = list(self._functions.values())
        self._functions.clear()
        counts = [sys.getrefcount(hook) for hook in hooks]
        for hook, count in zip(hooks, counts, strict=True):
            if count > min(counts):
                for place in places_holding(hook):
                    place.set(hook.real)


def _find_method(dotted: str) -> tuple[type | None, str]:
    """No class, in a build that has no SVM."""
    class_name, _, name = dotted.partition(".")
    cls = getattr(cl._cl, class_name, None) or getattr(cl, class_name, None)
    if cls is not None and name not in vars(cls):
        raise HookError(f"it has no {dotted}")
    return cls, name


def _is_native(function: object) -> bool:
    return type(function).__module__ == "nanobind"


def _check_signatures() -> None:
    for name, command in COMMANDS.items():
        function = getattr(cl._cl, name, None)
        if function is None and name in ESSENTIAL:
            raise HookError(f"it has no {name}")
        # Someone else's wrapper, such as a mock, has no signature to check.
        if _is_native(function):
            found = tuple(_PARAMETER.findall(function.__doc__ or ""))
            if found[: len(command.parameters)] != command.parameters:
                raise HookError(f"its {name} takes unknown parameters ({', '.join(found)})")
