"""Runs a profiled build of each Halide pipeline in synced rounds, and the plain one in others."""

from collections.abc import Collection
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import halide as hl

from pytest_halprof.backend_api import Backend, CalibrationWork, Device
from pytest_halprof.backend_api.extended import ExtendedRecorder
from pytest_halprof.backend_api.patching import attribute
from pytest_halprof.backends.halide import methods
from pytest_halprof.backends.halide.builds import (
    OTHER_BUILDS,
    Builds,
    OtherBuild,
    is_known,
    is_profiled,
    outputs_of,
    with_profiling,
)
from pytest_halprof.backends.halide.gpus import Gpus, device_buffer
from pytest_halprof.backends.halide.memory import is_bounds_query
from pytest_halprof.backends.halide.methods import Real
from pytest_halprof.backends.halide.report_observer import ReportObserver
from pytest_halprof.backends.halide.runtime import open_runtime
from pytest_halprof.backends.halide.trials import Trial, Trials

if TYPE_CHECKING:  # It needs the compiled helper.
    from pytest_halprof.backends.halide.hooked_observer import HookedObserver

__tracebackhide__ = True

_UNPROFILED_CALLABLE = (
    "A Halide Callable was compiled without profiling, which cannot be added afterwards. Compile "
    "it for target.with_feature(hl.TargetFeature.Profile), or call realize() instead. Or compile "
    "it inside the measured call, with no cache that an earlier test or a fixture has filled."
)
_UNSEEN_FUNCS = "halide cannot see the Funcs of a Callable that was compiled without profiling"
_PROFILED_WALL = (
    "A Halide Callable was compiled with profiling, so the wall time includes its syncs. Compile "
    "it on first use inside the measured call to avoid that."
)
_COMPILING = "A Halide pipeline was compiled during a measured call. That is in no slot's time."

# Global, so that a hook which someone has kept does nothing now and works in the next measurement.
_backend: "HalideBackend | None" = None


