"""Jacobi iteration for one implicit step of the heat equation: (1 - laplacian) u = heat."""

import os

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

# The switch: look at the change after every step, and not just the last.
# Each look reads 4 bytes back, and makes the host wait for the device.
CHECK_EVERY_STEP = os.environ.get("CHECK_EVERY_STEP") == "1"

SOURCE = """
__kernel void jacobi(__global const float *heat, __global const float *u, __global float *next) {
    int x = get_global_id(0), width = get_global_size(0);
    int y = get_global_id(1), height = get_global_size(1);
    int at = y * width + x;
    float neighbours = (x > 0 ? u[at - 1] : 0) + (x < width - 1 ? u[at + 1] : 0)
                     + (y > 0 ? u[at - width] : 0) + (y < height - 1 ? u[at + width] : 0);
    next[at] = (heat[at] + neighbours) / 5;
}
"""


def build(context: cl.Context) -> cl.Kernel:
    return cl.Program(context, SOURCE).build().jacobi


def step(jacobi: cl.Kernel, heat: cl_array.Array, u: cl_array.Array, out: cl_array.Array) -> None:
    jacobi(u.queue, u.shape[::-1], None, heat.data, u.data, out.data)


def largest_change(before: cl_array.Array, after: cl_array.Array) -> float:
    change = cl_array.max(abs(after - before))
    return float(change.get())


def solve(
    queue: cl.CommandQueue, jacobi: cl.Kernel, heat: np.ndarray, steps: int
) -> tuple[np.ndarray, float]:
    """The solution, and how much the last step changed it."""
    device_heat = cl_array.to_device(queue, heat)
    solution, previous = cl_array.zeros_like(device_heat), cl_array.empty_like(device_heat)
    for number in range(1, steps + 1):
        solution, previous = previous, solution
        step(jacobi, device_heat, previous, solution)
        if CHECK_EVERY_STEP or number == steps:
            change = largest_change(previous, solution)
    return solution.get(), change
