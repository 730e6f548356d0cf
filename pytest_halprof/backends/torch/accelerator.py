"""The devices that the call has used, and whether they may be waited for."""

import warnings
from collections.abc import Callable, Collection, Iterable
from functools import cache
from typing import Any, NamedTuple

import torch

from pytest_halprof.backend_api import Device, cuda_pci_bus_id
from pytest_halprof.backend_api.extended import ExtendedRecorder

__tracebackhide__ = True

_COUNTED = (
    *("waits", "pageable_copies", "launches", "peak_bytes", "kept_bytes", "op_bytes"),
    *("compiles", "first_compiles", "graphs"),
)


class Runtime(NamedTuple):
    mute: Callable[[bool], None]
    """Keeps this thread's calls from being counted."""
    captures: Callable[[], int]
    """How many graphs are being captured."""


class Accelerator:
    def __init__(self, recorder: ExtendedRecorder) -> None:
        self._recorder = recorder
        self._used: dict[Any, Device] = {}
        self._captures: set[Any] = set()
        self.kind: str | None = None
        self.runtime: Runtime | None = None
        """Set where counts come from CUDA's calls."""

    @property
    def is_used(self) -> bool:
        return bool(self._used)

    def of(self, tensors: list[Any], wanted: Any = None) -> list[Any]:
        """The devices of an op with these tensors, and with `device=wanted`."""
        devices, kind = [tensor.device for tensor in tensors if not tensor.is_cpu], self.kind
        if isinstance(wanted, torch.device) and wanted.type == kind:
            index = wanted.index
            index = torch.accelerator.current_device_index() if index is None else index
            devices.append(torch.device(wanted.type, index))
        return [device for device in dict.fromkeys(devices) if device.type == kind]

    def use(self, device: Any) -> Device:
        if device not in self._used:
            self._used[device] = describe(device, self.runtime is not None)
        self._recorder.saw(self._used[device])
        return self._used[device]

    def among(self, devices: Collection[Device]) -> list[Any]:
        return [device for device, described in self._used.items() if described in devices]

    def synchronize(self) -> None:
        """Whole devices, so that no side stream is missed."""
        devices = list(self._used) or self._started()
        if devices and not (self.joins_graph() or self._recorder.is_capturing()):
            self.wait(devices)

    def wait(self, devices: Iterable[Any]) -> None:
        mute = self.runtime.mute if self.runtime else bool
        mute(True)
        try:
            for device in devices:
                _synchronize(device)
        finally:
            mute(False)

    def joins_graph(self) -> bool:
        """Whether this thread's work is being captured, to run only when that is replayed."""
        # The default stream cannot be captured, and asking about it spoils another's capture.
        if self.runtime:
            handle = torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice())
            return bool(handle and torch._C._cuda_isCurrentStreamCapturing())
        stream = torch.accelerator.current_stream()
        if stream.stream_id and _is_capturing(stream):
            self._captures.add(stream)
            return True
        return False

    def is_capturing(self) -> bool:
        """Without the runtime, only the streams that `joins_graph` has met are known."""
        if self.runtime:
            return bool(self.runtime.captures())
        for stream in list(self._captures):
            if not _is_capturing(stream):
                self._captures.discard(stream)
        return bool(self._captures)

    def _started(self) -> list[Any]:
        """The devices that have a context, for when no op has shown which are used."""
        kind = self.kind
        if kind is None or not getattr(torch.get_device_module(kind), "is_initialized", bool)():
            return []
        if kind != "cuda":
            return [torch.device(kind, torch.accelerator.current_device_index())]
        indices = filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count()))
        return [torch.device(kind, index) for index in indices]


def current_kind() -> str | None:
    """Such as "cuda". Asking starts no driver, so the process can still fork."""
    accelerator = torch.accelerator.current_accelerator()
    kind = accelerator and str(accelerator.type)
    return None if kind == "cpu" or (kind == "cuda" and not _has_cuda_device()) else kind


def _synchronize(device: Any) -> None:
    if device.type != "cuda":
        torch.accelerator.synchronize(device.index)
    elif device.index == torch._C._cuda_getDevice():
        torch._C._cuda_synchronize()
    else:  # torch.accelerator would create a context on the current device as it returns there.
        torch.cuda.synchronize(device)


def _is_capturing(stream: Any) -> bool:
    """Before PyTorch 2.12 only a device's module can tell, and only of the current stream."""
    if ask := getattr(stream, "is_capturing", None):
        return bool(ask())
    ask = getattr(torch.get_device_module(stream.device.type), "is_current_stream_capturing", None)
    if ask is None:
        return False
    with stream:
        return bool(ask())


@cache
def _has_cuda_device() -> bool:
    """PyPI's usual build is for CUDA, also on a machine with no GPU."""
    with warnings.catch_warnings(action="ignore"):
        return bool(torch.cuda.device_count())


@cache
def describe(device: Any, is_counted_at_runtime: bool = False) -> Device:
    module = torch.get_device_module(device.type)
    name = module.get_device_name(device.index) if hasattr(module, "get_device_name") else None
    toolkits = {"CUDA": torch.version.cuda, "HIP": torch.version.hip}
    versions = (f"torch's {toolkit} {number}" for toolkit, number in toolkits.items() if number)
    name, counts = name or device.type, _COUNTED + ("allocations",) * is_counted_at_runtime
    # The model's launches and memory cannot be compared with the runtime's.
    is_apart = device.type == "cuda" and not (is_counted_at_runtime or torch.version.hip)
    kind = f"{name}, modelled" if is_apart else ""
    bus = cuda_pci_bus_id(device.index) if device.type == "cuda" and not torch.version.hip else ""
    return Device("torch", name, (f"torch {torch.__version__}", *versions), True, counts, kind, bus)
