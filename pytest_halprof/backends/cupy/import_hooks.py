"""The hooks that can be set only while one of CuPy's later modules is being imported."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from pytest_halprof.backend_api import HookError
from pytest_halprof.backends.cupy import hooks

_NVTX = "cupy_backends.cuda.libs.nvtx"
_LIBRARIES = {
    **{
        f"cupy_backends.cuda.libs.{name}": "cupy_backends.cuda.stream"
        for name in ("cublas", "curand", "cusolver", "cusparse")
    },
    **dict.fromkeys(
        ("cupy.cuda.cub", "cupy.cuda.thrust", "cupy.random._generator_api"), "cupy.cuda.stream"
    ),
}
"""The wrappers of CUDA's libraries, each with the module that it asks for the current stream."""

_lent: dict[str, tuple[object, int]] = {}


def _follow_streams() -> None:
    """cuFFT and NCCL get their stream from Python, and may make no other call that we see."""
    ours, module = hooks.if_installed(), vars(sys.modules["cupy.cuda.stream"])
    real = module["get_current_stream"]
    if ours is None or hasattr(real, "__wrapped__"):
        return

    @wraps(real)
    def get_current_stream(device_id: int = -1) -> Any:
        stream = real(device_id)
        ours.helper.note_lookup(ours.runtime.getDevice() if device_id == -1 else device_id)
        return stream

    module["get_current_stream"] = get_current_stream


def _follow_pools() -> None:
    if ours := hooks.if_installed():
        module = sys.modules["cupy.cuda.memory_hook"]
        ours.memory_hooks = module.get_memory_hooks
        try:
            for name in ("get_memory_hooks", "_has_memory_hooks"):
                ours.helper.redirect(name, ours.capsule(module, name))
        except HookError as error:
            hooks.fail(str(error))


def _follow_ranges() -> None:
    if (ours := hooks.if_installed()) is None:
        return

    def pushing(real: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(real)
        def push(message: Any, *args: Any, **kwargs: Any) -> Any:
            result = real(message, *args, **kwargs)
            if ours.observer is not None:
                ours.observer.open_range(str(message))
            return result

        return push

    module = vars(sys.modules[_NVTX])

    @wraps(real_pop := module["RangePop"])
    def pop() -> Any:
        if ours.observer is not None:
            ours.observer.close_range()
        return real_pop()

    module.update(
        {name: pushing(module[name]) for name in ("RangePush", "RangePushC")}, RangePop=pop
    )


def _lend_pointer(library: str) -> None:
    """The library copies it, and from then on tells us of each of its calls."""
    if library in _lent:  # By another watch. We would take our own pointer for the real one.
        return
    exports = getattr(sys.modules.get(_LIBRARIES[library]), "__pyx_capi__", {})
    if (ours := hooks.if_installed()) and (capsule := exports.get("get_current_stream_ptr")):
        _lent[library] = capsule, ours.helper.swap(capsule, 0)


def _restore_pointer(library: str) -> None:
    if (ours := hooks.if_installed()) and library in _lent:
        ours.helper.swap(*_lent.pop(library))


BEFORE: dict[str, Callable[[], None]] = {
    "cupy._core": hooks.install,
    **{library: partial(_lend_pointer, library) for library in _LIBRARIES},
}
AFTER: dict[str, Callable[[], None]] = {
    "cupy.cuda.stream": _follow_streams,
    "cupy.cuda.memory_hook": _follow_pools,
    _NVTX: _follow_ranges,
    **{library: partial(_restore_pointer, library) for library in _LIBRARIES},
}
