"""OpenCL pipelines, from one kernel of 10 us to 25 ms. A real slowdown can be planted in most.

`work=1.5` gives the func `STAGE` half as much again to do. `gap=100` makes the download of a long
pipeline put that gap between rows of the same bytes, which takes longer. No count changes.
"""

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from .stages import numbered_stages

SOURCE = """
#define WRAP(y, height) (y < height ? y : y < 2 * height ? y - height : y - 2 * height)
__constant float weights[3] = {1, 2, 1};

__kernel void convolve(__global const float *in, __global float *out, int height, int dx, int dy) {
    int x = get_global_id(0), width = get_global_size(0), y = get_global_id(1);
    y = WRAP(y, height);
    float sum = 0;
    for (int tap = -1; tap <= 1; tap++) {
        int column = x + tap * dx, row = y + tap * dy;
        column = column < 0 ? 0 : column < width ? column : width - 1;
        row = row < 0 ? 0 : row < height ? row : height - 1;
        sum += weights[tap + 1] * in[row * width + column];
    }
    out[y * width + x] = sum / 4;
}

__kernel void jacobi(__global const float *u, __global float *next, int height) {
    int x = get_global_id(0), width = get_global_size(0), y = get_global_id(1);
    int at = WRAP(y, height) * width + x, end = width * height;
    next[at] = ((x > 0 ? u[at - 1] : 0) + (x < width - 1 ? u[at + 1] : 0)
              + (at >= width ? u[at - width] : 0) + (at < end - width ? u[at + width] : 0)) / 4;
}

__kernel void enlarge(__global const float *in, __global float *out, int factor) {
    int at = get_global_id(0);
    for (int i = 0; i < factor; i++) out[at * factor + i] = in[at];
}

__kernel void orbit(__global const float *rates, __global float *out, int length) {
    int at = get_global_id(0) % length;
    float x = 0.3f;
    for (int i = 0; i < 400; i++) x = rates[at] * x * (1 - x);
    out[at] = x;
}

__kernel void settle(__global const float *rates, __global float *out, int steps) {
    float x = 0.3f;
    for (int i = 0; i < steps; i++) x = rates[0] * x * (1 - x);
    out[0] = x;
}
"""
SHAPE = (840, 858)
RESULT_BYTES = 4 * SHAPE[0] * SHAPE[1]
ROW_BYTES, LONGEST_GAP = 273, 2000


