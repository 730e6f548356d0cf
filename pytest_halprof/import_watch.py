"""Tells whether a library is imported, and calls back when a module first is."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, all_suffixes
from types import ModuleType
from typing import Any

__tracebackhide__ = True


Callbacks = Mapping[str, Callable[[], None]]


def imported_library(name: str) -> ModuleType | None:
    """Not a mock or an empty module in its place, nor a mere folder that has its name."""
    module = sys.modules.get(name)
    if module is None or not issubclass(type(module), ModuleType):
        return None
    file = getattr(module, "__file__", None)
    return module if isinstance(file, str) and file.endswith(tuple(all_suffixes())) else None


def deferred_call(package: str, module: str, function: str) -> Callable[[], None]:
    """A callback whose module is imported only when it is due, since that imports the library."""
    return lambda: getattr(import_module(f"{package}.{module}"), function)()


def add_finder(finder: Any) -> None:
    """Behind every watch, so that their callbacks enclose whatever it does."""
    places = [place for place, other in enumerate(sys.meta_path) if isinstance(other, ImportWatch)]
    sys.meta_path.insert(places[-1] + 1 if places else 0, finder)


class ImportWatch:
    """By a module's name: what to call just `after` it has run, and just `before`."""

    def __init__(self, after: Callbacks, before: Callbacks | None = None) -> None:
        self._after, self._before = after, before or {}

    def start(self) -> None:
        if self._after or self._before:
            sys.meta_path.insert(0, self)

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        if name not in self._after and name not in self._before:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    notify = partial(self._notify, name)
                    spec.loader = _NotifyingLoader(spec, spec.loader, notify)
                return spec
        return None

    def _notify(self, name: str, early: bool) -> None:
        callback = (self._before if early else self._after).get(name)
        if callback is not None and self in sys.meta_path:
            callback()


class _NotifyingLoader(Loader):
    def __init__(self, spec: ModuleSpec, loader: Loader, notify: Callable[[bool], None]) -> None:
        self._spec, self._loader, self._notify = spec, loader, notify

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._notify(True)
        self._loader.exec_module(module)
        self._notify(False)
