"""Chooses how PyTorch's ops are seen, and follows what lies around them: stages, graphs, waits."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from threading import get_ident

import torch

from pytest_halprof.backend_api import CalibrationWork, Device
from pytest_halprof.backend_api.extended import ExtendedBackend, ExtendedRecorder, Variables
from pytest_halprof.backends.torch.accelerator import Accelerator, current_kind
from pytest_halprof.backends.torch.calibration import TorchCalibration, cache_flushes
from pytest_halprof.backends.torch.compiler import Compiles, hide_from_compiler
from pytest_halprof.backends.torch.ranges import watch_ranges
from pytest_halprof.backends.torch.source import OpSource
from pytest_halprof.backends.torch.stages import Stages
from pytest_halprof.backends.torch.versions import require_model

__tracebackhide__ = True

_NEW_ACCELERATOR = "torch.utils.backend_registration", "rename_privateuse1_backend"
_GRAPHS = {
    "torch.accelerator.graphs": "Graph",
    "torch.cuda.graphs": "CUDAGraph",
    "torch.xpu.graphs": "XPUGraph",
}
_WAITS = (
    *((f"torch.{name}", "synchronize") for name in ("accelerator", "cuda", "xpu", "mps")),
    *(
        (f"torch.{name}.streams", f"{cls}.synchronize")
        for name in ("cuda", "xpu")
        for cls in ("Stream", "Event")
    ),
)
_NO_HELPER = (
    "pytest-halprof was installed without its compiled helpers. Install it again where there is a "
    "C compiler and Python's headers"
)
_GRAPH_OPS = "A graph was replayed, whose ops are not known."
_MODELLED = "PyTorch cannot be counted at the CUDA runtime, so a model of its ops is used: {}."


class TorchBackend(ExtendedBackend):
    def __init__(self, recorder: ExtendedRecorder) -> None:
        self._recorder = recorder
        self._accelerator = Accelerator(recorder)
        self._compiles = Compiles(recorder)
        self._stages = Stages(recorder, self._accelerator, self._compiles.note)
        self._source = OpSource()
        self._thread: int | None = None
        """The measuring thread, during a tracked call."""

    def attach(self) -> None:
        recorder = self._recorder
        hide_from_compiler(recorder.tracker_codes)
        self._stages.watch()
        self._compiles.watch()
        watch_ranges(recorder)
        recorder.watch(*_NEW_ACCELERATOR, self._new_accelerator)
        for module, cls in _GRAPHS.items():
            recorder.watch(module, f"{cls}.capture_begin", self._capture)
            recorder.watch(module, f"{cls}.replay", self._replay)
        for module, name in _WAITS:
            recorder.watch(module, name, self._wait, sees_opaque=True)
        self._choose_source()

    def detach(self) -> None:
        self._source.detach()

    def set_synced(self, synced: bool) -> None:
        """Ops are seen only in tracked calls, which are all synced."""

    def set_counting(self, is_counting: bool) -> None:
        self._compiles.note()

    def set_tracking(self, is_tracking: bool) -> None:
        self._thread = get_ident() if is_tracking else None
        self._stages.begin_round()
        self._choose_source()
        self._source.set_tracking(is_tracking)

    def end_call(self) -> None:
        self._source.end_call()

    def needs_tracker(self) -> bool:
        return bool(self._accelerator.kind)

    def follows_threads(self) -> bool:
        return bool(self._accelerator.kind) and not self._accelerator.runtime

    def enter_thread(self, is_midway: bool) -> None:
        self._source.enter_thread(is_midway)

    def leave_thread(self) -> None:
        self._source.leave_thread()

    def synchronize(self) -> None:
        self._source.note_devices()
        self._accelerator.synchronize()

    def is_capturing(self) -> bool:
        return self._accelerator.is_capturing()

    def calibration_work(self, devices: Collection[Device]) -> list[CalibrationWork]:
        used = self._accelerator.among(devices)
        return [TorchCalibration(device, self._recorder.is_capturing) for device in used]

    def cache_flushes(self, devices: Collection[Device]) -> list[Callable[[], object]]:
        return cache_flushes(self._accelerator.among(devices))

    def _choose_source(self) -> None:
        """None without an accelerator, where it would only slow ops."""
        if (kind := current_kind()) != self._accelerator.kind:
            self._source.detach()
            self._accelerator.runtime = None
            self._accelerator.kind, self._source = kind, self._source_for(kind)
            self._source.attach()

    def _source_for(self, kind: str | None) -> OpSource:
        parts, obstacle = (self._recorder, self._accelerator, self._stages), None
        if kind is None:
            return OpSource()
        if kind == "cuda" and not torch.version.hip and not (obstacle := _runtime_obstacle()):
            from pytest_halprof.backends.torch.at_runtime.source import RuntimeSource

            return RuntimeSource(*parts)
        require_model(obstacle)
        from pytest_halprof.backends.torch.modelled.source import ModelledSource

        return ModelledSource(*parts, obstacle and _MODELLED.format(obstacle))

    @contextmanager
    def _new_accelerator(self, variables: Variables) -> Iterator[None]:
        """An accelerator that is a package of its own may be imported during the call."""
        yield
        if get_ident() == self._thread:
            self._choose_source()
            self._source.set_tracking(True)

    def _wait(self, variables: Variables) -> AbstractContextManager[None]:
        return self._source.waiting(variables)

    @contextmanager
    def _capture(self, variables: Variables) -> Iterator[None]:
        yield
        self._accelerator.joins_graph()

    def _replay(self, variables: Variables) -> AbstractContextManager[None]:
        self._recorder.unobserved((), _GRAPH_OPS, counts=("op_bytes",))
        return self._source.replaying()


@cache
def _runtime_obstacle() -> str | None:
    """Why CUDA's calls cannot be forwarded in this process."""
    if sys.platform != "linux":
        return f"that needs Linux, not {sys.platform}"
    try:
        from pytest_halprof.backends.torch.at_runtime import install
    except ImportError:
        return _NO_HELPER
    try:
        install.forwarding()
    except (LookupError, OSError, OverflowError, AttributeError, ValueError) as error:
        return str(error)
    return None
