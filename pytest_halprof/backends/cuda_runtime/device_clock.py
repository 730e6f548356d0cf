"""Times a launch or a copy by CUDA events. native/timer.c says how."""

from collections.abc import Callable
from typing import TypeVar

from pytest_halprof.backend_api import DeviceTime, Recorder

try:
    from pytest_halprof.backends.cuda_runtime import _native
except ImportError:
    _native = None  # type: ignore[assignment]

__tracebackhide__ = True

_T = TypeVar("_T")
_NO_HELPER = "that needs Linux, and pytest-halprof's compiled helpers"


def timed(call: Callable[[], _T], stream: int, holds: bool = True) -> tuple[_T, DeviceTime | None]:
    """With a time, it has waited for the stream. `holds` is false for a call that may block."""
    if _native is None:
        return call(), None
    timer = _native.start_timer(stream, holds)
    try:
        result = call()
    finally:
        elapsed = _native.stop_timer(timer)
    return result, None if elapsed < 0 else DeviceTime(elapsed)


def warn_if_unavailable(recorder: Recorder) -> None:
    if obstacle := _NO_HELPER if _native is None else _native.timer_obstacle():
        text = f"CUDA events cannot be used, so the host's clock times the kernels: {obstacle}."
        recorder.warn("host-clock", text)
