"""Where an array lies, and how large it is. Nothing here waits for it."""

import platform
from functools import cache, lru_cache
from math import prod
from typing import Any

import jax
import jaxlib
from jax._src.array import ArrayImpl

from pytest_halprof.backend_api import Device, MemoryRange, cuda_pci_bus_id

HOST_MEMORY = "pinned_host", "unpinned_host"
_COUNTED = ("waits", "launches", "peak_bytes", "kept_bytes", "compiles", "first_compiles")


def memory_of(value: Any) -> MemoryRange | None:
    """An array has no views, so each is a space of its own."""
    return MemoryRange(("jax", id(value)), 0, value.nbytes) if type(value) is ArrayImpl else None


def plain(value: Any) -> Any:
    """The array inside a random key. None for what holds none, such as a token."""
    array = getattr(value, "_base_array", value)
    return array if type(array) is ArrayImpl else None


def shard_bytes(array: Any) -> tuple[int, ...]:
    """On each of this process's devices."""
    aval = array.aval
    return _shard_bytes(array.sharding, aval.shape, aval.dtype.itemsize)


def first_device(array: Any) -> Any:
    return _place(array.sharding)[0]


def is_on_host(array: Any) -> bool:
    """In host memory, or on the CPU of a machine that has an accelerator."""
    return _place(array.sharding)[1]


@lru_cache(maxsize=1024)
def _shard_bytes(sharding: Any, shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return (int(prod(sharding.shard_shape(shape)) * itemsize),) * len(sharding.addressable_devices)


@lru_cache(maxsize=1024)
def _place(sharding: Any) -> tuple[Any, bool]:
    device = min(sharding.addressable_devices or sharding.device_set, key=lambda each: each.id)
    return device, sharding.memory_kind in HOST_MEMORY or is_host(device)


@cache
def is_host(device: Any) -> bool:
    return bool(device.platform == "cpu" and jax.default_backend() != "cpu")


@cache
def describe(device: Any) -> Device:
    versions: tuple[str, ...] = f"jax {jax.__version__}", f"jaxlib {jaxlib.__version__}"
    if device.platform == "cpu":  # XLA's temporaries depend on the instruction set.
        return Device("jax", "CPU", versions, counts=_COUNTED, kind=f"XLA on {platform.machine()}")
    driver = " ".join(device.client.platform_version.split())
    bus = cuda_pci_bus_id(device.local_hardware_id) if "cuda" in driver else ""
    return Device("jax", device.device_kind, (*versions, driver), counts=_COUNTED, pci_bus_id=bus)
