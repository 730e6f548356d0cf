"""Asks the driver which device Halide has chosen, since times hold for one model only."""

import ctypes
import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from typing import Any

from pytest_halprof.backends.halide.apis import Api
from pytest_halprof.backends.halide.runtime import Runtime

_CL_QUEUE_DEVICE, _CL_DEVICE_NAME, _CL_DRIVER_VERSION = 0x1091, 0x102B, 0x102D
_CL_DEVICE_TYPE, _CL_DEVICE_PLATFORM, _CL_PLATFORM_NAME = 0x1000, 0x1031, 0x0902
_CL_CPU, _VULKAN_CPU = 2, 4
# Larger than VkPhysicalDeviceProperties, which starts with five numbers and then the name.
_PROPERTIES_BYTES, _NAME_AT = 4096, 20

Description = tuple[str, str, str]
"""The model, the driver's version, and for a CPU the driver's name. Any may be empty."""


def describe(api: Api, runtime: Runtime | None) -> Description:
    """Call this when Halide has used the device."""
    try:
        if api.feature == "CUDA":
            return _cuda()
        if runtime is not None and api.feature in _THROUGH_HALIDE:
            return _THROUGH_HALIDE[api.feature](runtime)
    except (OSError, AttributeError):
        pass
    return "", "", ""


def _function(address: int | None, *parameters: Any, returns: Any = c_int) -> Any:
    if not address:
        raise OSError("no such function")
    return CFUNCTYPE(returns, *parameters)(address)


def _check(status: int) -> None:
    if status:
        raise OSError(f"status {status}")


def _opencl(runtime: Runtime) -> Description:
    find = runtime.symbol("halide_opencl_get_symbol")
    acquire = _function(runtime.symbol("halide_acquire_cl_context"), *[c_void_p] * 3, c_int)
    release = _function(runtime.symbol("halide_release_cl_context"), c_void_p)
    context, queue, device = c_void_p(), c_void_p(), c_void_p()
    _check(acquire(None, byref(context), byref(queue), 0))
    release(None)

    def ask(name: bytes, about: c_void_p, what: int, answer: Any) -> Any:
        address = _function(find, c_void_p, c_char_p, returns=c_void_p)(None, name)
        get_info = _function(address, c_void_p, c_uint32, c_size_t, c_void_p, c_void_p)
        _check(get_info(about, what, ctypes.sizeof(answer), byref(answer), None))
        return answer.value

    ask(b"clGetCommandQueueInfo", queue, _CL_QUEUE_DEVICE, device)
    name, driver = (
        ask(b"clGetDeviceInfo", device, what, ctypes.create_string_buffer(1024))
        for what in (_CL_DEVICE_NAME, _CL_DRIVER_VERSION)
    )
    platform = c_void_p()
    cpu_driver: Any = b""
    if ask(b"clGetDeviceInfo", device, _CL_DEVICE_TYPE, ctypes.c_uint64()) & _CL_CPU:
        ask(b"clGetDeviceInfo", device, _CL_DEVICE_PLATFORM, platform)
        text = ctypes.create_string_buffer(1024)
        cpu_driver = ask(b"clGetPlatformInfo", platform, _CL_PLATFORM_NAME, text)
    name, driver, cpu_driver = (
        text.decode(errors="replace") for text in (name, driver, cpu_driver)
    )
    return name, driver, cpu_driver


def _vulkan(runtime: Runtime) -> Description:
    acquire = _function(runtime.symbol("halide_vulkan_acquire_context"), *[c_void_p] * 8, c_int)
    release = _function(runtime.symbol("halide_vulkan_release_context"), *[c_void_p] * 5)
    handles = [c_void_p() for _ in range(7)]
    _check(acquire(None, *map(byref, handles), 0))
    _, instance, device, physical_device, queue, _, messenger = handles
    release(None, instance, device, queue, messenger)
    if not physical_device:
        raise OSError("no device")
    properties = (c_uint32 * (_PROPERTIES_BYTES // 4))()
    ctypes.CDLL("libvulkan.so.1").vkGetPhysicalDeviceProperties(physical_device, properties)
    name = ctypes.string_at(ctypes.addressof(properties) + _NAME_AT)
    model = name.decode(errors="replace")
    return model, str(properties[1]), model.partition(" (")[0] * (properties[4] == _VULKAN_CPU)


def _cuda() -> Description:
    """Unless told, Halide picks one of the devices by its cores, so all their models are named."""
    driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    count, version, device = c_int(), c_int(), c_int()
    _check(driver.cuDeviceGetCount(byref(count)))
    _check(driver.cuDriverGetVersion(byref(version)))
    chosen, names = os.environ.get("HL_GPU_DEVICE", ""), set()
    for ordinal in [int(chosen)] if chosen.isdecimal() else range(count.value):
        name = ctypes.create_string_buffer(256)
        _check(driver.cuDeviceGet(byref(device), ordinal))
        _check(driver.cuDeviceGetName(name, len(name), device))
        names.add(name.value.decode(errors="replace"))
    return " or ".join(sorted(names)), str(version.value), ""


_THROUGH_HALIDE: dict[str, Callable[[Runtime], Description]] = {
    "OpenCL": _opencl,
    "Vulkan": _vulkan,
}
