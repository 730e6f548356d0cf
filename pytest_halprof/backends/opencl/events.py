"""Turns OpenCL commands that have been enqueued into events."""

from typing import Any

import pyopencl as cl

from pytest_halprof.backend_api import Copy, Device, PendingEvent, buffer_range
from pytest_halprof.backend_api.extended import ExtendedRecorder
from pytest_halprof.backend_api.patching import instance_attributes
from pytest_halprof.backends.opencl.commands import (
    COMMANDS,
    LAUNCH,
    SVM_UNMAP,
    UNMAP,
    Arguments,
    transfer,
)
from pytest_halprof.backends.opencl.memory import memory_range

_OPEN_MAP = "_halprof_open_map"


class Events:
    def __init__(self, recorder: ExtendedRecorder) -> None:
        self._recorder = recorder
        self._svm_write_backs: dict[int, Copy | None] = {}

    def command(
        self, name: str, given: Arguments, result: Any, device: Device, elapsed: int | None
    ) -> PendingEvent | None:
        if name == LAUNCH:
            return self._recorder.kernel(device, given["kernel"].function_name, elapsed)
        if name != UNMAP and not COMMANDS[name].is_work:
            return None
        copy, command = self._copy_of(name, given, result, device), COMMANDS.get(name)
        may_block = command is not None and "is_blocking" in command.parameters
        blocks = may_block and bool(given.get("is_blocking", True))
        if copy is not None:
            return self._recorder.copy(device, copy._replace(blocks=blocks), elapsed)
        self._recorder.count("waits", blocks)
        self._recorder.count("launches", command is not None and command.is_launch)
        return self._recorder.work(device, elapsed)

    def creation(self, memory: Any, hostbuf: object, device: Device, elapsed: int) -> None:
        if memory.flags & cl.mem_flags.COPY_HOST_PTR:
            size = _image_size(memory) if isinstance(memory, cl.Image) else memory.size
            ends = buffer_range(hostbuf), memory_range(memory, 0, size)
            self._recorder.copy(device, transfer("to_device", size, *ends), elapsed)
            return
        self._recorder.waited(elapsed)
        if memory.flags & cl.mem_flags.USE_HOST_PTR:
            self._recorder.warn(
                "opencl-host-pointer",
                "A buffer uses host memory in place (USE_HOST_PTR). Any copies that the driver "
                "makes for it are not counted.",
            )

    def queue_of_mapping(self, memory_map: object) -> cl.CommandQueue | None:
        opened: _OpenMap | None = instance_attributes(memory_map).get(_OPEN_MAP)
        if opened is None:
            self._warn_of_unknown_mapping()
        return opened.queue if opened else None

    def _copy_of(self, name: str, given: Arguments, result: Any, device: Device) -> Copy | None:
        if name == UNMAP:
            opened: _OpenMap | None = instance_attributes(given["self"]).pop(_OPEN_MAP, None)
            return opened.close() if opened else None
        if name == SVM_UNMAP:
            if given["svm"].svm_ptr not in self._svm_write_backs:
                self._warn_of_unknown_mapping()
            return self._svm_write_backs.pop(given["svm"].svm_ptr, None)
        command = COMMANDS[name]
        if command.mapping is None:
            return command.copy(given) if command.copy else None
        mapped = command.mapping(given, result)
        if "svm" in given:
            self._svm_write_backs[given["svm"].svm_ptr] = mapped.on_unmap
        else:
            opened = _OpenMap(self._recorder, given["queue"], device, mapped.on_unmap)
            setattr(result[0].base, _OPEN_MAP, opened)
        return mapped.on_map

    def _warn_of_unknown_mapping(self) -> None:
        self._recorder.warn(
            "opencl-earlier-mapping",
            "A mapping from before the measurement was released, and its copy to the device is "
            "not counted. Map it inside the measured call, or in `setup`.",
        )


class _OpenMap:
    """Rides on a MemoryMap, whose C++ destructor unmaps without passing any hook."""

    def __init__(
        self,
        recorder: ExtendedRecorder,
        queue: cl.CommandQueue,
        device: Device,
        write_back: Copy | None,
    ) -> None:
        self._recorder, self.queue, self._device = recorder, queue, device
        self._write_back = write_back

    def close(self) -> Copy | None:
        write_back, self._write_back = self._write_back, None
        return write_back

    def __del__(self) -> None:
        if (write_back := self.close()) is not None:
            with self._recorder.lock:
                if self._recorder.copy(self._device, write_back, None) is not None:
                    self._recorder.warn(
                        "opencl-dropped-mapping",
                        "A writable mapping was dropped without release(), so its copy to the "
                        "device is counted but not timed. Call array.base.release() to time it.",
                    )


def _image_size(image: cl.Image) -> int:
    layers = getattr(image, "array_size", 0)
    return image.element_size * image.width * (image.height or 1) * (image.depth or layers or 1)
