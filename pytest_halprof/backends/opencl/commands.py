"""PyOpenCL's enqueue functions: their parameters, and what they copy to or from the host."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy
import pyopencl as cl

from pytest_halprof.backend_api import Copy, Direction, MemoryRange, buffer_range
from pytest_halprof.backends.opencl.memory import is_svm_allocation, memory_range, svm_range

Arguments = Mapping[str, Any]


class Mapped(NamedTuple):
    """The copies of a mapping, as a device with its own memory makes them."""

    on_map: Copy | None
    on_unmap: Copy | None


class Command(NamedTuple):
    """`parameters` are the leading ones. `copy` and `mapping` are asked after the call."""

    parameters: tuple[str, ...]
    copy: Callable[[Arguments], Copy | None] | None = None
    mapping: Callable[[Arguments, Any], Mapped] | None = None
    is_work: bool = True
    is_launch: bool = False
    """Whether it is a fill or a copy within the device, unless it has a `copy`."""


def transfer(
    direction: Direction, size: int, host: MemoryRange | None, device: MemoryRange | None
) -> Copy:
    ends = (host, device) if direction == "to_device" else (device, host)
    return Copy(direction, int(size), *ends)


def _linear(direction: Direction, offset: str) -> Command:
    def copy(given: Arguments) -> Copy:
        buffer = given["hostbuf"]
        size = buffer.nbytes if isinstance(buffer, numpy.ndarray) else memoryview(buffer).nbytes
        device = memory_range(given["mem"], given.get(offset, 0), size)
        return transfer(direction, size, buffer_range(buffer), device)

    return Command(("queue", "mem", "hostbuf", offset, "wait_for", "is_blocking"), copy)


def _block(direction: Direction, parameters: str) -> Command:
    """A rectangle of a buffer, whose width is in bytes, or of an image, in pixels."""

    def copy(given: Arguments) -> Copy:
        memory = given["mem"]
        size = prod(map(int, given["region"])) * _element_size(memory)
        device = memory_range(memory, 0, 1)
        return transfer(direction, size, buffer_range(given["hostbuf"]), device)

    return Command(tuple(parameters.split()), copy)


def _element_size(memory: Any) -> int:
    return int(memory.element_size) if isinstance(memory, cl.Image) else 1


def _svm_copy(given: Arguments) -> Copy | None:
    source, destination = given["src"], given["dst"]
    from_device = is_svm_allocation(source)
    if from_device == is_svm_allocation(destination):
        return None
    size = given.get("byte_count")
    if size is None:
        size = source.size if source.size is not None else destination.size
    ends = svm_range(source, size), svm_range(destination, size)
    return Copy("to_host" if from_device else "to_device", int(size), *ends)


def _mapped(flags: int, size: int, host: MemoryRange | None, device: MemoryRange) -> Mapped:
    discards = flags & getattr(cl.map_flags, "WRITE_INVALIDATE_REGION", 0)
    return Mapped(
        None if discards else transfer("to_host", size, host, device),
        transfer("to_device", size, host, device) if flags & ~cl.map_flags.READ else None,
    )


def _map_buffer(given: Arguments, result: Any) -> Mapped:
    array = result[0]
    device = memory_range(given["buf"], given["offset"], array.nbytes)
    return _mapped(given["flags"], array.nbytes, buffer_range(array), device)


def _map_image(given: Arguments, result: Any) -> Mapped:
    image = given["img"]
    size = prod(map(int, given["region"])) * _element_size(image)
    return _mapped(given["flags"], size, buffer_range(result[0]), memory_range(image, 0, 1))


def _map_svm(given: Arguments, result: Any) -> Mapped:
    size = given["svm"].size if given.get("size") is None else given["size"]
    region = svm_range(given["svm"], size)
    return _mapped(given["flags"], size, region, region)


def _command(parameters: str, **details: Any) -> Command:
    return Command(tuple(parameters.split()), **details)


def _launch(parameters: str, **details: Any) -> Command:
    return _command(parameters, is_launch=True, **details)


WAIT = "wait_for_events"
LAUNCH = "enqueue_nd_range_kernel"
UNMAP = "MemoryMap.release"
SVM_UNMAP = "_enqueue_svm_unmap"

_RECT = "queue mem hostbuf buffer_origin host_origin region buffer_pitches host_pitches"
_IMAGE = "queue mem origin region hostbuf row_pitch slice_pitch"
_WAITS = " wait_for is_blocking"

# Present in every build, so a missing one means a PyOpenCL that we do not understand.
ESSENTIAL = {
    WAIT: _command("arg", is_work=False),
    LAUNCH: _command("queue kernel global_work_size local_work_size global_work_offset wait_for"),
    "_enqueue_read_buffer": _linear("to_host", "src_offset"),
    "_enqueue_write_buffer": _linear("to_device", "dst_offset"),
    "_enqueue_read_buffer_rect": _block("to_host", _RECT + _WAITS),
    "_enqueue_write_buffer_rect": _block("to_device", _RECT + _WAITS),
    "_enqueue_read_image": _block("to_host", _IMAGE + _WAITS),
    "_enqueue_write_image": _block("to_device", _IMAGE + _WAITS),
    "enqueue_map_buffer": _command(
        "queue buf flags offset shape dtype order strides" + _WAITS, mapping=_map_buffer
    ),
    "enqueue_map_image": _command(
        "queue img flags origin region shape dtype order strides" + _WAITS, mapping=_map_image
    ),
}

# Present if PyOpenCL was built against recent enough headers.
OPTIONAL = {
    "_enqueue_svm_memcpy": _launch("queue is_blocking dst src wait_for byte_count", copy=_svm_copy),
    "_enqueue_svm_map": _command("queue is_blocking flags svm wait_for size", mapping=_map_svm),
    SVM_UNMAP: _command("queue svm wait_for"),
    "_enqueue_svm_memfill": _launch("queue dst pattern byte_count wait_for"),
    "_enqueue_svm_migrate_mem": _command("queue svms flags wait_for"),
    "_enqueue_copy_buffer": _launch("queue src dst byte_count src_offset dst_offset wait_for"),
    "_enqueue_copy_buffer_rect": _launch(
        "queue src dst src_origin dst_origin region src_pitches dst_pitches wait_for"
    ),
    "_enqueue_copy_image": _launch("queue src dest src_origin dest_origin region wait_for"),
    "_enqueue_copy_buffer_to_image": _launch("queue src dest offset origin region wait_for"),
    "_enqueue_copy_image_to_buffer": _launch("queue src dest origin region offset wait_for"),
    "_enqueue_fill_buffer": _launch("queue mem pattern offset size wait_for"),
    "enqueue_fill_image": _launch("queue mem color origin region wait_for"),
    "enqueue_migrate_mem_objects": _command("queue mem_objects flags wait_for"),
    "enqueue_copy_buffer_p2p_amd": _launch("platform queue src dst byte_count wait_for"),
    # These do no work, but they can put a queue behind a UserEvent.
    "_enqueue_marker_with_wait_list": _command("queue wait_for", is_work=False),
    "_enqueue_barrier_with_wait_list": _command("queue wait_for", is_work=False),
    "_enqueue_wait_for_events": _command("queue wait_for", is_work=False),
}

COMMANDS = ESSENTIAL | OPTIONAL
MAPPINGS = {UNMAP, SVM_UNMAP, *(name for name, command in COMMANDS.items() if command.mapping)}
