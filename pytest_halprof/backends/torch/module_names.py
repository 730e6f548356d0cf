"""Names each module by its path in its model. Names hold for one round."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from weakref import ref

import torch

from pytest_halprof.backend_api.extended import func_id
from pytest_halprof.backend_api.patching import instance_attributes


class ModuleNames:
    """Modules are keyed by id(), since a subclass may define equality."""

    def __init__(self, in_scope: Callable[[], Iterable[object]]) -> None:
        self._in_scope = in_scope
        self._names: dict[int, tuple[ref[Any], str]] = {}
        self._members: dict[int, tuple[ref[Any], dict[int, ref[Any]]]] = {}
        self._models: Counter[str] = Counter()

    def func_id(self, module: Any) -> str:
        if not self._is_named(module):
            self._name_all(self._model_of(module))
        return self._names[id(module)][1]

    def _is_named(self, module: Any) -> bool:
        return id(module) in self._names and self._names[id(module)][0]() is module

    def _model_of(self, module: Any) -> Any:
        """The largest model in the user's variables that contains it, as in `model.encoder`."""
        models = [model for model in self._modules_in_scope() if self._contains(model, module)]
        return max(models, key=lambda model: len(self._members[id(model)][1]), default=module)

    def _modules_in_scope(self) -> Iterator[Any]:
        for value in self._in_scope():
            held = [value] if _is_module(value) else list(instance_attributes(value).values())
            yield from filter(_is_module, held)

    def _contains(self, model: Any, module: Any) -> bool:
        if id(model) not in self._members or self._members[id(model)][0]() is not model:
            members = {id(member): ref(member) for _, member in _walk(model)}
            self._members[id(model)] = ref(model), members
        member = self._members[id(model)][1].get(id(module))
        return member is not None and member() is module

    def _name_all(self, model: Any) -> None:
        members = [(path, member) for path, member in _walk(model) if not self._is_named(member)]
        title = type(uncompiled(model)).__name__
        # A lone module such as a loss is known by its class. Two models must not share slots.
        if any(path for path, _ in members):
            self._models[title] += 1
            title += f"#{self._models[title]}" if self._models[title] > 1 else ""
        for path, member in members:
            is_bare = not path or path[0].isdigit()
            name = ("torch", f"{title}.{path}".rstrip(".")) if is_bare else (title, path)
            self._names[id(member)] = ref(member), func_id(*name)


def uncompiled(module: Any) -> Any:
    """What torch.compile was given, if this is its wrapper."""
    is_wrapper = type(module).__module__ == "torch._dynamo.eval_frame"
    return _children(module).get("_orig_mod", module) if is_wrapper else module


def _is_module(value: object) -> bool:
    return issubclass(type(value), torch.nn.Module)


def _children(module: Any) -> dict[str, Any]:
    return dict(instance_attributes(module).get("_modules", {}).items())


def _walk(model: Any) -> Iterator[tuple[str, Any]]:
    """As named_modules(), without the user's code, and without a step for a compiled wrapper."""
    seen, pending = set(), [("", model)]
    while pending:
        path, module = pending.pop()
        if module is None or id(module) in seen:
            continue
        seen.add(id(module))
        yield path, module
        for name, child in reversed(_children(module).items()):
            is_inner = child is uncompiled(module)
            pending.append((path if is_inner else f"{path}.{name}".lstrip("."), child))
