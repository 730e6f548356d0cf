"""Waits for a device. JAX has no call for that, but each device runs its programs in order."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import jax
import numpy
from jax._src import core

from pytest_halprof.backends.jax.hooks import wait_for

__tracebackhide__ = True


@contextmanager
def our_own_work() -> Iterator[None]:
    """Whatever the user has forbidden, or is tracing."""
    with (
        _outside_transformations(),
        jax.transfer_guard("allow"),
        jax.disable_jit(False),
        jax.no_tracing(False),
        jax.set_mesh(None),
    ):
        yield


@contextmanager
def _outside_transformations() -> Iterator[None]:
    axes = core.trace_ctx.axis_env
    core.trace_ctx.set_axis_env(core.top_axis_env)
    try:
        with core.eval_context():
            yield
    finally:
        core.trace_ctx.set_axis_env(axes)


class Queues:
    def __init__(self, unheard: Callable[[], AbstractContextManager[None]]) -> None:
        self.devices: dict[Any, None] = {}
        """Those that have run a program."""
        self.may_be_busy = True
        self._unheard = unheard

    def use(self, devices: Iterable[Any]) -> None:
        known = len(self.devices)
        self.devices.update(dict.fromkeys(devices))
        self.may_be_busy |= len(self.devices) > known

    def wait(self, is_busy: bool = False) -> None:
        if is_busy or self.may_be_busy:
            self.may_be_busy = False
            with self._unheard():
                runs = [_empty_program(device)() for device in list(self.devices)]
            wait_for([run.disassemble_into_single_device_arrays()[0][0] for run in runs])


@cache
def _empty_program(device: Any) -> Callable[[], Any]:
    """It takes no array, which the user would find in `jax.live_arrays()`, and might delete."""
    with our_own_work(), jax.default_device(device):
        compiled = jax.jit(lambda: numpy.int32(0)).lower().compile()
    return partial(compiled.runtime_executable().execute_sharded, [])
