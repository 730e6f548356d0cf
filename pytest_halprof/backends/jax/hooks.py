"""Every private part of JAX that is replaced. While none is, JAX runs as it always does."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, Protocol
from unittest.mock import patch

import jax
from jax._src import config, dispatch, pjit
from jax._src.array import ArrayImpl
from jax._src.interpreters import pxla
from jax._src.lib import _jax, xla_client

__tracebackhide__ = True

Real = Callable[..., Any]
read_value: Real = ArrayImpl._value.fget
wait_for: Real = xla_client.batched_block_until_ready

# By the method of `Events` that takes their calls.
_FUNCTIONS = (
    ("launch", pxla.ExecuteReplicated, "__call__"),
    ("place_inputs", pxla.InputsHandler, "__call__"),
    ("put", xla_client, "batched_device_put"),
    ("move", xla_client, "batched_copy_array_to_devices_with_sharding"),
    ("start_read", ArrayImpl, "copy_to_host_async"),
    # On the CPU, NumPy takes an array's buffer and never asks for its value.
    ("export", ArrayImpl, "__buffer__"),
    ("assemble", ArrayImpl, "__init__"),
    # These make another array of the same memory, and C++ calls no __init__.
    ("finish_put", dispatch._DeferredShardArg, "result_handler"),
    ("rewrap", ArrayImpl, "_rewrap_with_aval_and_sharding"),
    ("first_shard", ArrayImpl, "_fully_replicated_shard"),
    ("delete", ArrayImpl, "delete"),
    ("wait", ArrayImpl, "block_until_ready"),
    ("wait", xla_client, "batched_block_until_ready"),
    ("wait", dispatch.RuntimeTokenSet, "block_until_ready"),
    ("name_region", jax.profiler.TraceAnnotation, "__init__"),
    ("open_region", jax.profiler.TraceAnnotation, "__enter__"),
    ("close_region", jax.profiler.TraceAnnotation, "__exit__"),
)
_PROPERTIES = ("read", "_value"), ("shards", "_arrays")
_FROM_0_12 = ("start_reads", _jax, "batched_copy_to_host_async")


class Listener(Protocol):
    def hears(self) -> bool:
        """Whether to pass on this thread's calls, each with the real function first."""


def require_all() -> None:
    """Raises AttributeError for one that has moved."""
    for _, owner, name in _FUNCTIONS:
        getattr(owner, name)
    for _, name in _PROPERTIES:
        getattr(ArrayImpl, name)
    assert callable(pxla.MeshExecutableFastpathData)
    _in_python()


@contextmanager
def passed_to(listener: Listener) -> Iterator[None]:
    def hook(method: str, real: Real) -> Real:
        handler = partial(getattr(listener, method), real)

        def call(*args: Any, **kwargs: Any) -> Any:
            return (handler if listener.hears() else real)(*args, **kwargs)

        return call

    in_python, fast_path = _in_python(), pxla.MeshExecutableFastpathData
    with ExitStack() as undo:
        for method, owner, name in (*_FUNCTIONS, *[_FROM_0_12] * hasattr(*_FROM_0_12[1:])):
            undo.enter_context(patch.object(owner, name, hook(method, getattr(owner, name))))
        for method, name in _PROPERTIES:
            real = getattr(ArrayImpl, name)
            undo.enter_context(patch.object(ArrayImpl, name, real.getter(hook(method, real.fget))))
        undo.enter_context(
            patch.object(
                pxla,
                "MeshExecutableFastpathData",
                lambda *args, **kwargs: None if in_python.value else fast_path(*args, **kwargs),
            )
        )
        undo.callback(in_python.set_global, False)
        in_python.set_global(True)
        yield


def dispatch_is_no_retrace() -> AbstractContextManager[object]:
    """`jax.no_tracing` also refuses a call that has no fast path. A real retrace still raises."""
    options = vars(config) | {"no_tracing": SimpleNamespace(value=False)}
    return patch.object(pjit, "config", SimpleNamespace(**options))


@cache
def _in_python() -> Any:
    """JAX's C++ dispatch calls no hook. Its cache has other entries while this option is on.

    Those get no fast path, and the usual ones are left as they are. Traces are shared.
    """
    return config.config_ext.Config("halprof_dispatch_in_python", False, include_in_jit_key=True)
