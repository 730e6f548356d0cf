"""Compiles the user's pipeline once more, with or without profiling. Theirs is left as it is."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import halide as hl

from pytest_halprof.backend_api import HookError
from pytest_halprof.backends.halide import methods
from pytest_halprof.backends.halide.runtime import Runtime

__tracebackhide__ = True

_PROFILING = hl.TargetFeature.Profile, hl.TargetFeature.ProfileByTimer


def is_profiled(target: Any) -> bool:
    return any(map(target.has_feature, _PROFILING))


def with_profiling(target: Any, is_wanted: bool) -> Any:
    for feature in _PROFILING:
        target = target.without_feature(feature)
    return target.with_feature(hl.TargetFeature.Profile) if is_wanted else target


def is_known(target: Any) -> bool:
    return target is not None and bool(target.bits) and target.arch != hl.TargetArch.ArchUnknown


def outputs_of(owner: Any) -> list[Any]:
    return [owner] if isinstance(owner, hl.Func) else list(owner.outputs())


class OtherBuild(NamedTuple):
    build: Any
    target: Any
    """The user's."""


# Not by measurement, since a Callable that the user caches outlives the one that compiled it.
OTHER_BUILDS: weakref.WeakKeyDictionary[Any, OtherBuild] = weakref.WeakKeyDictionary()


class Builds:
    def __init__(self, runtime: Runtime | None, on_users_compile: Callable[[], None]) -> None:
        self.compiled = 0
        self._on_users_compile = on_users_compile
        self._runtime = runtime
        self._builds: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()

    def target_of(self, owner: Any, given: Any) -> Any:
        """What `realize` would run on. It leaves the Func or Pipeline compiled, as that would."""
        compiled = self._runtime and self._runtime.compiled_target(owner)
        if self._runtime and not is_known(compiled):
            self._builds.pop(owner, None)  # It has been scheduled anew.
        if not is_known(given) and is_known(compiled):
            return compiled
        target = given if is_known(given) else hl.get_jit_target_from_environment()
        if self._runtime or is_known(given):
            is_func = isinstance(owner, hl.Func)
            self.compile(
                owner,
                partial(
                    methods.compile_func if is_func else methods.compile_pipeline, owner, target
                ),
            )
        return target

    def compile(self, owner: Any, compile_jit: Callable[[], Any]) -> Any:
        """Halide compiles only for another target than the last, or after a new schedule."""
        if self._runtime is None or not owner.defined():
            return compile_jit()
        before = self._runtime.compiled_target(owner)
        if not is_known(before):
            self._builds.pop(owner, None)
        result = compile_jit()
        if self._runtime.compiled_target(owner) != before:
            self._on_users_compile()
        return result

    def build(self, owner: Any, target: Any) -> Any:
        builds = self._builds.setdefault(owner, {})
        if (key := target.to_string()) not in builds:
            build = hl.Pipeline(outputs_of(owner))
            try:
                methods.compile_pipeline(build, target)
            except hl.HalideError as error:
                raise HookError(
                    f"Halide cannot compile this pipeline for {key}. If it is meant for another "
                    f"target, pass that to realize(). {error}"
                ) from None
            builds[key] = build
            self.compiled += 1
        return builds[key]
