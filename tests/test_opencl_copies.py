"""Every way across, with counts and bytes worked out by hand."""

import functools
import gc
import sys
from types import ModuleType

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from pyopencl import Buffer

from profiling import copies, measure, slot
from pytest_halprof.backends.opencl.commands import COMMANDS

FLAGS, MAP = cl.mem_flags, cl.map_flags
RGBA = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
seen = functools.partial(measure, rounds=2, warmup=1)


def test_every_enqueue_function_is_known():
    functions = {name for name in dir(cl._cl) if name.lstrip("_").startswith("enqueue_")}
    waitless = {"_enqueue_marker", "_enqueue_barrier"}
    assert {name for name in functions - waitless if "_gl_" not in name} <= set(COMMANDS)


@pytest.mark.parametrize("blocking", [True, False])
def test_enqueue_copy(device, queue, blocking):
    def pipeline():
        image, out = np.arange(100, dtype=np.float32), np.empty(10, np.float32)
        buffer = device.buffer(400)
        cl.enqueue_copy(queue, buffer, image, is_blocking=blocking)
        cl.enqueue_copy(queue, out, buffer, src_offset=40, is_blocking=blocking).wait()
        assert out.tolist() == list(range(10, 20))

    assert copies(seen(pipeline)) == [("to_device", "image", 1, 400), ("to_host", "buffer", 1, 40)]


def test_bytes_and_bytearrays(device, queue):
    def pipeline():
        payload = b"12345678"
        cl.enqueue_copy(queue, device.state, payload)
        out = bytearray(6)
        cl.enqueue_copy(queue, out, device.state)

    assert copies(seen(pipeline)) == [("to_device", "payload", 1, 8), ("to_host", "out", 1, 6)]


def test_buffers_that_are_created_with_contents(device):
    class Subclass(cl.Buffer):
        pass

    def pipeline():
        table = np.ones(100, np.float32)
        buffer = Buffer(device.context, FLAGS.COPY_HOST_PTR, hostbuf=table)
        assert type(buffer) is cl.Buffer
        cl.Buffer(device.context, FLAGS.READ_ONLY | FLAGS.COPY_HOST_PTR, 40, table)
        Subclass(context=device.context, flags=FLAGS.COPY_HOST_PTR, hostbuf=table[:1])
        cl.Buffer(device.context, FLAGS.READ_WRITE, 4000)

    assert copies(seen(pipeline)) == [("to_device", "table", 3, 444)]


def test_use_host_ptr_is_no_copy_but_is_pointed_out(device):
    profile = seen(lambda: cl.Buffer(device.context, FLAGS.USE_HOST_PTR, hostbuf=np.ones(4)))
    assert copies(profile) == []
    assert "USE_HOST_PTR" in profile.warnings[0]


def test_rectangles(device, queue):
    def pipeline():
        grid, buffer = np.ones((8, 8), np.float32), device.buffer(256)
        layout = {"buffer_origin": (0, 0), "host_origin": (0, 0)}
        pitches = {"buffer_pitches": (32,), "host_pitches": (32,)}
        cl.enqueue_copy(queue, buffer, grid, region=(12, 5), **layout, **pitches)
        cl.enqueue_copy(queue, grid, buffer, region=(8, 2), **layout, **pitches)

    assert copies(seen(pipeline)) == [("to_device", "grid", 1, 60), ("to_host", "buffer", 1, 16)]


def test_images(device, queue):
    def pipeline():
        pixels = np.ones((4, 8, 4), np.float32)
        texture = cl.image_from_array(device.context, pixels, 4)
        blank = cl.create_image(device.context, FLAGS.READ_WRITE, RGBA, shape=(8, 4))
        cl.enqueue_copy(queue, blank, pixels, origin=(0, 0), region=(2, 3))
        cl.enqueue_copy(queue, pixels, texture, origin=(0, 0), region=(8, 2))
        mapped = cl.enqueue_map_image(queue, blank, MAP.READ, (0, 0), (8, 1), (8, 4), np.float32)
        mapped[0].base.release()

    assert copies(seen(pipeline)) == [
        ("to_device", "pixels", 2, 512 + 96),
        ("to_host", "blank", 1, 128),
        ("to_host", "texture", 1, 256),
    ]


@pytest.mark.parametrize(
    ("flags", "directions"),
    [
        (MAP.READ, ["to_host"]),
        (MAP.WRITE, ["to_device", "to_host"]),
        (MAP.READ | MAP.WRITE, ["to_device", "to_host"]),
        (MAP.WRITE_INVALIDATE_REGION, ["to_device"]),
    ],
)
@pytest.mark.parametrize("release", ["call", "with", "destructor"])
def test_map_and_unmap(device, queue, flags, directions, release):
    from pyopencl import enqueue_map_buffer

    buffer = device.buffer(400)

    def pipeline():
        view, _ = enqueue_map_buffer(queue, buffer, flags, 40, (10,), np.float32)
        if release == "call":
            view.base.release(queue)
        elif release == "with":
            with view.base:
                pass

    profile = seen(pipeline)
    assert [(kind, count, size) for kind, _, count, size in copies(profile)] == [
        (direction, 1, 40) for direction in directions
    ]
    untimed = [s.kind for s in profile.slots if s.time_s is None]
    assert untimed == (["to_device"] if release == "destructor" and flags != MAP.READ else [])