class Pipeline:
    def __init__(self, queue, work=1, gap=0):
        self.queue, self.work, self.gap = queue, work, gap
        program = cl.Program(queue.context, SOURCE).build()
        self.kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}
        for kernel in self.kernels.values():
            kernel.set_scalar_arg_dtypes([None, None] + [np.int32] * (kernel.num_args - 2))
        self.out = np.ones(RESULT_BYTES // ROW_BYTES * (ROW_BYTES + LONGEST_GAP), np.uint8)
        self.random = np.random.default_rng(0).random
        self.prepare()

    def download(self, result):
        if not self.gap:
            return cl.enqueue_copy(self.queue, self.out[:RESULT_BYTES], result.data)
        origins = {"buffer_origin": (0, 0), "host_origin": (0, 0)}
        pitches = {"buffer_pitches": (ROW_BYTES,), "host_pitches": (ROW_BYTES + self.gap,)}
        region = ROW_BYTES, RESULT_BYTES // ROW_BYTES
        return cl.enqueue_copy(
            self.queue, self.out, result.data, region=region, **origins, **pitches
        )


class Blur(Pipeline):
    """Two kernels that are bound by throughput. Every call allocates its device arrays."""

    STAGE = "vertical"

    def prepare(self):
        self.image = self.random(SHAPE, np.float32)

    def __call__(self):
        source = cl_array.to_device(self.queue, self.image)
        self.download(self.vertical(self.horizontal(source)))

    def horizontal(self, source):
        rows, convolve = cl_array.empty_like(source), self.kernels["convolve"]
        convolve(self.queue, SHAPE[::-1], (66, 1), source.data, rows.data, SHAPE[0], 1, 0)
        return rows

    def vertical(self, rows):
        columns, convolve = cl_array.empty_like(rows), self.kernels["convolve"]
        size = SHAPE[1], round(SHAPE[0] * self.work)
        convolve(self.queue, size, (66, 1), rows.data, columns.data, SHAPE[0], 0, 1)
        return columns


class Solver(Pipeline):
    """Twenty short launches on a coarse grid, into arrays that are reused."""

    STAGE = "step"
    GRID = (210, 429)

    def prepare(self):
        self.heat = self.random(self.GRID, np.float32)
        self.grids = [cl_array.zeros(self.queue, self.GRID, np.float32) for _ in range(2)]
        self.fine = cl_array.zeros(self.queue, SHAPE, np.float32)

    def __call__(self):
        u, spare = self.grids
        u.set(self.heat)
        for _ in range(20):
            self.step(u, spare)
            u, spare = spare, u
        self.download(self.refine(u))

    def step(self, u, out):
        size = self.GRID[1], round(self.GRID[0] * self.work)
        self.kernels["jacobi"](self.queue, size, (39, 1), u.data, out.data, self.GRID[0])

    def refine(self, u):
        self.kernels["enlarge"](self.queue, (u.size,), (39,), u.data, self.fine.data, 8)
        return self.fine


class Orbits(Pipeline):
    """A NumPy stage on the host, then a kernel that is bound by latency."""

    STAGE = "iterate"
    LENGTH = 3 * 1430

    def prepare(self):
        self.noise = self.random((self.LENGTH, 32), np.float32)
        self.ends = cl_array.zeros(self.queue, self.LENGTH, np.float32)
        self.plot = cl_array.zeros(self.queue, SHAPE, np.float32)

    def __call__(self):
        rates = cl_array.to_device(self.queue, self.choose_rates())
        self.download(self.draw(self.iterate(rates)))

    def choose_rates(self):
        return 3.5 + np.median(self.noise, axis=1) / 2

    def iterate(self, rates):
        size = (13 * round(self.LENGTH * self.work / 13),)
        self.kernels["orbit"](self.queue, size, (13,), rates.data, self.ends.data, self.LENGTH)
        return self.ends

    def draw(self, ends):
        factor = self.plot.size // self.LENGTH
        self.kernels["enlarge"](self.queue, ends.shape, (13,), ends.data, self.plot.data, factor)
        return self.plot


class Thumbnail(Pipeline):
    """One kernel on an image so small that launches and syncs take much of the time."""

    STAGE = "vertical"
    SIZE = (40, 66 * 8)

    def prepare(self):
        self.image = self.random(self.SIZE, np.float32)

    def __call__(self):
        return self.vertical(cl_array.to_device(self.queue, self.image)).get()

    def vertical(self, rows):
        (height, width), columns = self.SIZE, cl_array.empty_like(rows)
        size = width, round(height * self.work)
        self.kernels["convolve"](self.queue, size, (66, 1), rows.data, columns.data, height, 0, 1)
        return columns


class Boxes(Pipeline):
    """Many tiny NumPy calls on the host, which suffer when a neighbour shares the caches."""

    STAGE = "suppress"

    def prepare(self):
        self.corners = np.sort(self.random((24, 2, 2)), axis=1)
        self.scores = self.random(24)

    def __call__(self):
        return self.describe(self.suppress(np.argsort(self.scores)))

    def suppress(self, order):
        low, high, kept = self.corners[:, 0], self.corners[:, 1], np.ones(len(order), bool)
        for box in order[: round(8 * self.work)]:
            sides = np.clip(np.minimum(high, high[box]) - np.maximum(low, low[box]), 0, None)
            kept = np.where(sides.prod(axis=1) > 0.2, False, kept)
        return kept

    def describe(self, kept):
        return f"{kept.sum()} boxes, median score {np.median(self.scores):.2f}"


class Tiny(Pipeline):
    """One kernel of about 10 us, gated at 5%."""

    STAGE, STEPS, TOLERANCE = "settle", 4400, "5%"

    def prepare(self):
        self.rates, self.x = (cl_array.to_device(self.queue, np.float32([3.7])) for _ in range(2))

    def __call__(self):
        self.settle()

    def settle(self):
        steps = round(self.STEPS * self.work)
        return self.kernels["settle"](self.queue, (1,), (1,), self.rates.data, self.x.data, steps)


class Stages(Pipeline):
    """200 funcs, each with a small kernel and a little NumPy."""

    def prepare(self):
        self.grids = [
            cl_array.to_device(self.queue, self.random((39, 156), np.float32)) for _ in "ab"
        ]
        self.stages = numbered_stages(200)

    def __call__(self):
        for stage in self.stages:
            stage(self)
        return self.grids[0].get()

    def work_of_stage(self):
        rows = int(np.clip(20 + len(self.grids), 1, 39))
        self.kernels["jacobi"](self.queue, (156, rows), (39, 1), *(g.data for g in self.grids), 39)
        self.grids.reverse()


class Spectrum(Pipeline):
    """Reikna's FFT, as that library's users call it."""

    def prepare(self):
        from reikna.cluda import ocl_api
        from reikna.fft import FFT

        self.signal = self.random((64, 512)).astype(np.complex64)
        self.thread = ocl_api().Thread(self.queue)
        self.fft = FFT(self.signal, axes=(1,)).compile(self.thread)

    def __call__(self):
        data = self.thread.to_device(self.signal)
        self.fft(data, data)
        return data.get()


class Ranking(Pipeline):
    """PyOpenCL's own scan, reduction and elementwise kernels."""

    def prepare(self):
        self.scores = self.random(50_000, np.float32)

    def __call__(self):
        scores = cl_array.to_device(self.queue, self.scores)
        shares = cl_array.cumsum(scores) / np.float32(cl_array.sum(scores).get())
        return cl_array.if_positive(shares - 0.5, scores, shares).get()


PIPELINES = {kind.__name__: kind for kind in (Blur, Solver, Orbits)}
SHORT_PIPELINES = {kind.__name__: kind for kind in (Thumbnail, Boxes)}
UNTUNED = {kind.__name__: kind for kind in (Spectrum, Ranking)}
"""The gate's rule was never changed to suit these."""
ALL_PIPELINES = PIPELINES | SHORT_PIPELINES | {"Tiny": Tiny, "Stages": Stages} | UNTUNED
