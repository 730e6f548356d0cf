"""What a back end implements, and what it may call. docs/backends.md shows how to write one."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from pytest_halprof.errors import HookError as HookError
from pytest_halprof.model.names import Direction as Direction
from pytest_halprof.model.names import Kind

_T = TypeVar("_T")
ADDRESSES = "addresses"
"""This process's address space, which SVM and CUDA memory share with the host."""


@dataclass(frozen=True)
class BackendSpec:
    """What an entry point in the group `halprof.backends` names. It must not import `library`."""

    name: str
    library: str
    """The package to hook, by its import name. The back end is loaded once that is imported."""
    adapter: str
    """The module that implements `Adapter`."""
    blind_spots: str
    """Completes the sentence "<name> cannot see ..."."""
    install_hint: str = ""
    device_hint: str = ""
    before_import: Mapping[str, Callable[[], None]] = field(default_factory=dict, compare=False)
    """For hooks that can be set only while the library loads: what to call, by module name."""
    after_import: Mapping[str, Callable[[], None]] = field(default_factory=dict, compare=False)
    companions: tuple[str, ...] = ()
    """Other packages whose objects show that a call uses the library, such as its compiled part."""


@dataclass(frozen=True, eq=False)
class Device:
    """Make one for each device, and keep it."""

    backend: str
    name: str
    versions: tuple[str, ...]
    has_counted_copies: bool = True
    counts: tuple[str, ...] = ()
    """Those that the back end reports, besides copies. The others are null, never 0."""
    kind: str = ""
    """What the counts that depend on the device are stored under, if not its `name`."""
    pci_bus_id: str = ""
    """Of an NVIDIA GPU, such as "0000:3b:00.0", so that its throttled rounds can be discarded."""


class MemoryRange(NamedTuple):
    """A range of bytes in an address space. Unlike an array, it keeps no memory alive."""

    space: Hashable
    start: int
    stop: int

    def contains(self, other: "MemoryRange") -> bool:
        return self.space == other.space and self.start <= other.start <= other.stop <= self.stop


class Copy(NamedTuple):
    """A transfer between host and device. It is named after the variable that holds either end."""

    direction: Direction
    size: int
    source: MemoryRange | None
    destination: MemoryRange | None
    may_be_staged: bool = False
    """Whether the library may have put the data into a buffer of its own first."""
    name: str | None = None
    """The library's own name for the buffer, which only `halprof.name` overrides."""
    faults: int | None = None
    """Its page faults, if it is reported later than it ended."""
    blocks: bool = False
    """Whether the host waits for it, which adds to `waits`."""
    is_pageable: bool = False
    origins: tuple[MemoryRange, ...] = ()
    """If no variable holds the source: the arrays that it was made from, the nearest first."""


class DeviceTime(int):
    """Nanoseconds by the device's own clock. Such an `elapsed` is judged more finely."""

    __slots__ = ()


class PendingEvent(Protocol):
    """An event that was reported without a time."""

    def settle(self, elapsed: int) -> None:
        """Supply the time after all, under the lock."""


class Recorder(Protocol):
    """Receives events, under `lock`. `elapsed` is in nanoseconds, or None if no sync was safe."""

    @property
    def lock(self) -> AbstractContextManager[None]:
        """Re-entrant. It stops this thread's clock, so a hook's own time is in no slot."""

    @property
    def is_timing(self) -> bool:
        """False in a call that is only counted. Inject no sync then: any `elapsed` is ignored."""

    @property
    def is_counting(self) -> bool:
        """Whether `count` and `allocate` are heeded just now."""

    def released(self) -> AbstractContextManager[None]:
        """Gives up the lock around code that may wait for another thread, but not the clock."""

    def timed(self, call: Callable[[], _T], wait: Callable[[], object]) -> tuple[_T, int]:
        """Calls, between two waits if `is_timing`. Returns the result and `elapsed`."""

    def kernel(self, device: Device, name: str, elapsed: int | None) -> PendingEvent | None: ...

    def copy(self, device: Device, copy: Copy, elapsed: int | None) -> PendingEvent | None: ...

    def work(self, device: Device, elapsed: int | None) -> PendingEvent | None:
        """Device work with no slot of its own, such as a fill. Its time goes to its func."""

    def count(self, name: str, amount: int = 1) -> None:
        """Adds to a count. `kernel` adds to `launches` by itself, and `copy` to those of copies."""

    def allocate(self, size: int) -> Callable[[], None]:
        """Device memory is now in use. When it no longer is, call the result on any thread."""

    def open_region(self, name: str, through: str | None = None) -> None:
        """A range begins. It is a region if the user's code has called the module `through`."""

    def close_region(self) -> None:
        """This thread's innermost range ends."""

    def fail(self, reason: str) -> None:
        """Fails the test, unless this is outside the tracked call."""

    def warn(self, code: str, text: str, always: bool = False) -> None:
        """Adds a line to the report: if this round is being recorded, or `always`."""

    def unobserved(
        self,
        kinds: tuple[Kind, ...],
        reason: str,
        func_ids: Sequence[str] | None = None,
        is_certain: bool = True,
        counts: tuple[str, ...] | None = None,
    ) -> None:
        """Work that no hook sees, so that a budget which could match it cannot pass.

        It lies in the current func, or in `func_ids`. If those are empty it may be anywhere.
        It is missing from `counts`: by default, all that such work adds to.
        """