def test_svm(device, queue):
    def pipeline():
        host, shared = np.ones(10, np.float32), cl.csvm_empty(device.context, 10, np.float32)
        opaque = cl.SVMAllocation(device.context, 40, 64, cl.svm_mem_flags.READ_WRITE)
        cl.enqueue_copy(queue, cl.SVM(shared), host)
        cl.enqueue_copy(queue, opaque, cl.SVM(shared))
        cl.enqueue_copy(queue, host, opaque, byte_count=8)
        with cl.SVM(shared).map_rw(queue) as view:
            view[0] = 2
        with opaque.map_ro(queue):
            pass
        queue.finish()

    assert copies(seen(pipeline)) == [
        ("to_device", "host", 1, 40),
        ("to_device", "shared", 1, 40),
        ("to_host", "opaque", 2, 48),
        ("to_host", "shared", 1, 40),
    ]


def test_work_on_the_device_is_no_copy(device, queue):
    def pipeline():
        zeros = cl_array.zeros(queue, 64, np.float32)
        cl.enqueue_copy(queue, device.buffer(256), zeros.copy().data)
        cl.enqueue_fill(queue, zeros.data, np.float32(1), 256)

    profile = seen(pipeline)
    assert (copies(profile), profile.backends) == ([], ("opencl",))
    assert [(total.count, total.bytes) for total in profile.totals[:2]] == [(0, 0), (0, 0)]


def test_launches_and_copies_inside_pyopencls_own_library(queue):
    def total(numbers):
        result = cl_array.sum(cl_array.to_device(queue, numbers) * 2)
        assert result.get() == 2000

    profile = seen(total, np.ones(1000, np.float32))
    assert copies(profile) == [("to_device", "numbers", 1, 4000), ("to_host", "result", 1, 4)]
    kernels = [s for s in profile.slots if s.kind == "kernel"]
    assert len(kernels) >= 2
    assert {kernel.func for kernel in kernels} == {"total"}
    assert [s.name for s in profile.slots if s.kind == "func"] == ["total"]


def test_launches_through_aliases(device, queue):
    # Not in this module, where it would make every measurement in the process search the heap.
    module = ModuleType("module")
    exec("from pyopencl import enqueue_nd_range_kernel as launch", vars(module))

    class Runner:
        def __init__(self):
            self.launch = cl.enqueue_nd_range_kernel

    runner, enclosed = Runner(), cl.enqueue_nd_range_kernel

    def pipeline():
        for way in (module.launch, runner.launch, enclosed, cl.enqueue_nd_range_kernel):
            way(queue, device.bump, (1,), None)

    profile = seen(pipeline)
    assert (slot(profile, "kernel", "bump").count, profile.warnings) == (4, ())
    assert module.launch is runner.launch is enclosed is cl._cl.enqueue_nd_range_kernel


def test_an_alias_out_of_reach_is_pointed_out(device, queue):
    bound = functools.partial(cl.enqueue_nd_range_kernel, queue, device.bump, (1,), None)
    assert "enqueue_nd_range_kernel is held where it cannot be hooked" in seen(bound).warnings[0]


def test_an_alias_that_is_garbage_is_not_pointed_out(device):
    gc.disable()
    try:
        cycle = [cl.enqueue_nd_range_kernel]
        cycle.append(cycle)
        del cycle
        assert seen(device.fast).warnings == ()
    finally:
        gc.enable()


def test_an_alias_taken_during_the_measurement_is_given_the_real_function(device):
    namespace = {}

    def pipeline():
        namespace["alias"] = cl.enqueue_map_buffer
        gc.collect()  # An old holder is found after every young one.

    seen(pipeline, rounds=1, warmup=0)
    assert namespace["alias"] is cl._cl.enqueue_map_buffer


@pytest.mark.parametrize(
    "mistake",
    [
        lambda device: cl.enqueue_copy(device.queue, np.empty(100), device.state),
        lambda device: cl.enqueue_copy(None, np.empty(1), device.state),
        lambda device: cl.enqueue_copy(device.queue, np.empty(1), device.state, bogus=1),
        lambda device: device.fast(wait_for=5),
        lambda device: device.fast(wait_for=["event"]),
        lambda device: cl.Buffer(device.context, FLAGS.COPY_HOST_PTR, 99, np.ones(1)),
    ],
)
def test_errors_are_the_same_as_without_profiling(device, mistake):
    with pytest.raises(Exception) as plain:  # noqa: PT011
        mistake(device)
    with pytest.raises(plain.type) as profiled:
        seen(mistake, device)
    assert str(profiled.value) == str(plain.value)


def test_sites(queue):
    def pipeline():
        data = cl_array.zeros(queue, 1, np.int32)
        data.get()
        for _ in range(3):
            data.get()
        return sys._getframe().f_lineno

    last = pipeline()
    sites = slot(seen(pipeline), "to_host", "data").sites
    assert [(site.line, site.count) for site in sites] == [(last - 1, 3), (last - 3, 1)]
    assert sites[0].file.endswith("test_opencl_copies.py")
