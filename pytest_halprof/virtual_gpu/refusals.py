"""What the virtual GPU was asked for and could not compute."""

from pytest_halprof.errors import VirtualGpuError
from pytest_halprof.virtual_gpu import runtime

_USUAL_REMEDY = "Run this test on a real GPU, and skip it here."
_KEPT_BY_THE_RUNTIME = 256

_refused: list[str] = []
_taken_from_runtime = 0


def refuse(what: str, reason: str = "", remedy: str = _USUAL_REMEDY) -> VirtualGpuError:
    """The error to raise. The refusal is noted even if the caller catches it."""
    _refused.append(what)
    reason = f": {reason.rstrip('. ')}" if reason else ""
    return VirtualGpuError(f"The virtual GPU cannot run {what}{reason}. {remedy}")


def take() -> list[str]:
    """Those since this was last called, each once."""
    global _taken_from_runtime
    library = runtime.library()
    count = library.virtual_gpu_refusal_count()
    indices = range(max(_taken_from_runtime, count - _KEPT_BY_THE_RUNTIME), count)
    found = [*_refused, *(library.virtual_gpu_refusal(i).decode(errors="replace") for i in indices)]
    _refused.clear()
    _taken_from_runtime = count
    return list(dict.fromkeys(found))


def raise_if_untold() -> None:
    """For a launch whose caller ignored that it was refused."""
    if status := runtime.library().virtual_gpu_status():
        raise VirtualGpuError(runtime.error_text(status))
