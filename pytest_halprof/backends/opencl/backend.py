"""Runs each OpenCL command to completion, where that is safe, and times it."""

from collections.abc import Collection
from typing import Any

import pyopencl as cl

from pytest_halprof.backend_api import CalibrationWork, Device, HookError
from pytest_halprof.backend_api.extended import (
    ExtendedBackend,
    ExtendedRecorder,
    Launch,
    ProfilingQueue,
)
from pytest_halprof.backends.opencl.calibration import OpenCLCalibration
from pytest_halprof.backends.opencl.commands import COMMANDS, LAUNCH, MAPPINGS, UNMAP, WAIT
from pytest_halprof.backends.opencl.counts import Counts
from pytest_halprof.backends.opencl.device_clock import duration
from pytest_halprof.backends.opencl.events import Events
from pytest_halprof.backends.opencl.hooks import Hooks, Real
from pytest_halprof.backends.opencl.queues import Queue, Queues

__tracebackhide__ = True

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
# `program.kernel(...)` makes a new kernel object every time.
_MOST_REMEMBERED = 32


class OpenCLBackend(ExtendedBackend):
    def __init__(self, recorder: ExtendedRecorder) -> None:
        self._recorder = recorder
        self._events, self.counts = Events(recorder), Counts(recorder)
        self._queues = Queues()
        self._launches: list[Launch] = []
        self._hooks: Hooks | None = None
        self._synced = self._has_all_hooks = False

    def attach(self) -> None:
        try:
            self._hooks = Hooks(self)
            self._hooks.apply()
        except (HookError, AttributeError) as error:
            raise HookError(
                f"PyOpenCL {cl.VERSION_TEXT} cannot be hooked: {error}. Upgrade pytest-halprof, "
                "or install a PyOpenCL release from 2025.1 to 2026.1."
            ) from None
        for name in self._hooks.reach_aliases():
            self._recorder.warn(
                "opencl-alias",
                f"pyopencl.{name} is held where it cannot be hooked, such as in a default argument "
                f"or a partial, and calls through that are not seen. Call it as cl.{name}(...).",
                always=True,
            )

    def detach(self) -> None:
        hooks, self._hooks = self._hooks, None
        self._synced = False
        self._launches.clear()
        if hooks is not None:
            hooks.revert()
            hooks.release_aliases()
        self._queues = Queues()

    def set_synced(self, synced: bool) -> None:
        self._synced = synced
        self._launches.clear()
        needs_all = synced or not self._queues.predictable
        if self._hooks is not None and not (needs_all and self._has_all_hooks):
            self._hooks.apply(everything=needs_all)
            self._has_all_hooks = needs_all

    def synchronize(self) -> None:
        self._queues.synchronize()

    def calibration_work(self, devices: Collection[Device]) -> list[CalibrationWork]:
        queues = self._queues
        return [
            OpenCLCalibration(*queues.homes[d], queues.held) for d in devices if d in queues.homes
        ]

    def end_round(self) -> None:
        self._launches.clear()
        self._queues.end_round()

    def relauncher(self, otherwise: Real) -> Real:
        return self._recorder.relauncher(
            self._launches, COMMANDS[LAUNCH].parameters.index("wait_for"), otherwise
        )

    def enqueue(self, name: str, real: Real, args: Args, kwargs: Kwargs) -> Any:
        if name == WAIT:
            return self.counts.wait_for_events(real, args, kwargs)
        return self._run(name, COMMANDS[name].parameters, real, args, kwargs)

    def unmap(self, real: Real, args: Args, kwargs: Kwargs) -> Any:
        queue = self._events.queue_of_mapping(args[0])
        return self._run(UNMAP, ("self", "queue", "wait_for"), real, args, kwargs, queue)

    def create_buffer(self, real: Real, args: Args, kwargs: Kwargs) -> None:
        self._create(real, args, kwargs, kwargs.get("hostbuf", args[4] if len(args) > 4 else None))

    def create_image(self, real: Real, args: Args, kwargs: Kwargs) -> None:
        # PyOpenCL calls this itself, with the host buffer last.
        self._create(real, args, kwargs, args[-1])

    def create_user_event(self, real: Real, args: Args, kwargs: Kwargs) -> None:
        self._queues.needs_watching = True
        self.set_synced(self._synced)
        real(*args, **kwargs)

    def set_user_event(self, real: Real, args: Args, kwargs: Kwargs) -> None:
        if not (self._synced and self._recorder.is_timing):
            real(*args, **kwargs)
            return
        with self._recorder.lock:
            self._queues.forget_started()
            start = self._recorder.clock()
            real(*args, **kwargs)
            if not self._queues.held():
                self._queues.settle(self._recorder.clock, start)

    def _run(
        self,
        name: str,
        parameters: tuple[str, ...],
        real: Real,
        args: Args,
        kwargs: Kwargs,
        default_queue: cl.CommandQueue | None = None,
    ) -> Any:
        recorder, queues = self._recorder, self._queues
        with recorder.lock:
            given = dict(zip(parameters, args, strict=False), **kwargs)
            user_queue = given.get("queue") or default_queue
            if not isinstance(user_queue, cl.CommandQueue):
                return real(*args, **kwargs)
            wait_for = given.get("wait_for")
            if wait_for is not None and hasattr(wait_for, "__next__"):
                # An iterator can be read only once.
                given["wait_for"] = wait_for = list(wait_for)
                args, kwargs = _with(parameters, args, kwargs, "wait_for", wait_for)
            queue = queues.admit(user_queue, wait_for)
            if not queues.is_simple():
                self._launches.clear()
            if self._synced and recorder.is_timing and not queues.held():
                profiling = self._profiling(name, queue)
                if profiling:
                    args, kwargs = _with(parameters, args, kwargs, "queue", profiling.queue)
                start = self._recorder.start_when_idle(self.synchronize)
                result = real(*args, **kwargs)
                (profiling or queue).finish()
                by_host, by_device = recorder.clock() - start, profiling and duration(result)
                self._events.command(name, given, result, queue.device, by_device or by_host)
                if name == LAUNCH and queues.is_simple() and not recorder.wants_each_event:
                    kernel, profiling = given["kernel"], profiling if by_device else None
                    details = kernel.function_name, real, queue.finish, profiling
                    self._remember(Launch(user_queue, kernel, *details))
                return result
        # This may block until another thread sets a UserEvent, so it must not hold the lock.
        result = real(*args, **kwargs)
        if self._synced or name in MAPPINGS:
            with recorder.lock:
                pending = self._events.command(name, given, result, queue.device, None)
                if pending is not None:
                    queues.defer(result[1] if isinstance(result, tuple) else result, pending)
        return result

    def _profiling(self, name: str, queue: Queue) -> ProfilingQueue | None:
        """A mapping stays on the user's queue, on which it may be released with no hook of ours."""
        is_timed = name not in MAPPINGS and COMMANDS[name].is_work
        return queue.profiling if is_timed and self._recorder.takes_device_times else None

    def _remember(self, new: Launch) -> None:
        if not any(old.kernel is new.kernel and old.queue is new.queue for old in self._launches):
            self._launches.append(new)
            del self._launches[:-_MOST_REMEMBERED]

    def _create(self, real: Real, args: Args, kwargs: Kwargs, hostbuf: object) -> None:
        if hostbuf is None or not self._synced:
            real(*args, **kwargs)
            self.counts.created(args[0])
            return
        with self._recorder.lock:
            start = self._recorder.start_when_idle(self.synchronize)
            real(*args, **kwargs)
            elapsed = self._recorder.clock() - start
            self.counts.created(args[0])
            context = args[0].context
            device = self._queues.device(context, context.devices[0])
            self._events.creation(args[0], hostbuf, device, elapsed)


def _with(
    parameters: tuple[str, ...], args: Args, kwargs: Kwargs, name: str, value: object
) -> tuple[Args, Kwargs]:
    """The same arguments, but for one that was given."""
    if name in kwargs:
        return args, kwargs | {name: value}
    at = parameters.index(name)
    return (*args[:at], value, *args[at + 1 :]), kwargs