def _hook(role: str, real: Real) -> Real:
    @wraps(real)
    def hook(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        backend = _backend
        if backend is None:
            return real(owner, *args, **kwargs)
        return getattr(backend, role)(real, owner, args, kwargs)

    return hook


class HalideBackend(Backend):
    def __init__(self, recorder: ExtendedRecorder) -> None:
        self._recorder = recorder
        self._synced = self._has_profiled_code = False
        runtime = open_runtime()
        self._runtime = None if isinstance(runtime, str) else runtime
        self._gpus = Gpus(self._runtime)
        # Used under the lock: two profiled pipelines at once would abort the process.
        self._observer: ReportObserver | HookedObserver
        if isinstance(runtime, str):
            self._observer = ReportObserver(recorder, self._gpus, runtime)
        else:
            from pytest_halprof.backends.halide import hooked_observer

            self._observer = hooked_observer.HookedObserver(recorder, self._gpus, runtime)
        self._builds = Builds(self._runtime, partial(recorder.count, "compiles"))
        self._trials = Trials()
        self._patches = [
            (attribute(cls, name), vars(cls)[name], _hook(role, methods.function_of(cls, name)))
            for (cls, name), role in methods.ROLES.items()
        ]

    def attach(self) -> None:
        self._switch(True)

    def detach(self) -> None:
        self._switch(False)
        self._observer.close()

    def set_synced(self, synced: bool) -> None:
        self._synced = synced
        self._switch(synced or self._has_profiled_code)
        if not synced:
            self._observer.pause()

    def synchronize(self) -> None:
        if not self._synced:
            self._gpus.synchronize()

    def calibration_work(self, devices: Collection[Device]) -> list[CalibrationWork]:
        return self._gpus.calibration_work(devices)

    def realize(self, real: Real, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = args[1] if len(args) == 2 else kwargs.get("target")
        is_mistaken = len(args) + ("target" in kwargs) > 2 or not owner.defined()
        if is_mistaken or not (given is None or isinstance(given, hl.Target)):
            return real(owner, *args, **kwargs)
        with self._recorder.lock:
            target = self._builds.target_of(owner, given)
            self._has_profiled_code |= is_profiled(target)
            trial = self._trial(owner, args, kwargs)
            is_observed = self._synced and trial is None
            wanted = with_profiling(target, is_observed and self._needs_profiling(target))
            compiled = self._builds.compiled
            if wanted == target:
                call = partial(real, owner, *args, **kwargs)
            else:
                build, keywords = self._builds.build(owner, wanted), kwargs | {"target": wanted}
                call = partial(methods.realize_pipeline, build, *args[:1], **keywords)
            if self._builds.compiled > compiled and self._recorder.is_timing:
                self._recorder.warn("halide-compile", _COMPILING)
            if is_observed:
                outputs = [func.name() for func in outputs_of(owner) for _ in range(func.outputs())]
                return self._observer.observe(call, target, outputs)[0]
        return trial(call) if trial else call()

    def compile_to_callable(
        self, real: Real, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        with self._recorder.lock:
            compiled = real(owner, *args, **kwargs)
            given = dict(zip(("arguments", "target"), args, strict=False), **kwargs)
            target = given.get("target")
            target = target if is_known(target) else hl.get_jit_target_from_environment()
            self._recorder.count("compiles")
            if self._needs_profiling(target):
                other = with_profiling(target, not is_profiled(target))
                OTHER_BUILDS[compiled] = OtherBuild(real(owner, given["arguments"], other), target)
            if self._recorder.is_timing:
                self._recorder.warn("halide-compile", _COMPILING)
        return compiled

    def call(self, real: Real, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        build, target = OTHER_BUILDS.get(owner, (None, None))
        if build is not None:
            self._has_profiled_code |= is_profiled(target)
            trial = self._trial(owner, args, kwargs)
            is_observed = self._synced and trial is None
            owner = owner if is_profiled(target) == is_observed else build
            if not is_observed:
                plain = partial(real, owner, *args, **kwargs)
                return trial(plain) if trial else plain()
        call = partial(real, owner, *args, **kwargs)
        with self._recorder.lock:
            if not self._synced:
                return self._observer.silence(call)
            is_query = any(map(is_bounds_query, (*args, *kwargs.values())))
            result, was_profiled = self._observer.observe(call, target, ())
            if was_profiled and build is None:
                self._has_profiled_code = True
                self._recorder.warn("halide-profiled-wall", _PROFILED_WALL)
            elif not was_profiled and not is_query:
                self._report_unprofiled()
        return result

    def copy_to_device(
        self, real: Real, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self._synced and self._runtime and not owner.has_device_allocation():
            with self._recorder.lock:
                device_buffer(*args, **kwargs)  # The first use creates what is to be hooked.
        return self.copy_to_host(real, owner, args, kwargs)

    def copy_to_host(
        self, real: Real, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        call = partial(real, owner, *args, **kwargs)
        if not (self._synced and self._runtime):
            return call()
        with self._recorder.lock:
            return self._observer.observe(call, None, ())[0]

    def compile_jit(
        self, real: Real, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        return self._builds.compile(owner, partial(real, owner, *args, **kwargs))

    def device_sync(
        self, real: Real, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        self._recorder.count("waits", owner.has_device_allocation())
        return real(owner, *args, **kwargs)

    def _needs_profiling(self, target: Any) -> bool:
        """Only a profiled build tells of its Funcs and launches, and it takes another compile."""
        return self._recorder.needs_funcs or target.has_gpu_feature() or is_profiled(target)

    def _report_unprofiled(self) -> None:
        """The hooks count its copies all the same."""
        if self._recorder.needs_times or self._runtime is None:
            self._recorder.fail(_UNPROFILED_CALLABLE)
        else:
            self._recorder.blind_spot(_UNSEEN_FUNCS)
            self._recorder.unobserved(("func", "kernel"), _UNPROFILED_CALLABLE)

    def _trial(self, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trial | None:
        if self._runtime is not None or not self._synced:
            return None
        return self._trials.due(owner, (*args, *kwargs.values()), not self._recorder.is_tracking)

    def _switch(self, is_on: bool) -> None:
        global _backend
        _backend = self if is_on else None
        for place, real, hook in self._patches:
            # A method that the user has changed in the meantime is left alone.
            if place.get() is (real if is_on else hook):
                place.set(hook if is_on else real)