class CalibrationWork(Protocol):
    """Runs the fixed work of `backend_api.calibration` to completion, between rounds."""

    @property
    def is_held(self) -> Callable[[], bool]:
        """Tells whether waiting for the device is unsafe just now."""

    def launch(self, steps: int) -> int | None:
        """Returns the kernel's nanoseconds, if the device's clock tells them."""

    def copy(self) -> DeviceTime | None:
        """To the device and back. Returns the time of both, if the device's clock tells it."""


class Backend(ABC):
    """Lives for one measurement, from `attach` to `detach`."""

    def attach(self) -> None:  # noqa: B027
        """Set the hooks, or raise HookError."""

    @abstractmethod
    def detach(self) -> None:
        """Remove the hooks. This may be called twice, or after a failed `attach`."""

    @abstractmethod
    def set_synced(self, synced: bool) -> None:
        """From now on, either report each command, or stay out of the way."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all queued work, as far as that cannot deadlock."""

    def calibration_work(self, devices: Collection[Device]) -> list[CalibrationWork]:
        """The work for each of this back end's devices among those that the call used."""
        return []


class SelfTest(NamedTuple):
    """`run` copies `size` bytes to a device, launches one kernel and copies them back."""

    device: str
    size: int
    run: Callable[[], None]
    launches: int = 1
    """0 where the back end has no slots for kernels."""


class Adapter(Protocol):
    def create(self, recorder: Recorder) -> Backend: ...

    def memory_of(self, value: object) -> MemoryRange | None:
        """Where an array of this library lies, or None. It must run none of the user's code."""

    def self_tests(self) -> Iterator[SelfTest]:
        """One for each device, for `halprof doctor` and the contract tests."""


def buffer_range(buffer: Any) -> MemoryRange | None:
    """Where a NumPy array, or anything else with the buffer protocol, lies on the host."""
    import numpy

    try:
        is_array = issubclass(type(buffer), numpy.ndarray)
        view = numpy.asarray(buffer if is_array else memoryview(buffer))
    except (TypeError, ValueError, BufferError):
        return None
    address = view.__array_interface__["data"][0]
    return strided_range(ADDRESSES, address, view.shape, view.strides, view.itemsize)


def strided_range(
    space: object, origin: int, shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int
) -> MemoryRange | None:
    start, stop = origin, origin + itemsize
    for length, stride in zip(shape, strides, strict=True):
        if length == 0:
            return None
        if stride < 0:
            start += (length - 1) * stride
        else:
            stop += (length - 1) * stride
    return MemoryRange(space, start, stop)


def cuda_pci_bus_id(number: int) -> str:
    """By which NVML knows that CUDA device, whatever CUDA_VISIBLE_DEVICES says. Or ""."""
    text, device = ctypes.create_string_buffer(32), ctypes.c_int()
    with suppress(OSError, AttributeError):
        driver = ctypes.CDLL("libcuda.so.1")
        if not driver.cuDeviceGet(ctypes.byref(device), number):
            driver.cuDeviceGetPCIBusId(text, len(text), device)
    return text.value.decode()
