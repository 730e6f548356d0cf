"""Sets JAX's hooks for the synced rounds, and none for the others."""

from collections.abc import Collection
from contextlib import ExitStack

from jax._src import xla_bridge

from pytest_halprof.backend_api import Backend, CalibrationWork, Device, HookError, Recorder
from pytest_halprof.backends.jax import hooks
from pytest_halprof.backends.jax.arrays import describe
from pytest_halprof.backends.jax.calibration import JaxCalibration
from pytest_halprof.backends.jax.events import Events
from pytest_halprof.backends.jax.retraces import Retraces
from pytest_halprof.backends.jax.self_check import why_blind

__tracebackhide__ = True


class JaxBackend(Backend):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._events = recorder, Events(recorder)
        self._retraces = Retraces(recorder, self._events.hears)
        self._hooks, self._while_attached = ExitStack(), ExitStack()
        self._is_synced = self._is_checked = False

    def attach(self) -> None:
        hooks.require_all()
        if self._check_once() and (reason := why_blind()):
            raise HookError(reason)
        # In wall rounds too: the calls before them made no fast path.
        self._while_attached.enter_context(hooks.dispatch_is_no_retrace())

    def detach(self) -> None:
        self.set_synced(False)
        self._while_attached.close()
        self._events.close()

    def set_synced(self, synced: bool) -> None:
        if synced == self._is_synced:
            return
        self._hooks.close()
        self._is_synced, self._events.queues.may_be_busy = synced, True
        if synced:
            self._hooks.enter_context(hooks.passed_to(self._events))
            self._hooks.enter_context(self._retraces.watched())

    def synchronize(self) -> None:
        self._events.memory.free_the_viewed()
        self._events.queues.wait(is_busy=not self._is_synced)
        if self._check_once() and (reason := why_blind()):
            self._recorder.fail(reason)

    def calibration_work(self, devices: Collection[Device]) -> list[CalibrationWork]:
        return [JaxCalibration(d) for d in self._events.queues.devices if describe(d) in devices]

    def _check_once(self) -> bool:
        """Returns whether it is done. It never starts the devices: the call may configure them."""
        if not self._is_checked and xla_bridge.backends_are_initialized():
            self._is_checked, was_synced = True, self._is_synced
            self.set_synced(False)
            why_blind()
            self.set_synced(was_synced)
        return self._is_checked
