"""Calls back just after a module has run, or just before, when it is first imported."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

__tracebackhide__ = True


class ImportWatch:
    def __init__(self, callbacks: dict[str, Callable[[], None]], early: bool = False) -> None:
        self._callbacks, self._early = callbacks, early

    def start(self) -> None:
        if self._callbacks:
            sys.meta_path.insert(0, self)

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        if name not in self._callbacks:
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
        if early == self._early and self in sys.meta_path:
            self._callbacks[name]()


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
