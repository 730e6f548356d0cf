"""Jacobi iteration for one implicit step of the heat equation: (1 - laplacian) u = heat."""

import os

import cupy as cp
import numpy as np

# The switch: look at the change after every step, and not just the last.
# Each look reads 4 bytes back, and makes the host wait for the device.
CHECK_EVERY_STEP = os.environ.get("CHECK_EVERY_STEP") == "1"


def step(heat: cp.ndarray, u: cp.ndarray, out: cp.ndarray) -> None:
    neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    out[1:-1, 1:-1] = (heat + neighbours) / 5


def largest_change(before: cp.ndarray, after: cp.ndarray) -> float:
    change = abs(after - before).max()
    return float(change)


def solve(heat: np.ndarray, steps: int) -> tuple[np.ndarray, float]:
    """The solution with its border of zeros, and how much the last step changed it."""
    device_heat = cp.asarray(heat)
    solution, previous = (cp.zeros(np.add(heat.shape, 2).tolist(), heat.dtype) for _ in range(2))
    for number in range(1, steps + 1):
        solution, previous = previous, solution
        step(device_heat, previous, solution)
        if CHECK_EVERY_STEP or number == steps:
            change = largest_change(previous, solution)
    return solution.get(), change
