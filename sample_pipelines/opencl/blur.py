"""A separable Gaussian blur. Each pass takes a device array and returns one."""

import os

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

# The switch: leave the first pass on the CPU, as a fall-back might by accident.
# The result stays right, so only a profile shows the round trip.
PASS_ON_CPU = os.environ.get("PASS_ON_CPU") == "1"

WEIGHTS = np.array([1, 8, 28, 56, 70, 56, 28, 8, 1], np.float32) / 256

SOURCE = """
__constant float weights[9] = {1, 8, 28, 56, 70, 56, 28, 8, 1};

__kernel void convolve(__global const float *in, __global float *out, int dx, int dy) {
    int x = get_global_id(0), width = get_global_size(0);
    int y = get_global_id(1), height = get_global_size(1);
    float sum = 0;
    for (int tap = -4; tap <= 4; tap++) {
        int column = x + tap * dx, row = y + tap * dy;
        column = column < 0 ? 0 : column < width ? column : width - 1;
        row = row < 0 ? 0 : row < height ? row : height - 1;
        sum += weights[tap + 4] * in[row * width + column];
    }
    out[y * width + x] = sum / 256;
}
"""


def build(context: cl.Context) -> cl.Kernel:
    kernel = cl.Program(context, SOURCE).build().convolve
    kernel.set_scalar_arg_dtypes([None, None, np.int32, np.int32])
    return kernel


def convolve_on_cpu(pixels: np.ndarray, axis: int) -> np.ndarray:
    padding = [(4, 4) if index == axis else (0, 0) for index in range(2)]
    padded = np.pad(pixels, padding, mode="edge")
    return np.lib.stride_tricks.sliding_window_view(padded, 9, axis) @ WEIGHTS


def blur_h(convolve: cl.Kernel, source: cl_array.Array) -> cl_array.Array:
    if PASS_ON_CPU:
        rows = convolve_on_cpu(source.get(), axis=1)
        return cl_array.to_device(source.queue, rows)
    rows = cl_array.empty_like(source)
    convolve(source.queue, source.shape[::-1], None, source.data, rows.data, 1, 0)
    return rows


def blur_v(convolve: cl.Kernel, rows: cl_array.Array) -> cl_array.Array:
    columns = cl_array.empty_like(rows)
    convolve(rows.queue, rows.shape[::-1], None, rows.data, columns.data, 0, 1)
    return columns


def blur(queue: cl.CommandQueue, convolve: cl.Kernel, image: np.ndarray) -> np.ndarray:
    source = cl_array.to_device(queue, image)
    blurred = blur_v(convolve, blur_h(convolve, source))
    return blurred.get()
