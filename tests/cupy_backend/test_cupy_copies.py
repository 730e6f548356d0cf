"""Every way across, with counts and bytes worked out by hand."""

import io
import pickle
from functools import partial
from types import SimpleNamespace

import cupy as cp
import cupyx
import numpy as np
import pytest
from cupy import asarray
from cupy.cuda import runtime, texture

from profiling import copies, measure
from pytest_halprof.profiler.naming.buffers import ExplicitNames

seen = partial(measure, rounds=2, warmup=1)
UP, DOWN = "to_device", "to_host"


@pytest.fixture(scope="module")
def values():
    """100 float32 values are 400 bytes; an index is 8."""
    host = np.arange(100, dtype=np.float32)
    x = cp.asarray(host)
    arrays = {"host": host, "x": x, "y": x.copy(), "one": x[:1].reshape(()), "mask": x > 49}
    return globals() | arrays | {"pickled": pickle.dumps(x), "parts": [x[:10]] * 20}


TRANSFERS = {
    "cp.asarray(host)": {UP: (1, 400)},
    "asarray(host[::2])": {UP: (1, 200)},
    "cp.array(host, dtype=np.float64)": {UP: (1, 800)},
    "cp.array([1, 2, 3])": {UP: (1, 24)},
    "cp.array([host, host])": {UP: (1, 800)},
    "y.set(host)": {UP: (1, 400)},
    "pickle.loads(pickled)": {UP: (1, 400)},
    "x[[0, 1]]": {UP: (1, 16)},
    "x[np.array([1, 2, 3])]": {UP: (1, 24)},
    "x[host > 49]": {UP: (1, 100), DOWN: (1, 4)},
    "cp.concatenate(parts)": {UP: (1, 20 * 8)},
    "x.get()": {DOWN: (1, 400)},
    "x[::2].get()": {DOWN: (1, 200)},
    "x.get(out=cupyx.empty_like_pinned(host), blocking=False)": {DOWN: (1, 400)},
    "cp.asnumpy(x)": {DOWN: (1, 400)},
    "one.item()": {DOWN: (1, 4)},
    "float(x.sum())": {DOWN: (1, 4)},
    "int(one)": {DOWN: (1, 4)},
    "bool(mask[3])": {DOWN: (1, 1)},
    "x.tolist()": {DOWN: (1, 400)},
    "x.tobytes()": {DOWN: (1, 400)},
    "repr(x)": {DOWN: (1, 400)},
    "pickle.dumps(x)": {DOWN: (1, 400)},
    "cp.save(io.BytesIO(), x)": {DOWN: (1, 400)},
    "x[mask]": {DOWN: (1, 4)},
    "cp.nonzero(mask)": {DOWN: (1, 4)},
    "[float(v) for v in x[:5]]": {DOWN: (5, 20)},
    "x.data.copy_to_host(host.ctypes.data, 12)": {DOWN: (1, 12)},
    "runtime.memcpy(y.data.ptr, host.ctypes.data, 8, runtime.memcpyDefault)": {UP: (1, 8)},
    "runtime.memcpy(host.ctypes.data, x.data.ptr, kind=4, size=8)": {DOWN: (1, 8)},
    "runtime.memcpy2D(y.data.ptr, 40, host.ctypes.data, 40, 12, 5, 1)": {UP: (1, 60)},
    "cp.asarray(3.0)": {},
    "y.__setitem__(0, 1.5)": {},
    "x.copy()": {},
    "cp.asarray(x)": {},
    "cp.zeros(100)": {},
    "cp.empty(0).get(), x + 1": {},
    "y.data.copy_from_device(x.data, 400)": {},
}
assert all((io, cupyx, runtime))  # The expressions above use them.


@pytest.mark.parametrize("expression", TRANSFERS)
def test_counts_and_bytes(values, expression):
    profile = seen(lambda: (eval(expression, values), cp.empty(1)))
    totals = {total.kind: (total.count, total.bytes) for total in profile.totals if total.count}
    assert (totals, profile.backends) == (TRANSFERS[expression], ("cupy",))


def test_textures():
    channels = texture.ChannelFormatDescriptor(32, 32, 0, 0, runtime.cudaChannelFormatKindFloat)
    array = texture.CUDAarray(channels, 8, 4)

    def pipeline():
        pixels, out = np.ones((4, 16), np.float32), np.empty((4, 16), np.float32)
        array.copy_from(pixels)
        array.copy_to(cp.empty((4, 16), np.float32))
        array.copy_to(out)
        runtime.memcpy2DToArray(array.ptr, 0, 0, pixels.ctypes.data, 64, 16, 2, 1)
        runtime.memcpy2DFromArray(out.ctypes.data, 64, array.ptr, 0, 0, 8, 2, 2)

    assert copies(seen(pipeline)) == [(UP, "pixels", 2, 256 + 32), (DOWN, "out", 2, 256 + 16)]


def names(function, *args, **options):
    return [slot.name for slot in seen(function, *args, **options).slots if slot.bytes]


def test_uploads_are_named_although_they_are_staged():
    class Model:
        weights = None

        def upload(self, image, batch, sizes):
            indices, rows = np.array([1, 2]), [0, 1, 2]
            data = asarray(image, dtype=np.float32)
            cp.array(batch[1])
            cp.asarray(self.weights)
            cp.asarray(sizes)
            data[indices], data[rows]
            shifted = cp.asarray(image + 1)
            return shifted + cp.asarray(image + 2)

    model = Model()
    model.weights = np.ones(3)
    found = names(model.upload, np.ones(8), np.ones((2, 4)), [1, 2])
    assert found == [
        "image",
        "batch",
        "self.weights",
        "sizes",
        "indices",
        "rows",
        "shifted",
        "<temp>",
    ]


def test_downloads_are_named_through_views():
    def pipeline(grid, other, third):
        corner, columns = grid[0], other[:, ::2]
        corner.get()
        grid[1, 2].item()
        columns.get()
        cp.asnumpy(third[::2])
        total = float(grid.sum())
        return total, grid[grid > 0]

    arrays = (cp.ones((4, 4), np.float32) for _ in range(3))
    assert names(pipeline, *arrays) == ["corner", "grid", "columns", "third", "total", "<temp>"]


def test_a_name_does_not_pass_to_the_next_owner_of_a_pooled_address():
    explicit, host = ExplicitNames(), np.ones(4)
    explicit.add(host, "input")

    def pipeline():
        first = cp.asarray(host[:2])
        explicit.add(first, "named")
        address = first.data.ptr
        first.get()
        del first
        second = cp.empty(2)
        assert second.data.ptr == address
        second.get()

    with cp.cuda.using_allocator(cp.cuda.MemoryPool().malloc):
        assert names(pipeline, names=explicit) == ["input", "named", "second"]


def test_an_explicit_name_follows_an_upload_through_views_and_containers():
    explicit, image, other = ExplicitNames(), np.ones((10, 10)), np.ones(3)
    explicit.add(image, "input")

    def pipeline(batch, config, index=0):
        cp.asarray(batch["x"].ravel())
        cp.asarray(batch["x"].reshape(100)[:50].T)
        cp.asarray(config.data.frames[index])
        cp.asarray(config.data.frames[-1])

    config = SimpleNamespace(data=SimpleNamespace(frames=[image, other]))
    assert copies(seen(pipeline, {"x": image}, config, names=explicit)) == [
        (UP, "config.data.frames[-1]", 1, 24),
        (UP, "input", 3, 800 + 400 + 800),
    ]
