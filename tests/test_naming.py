import gc
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pyopencl.tools
import pytest

from profiling import measure
from pytest_halprof import HalprofError
from pytest_halprof.profiler.naming.buffers import ExplicitNames

WEIGHTS = np.ones(4)


def names(function, *args, **options):
    profile = measure(function, *args, rounds=2, warmup=0, **options)
    return [slot.name for slot in profile.slots if slot.kind.startswith("to_")]


def test_source_then_destination_then_temp(device, queue):
    def pipeline():
        source, target = np.ones(2), device.buffer(16)
        cl.enqueue_copy(queue, target, source)
        cl.enqueue_copy(queue, target, source + 1)
        cl_array.to_device(queue, source + 1)

    assert names(pipeline) == ["source", "target", "<temp>"]


def test_the_first_variable_defined_wins_even_on_one_line(queue):
    def pipeline(first, second):
        for each in (first, second):
            cl_array.to_device(queue, each)

    assert names(pipeline, np.ones(2), np.ones(2)) == ["first", "second"]


def test_views(queue):
    def pipeline():
        image = np.ones((4, 4))
        row = image[1]
        whole = cl_array.to_device(queue, image.ravel())
        cl_array.to_device(queue, row)
        tail = whole[8:]
        whole[2:4].get()
        tail.get()

    assert names(pipeline) == ["image", "row", "whole", "tail"]


def test_globals_attributes_and_comprehensions(queue):
    class Model:
        def __init__(self):
            self.bias = np.ones(2)

        def upload(self, parts):
            cl_array.to_device(queue, WEIGHTS)
            cl_array.to_device(queue, self.bias)
            extra = np.ones(3)
            return [cl_array.to_device(queue, part) for part in (*parts, extra)]

    assert names(Model().upload, [np.ones(1)]) == ["WEIGHTS", "self.bias", "part", "extra"]


def test_looking_for_a_name_runs_none_of_the_users_code(queue):
    touched = []

    class Lazy:
        def __getattribute__(self, name):
            touched.append(name)
            raise AttributeError(name)

    def pipeline():
        lazy = Lazy()  # noqa: F841
        cl_array.to_device(queue, np.ones(2))

    assert (names(pipeline), touched) == (["<temp>"], [])


def test_released_and_pooled_buffers(device, queue):
    pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue))

    def pipeline():
        old = cl_array.zeros(queue, 4, np.float32, allocator=pool)
        old.base_data.release()
        fresh = cl_array.zeros(queue, 4, np.float32, allocator=pool)
        fresh.get()

    assert names(pipeline) == ["fresh"]


def test_explicit_names_cover_views_and_beat_variables(device, queue):
    explicit = ExplicitNames()
    host, buffer, data = np.ones(4), device.buffer(32), cl_array.zeros(queue, 4, np.float32)
    for array, name in ((host, "input"), (buffer, "scratch"), (data, "output")):
        explicit.add(array, name)

    def pipeline():
        other = np.ones(2)
        cl_array.to_device(queue, host[1:])
        cl.enqueue_copy(queue, buffer, other)
        data[1:].get()

    assert names(pipeline, names=explicit) == ["input", "scratch", "output"]


def test_an_explicit_name_dies_with_its_array(device):
    explicit, host = ExplicitNames(), np.ones(4)
    watched = weakref.ref(host)
    explicit.add(host, "host")
    explicit.add(device.buffer(4), "buffer")
    del host
    gc.collect()
    assert (watched(), explicit.located()) == (None, [])


def test_naming_something_without_memory_is_an_error():
    with pytest.raises(HalprofError, match="got a list"):
        ExplicitNames().add([1, 2], "numbers")


def test_the_variable_that_is_about_to_get_the_copy(queue):
    def pipeline(state):
        uploaded = cl_array.to_device(
            queue,
            state["host"],
        )  # a comment
        doubled: np.ndarray = (uploaded * 2).get()
        shifted = (uploaded * 2).get() + 1
        return doubled, shifted

    assert names(pipeline, {"host": np.ones(2)}) == ["uploaded", "doubled", "<temp>"]


def test_a_buffer_inside_an_assert_does_not_get_pytests_name(queue):
    def pipeline(image):
        assert (cl_array.to_device(queue, image) + 1).get().all()

    assert names(pipeline, np.ones(4)) == ["image", "<temp>"]
