"""A separable Gaussian blur. Each pass takes a device array and returns one."""

import os

import cupy as cp
import numpy as np

# The switch: leave the first pass on the CPU, as a fall-back might by accident.
# The result stays right, so only a profile shows the round trip.
PASS_ON_CPU = os.environ.get("PASS_ON_CPU") == "1"

convolve = cp.ElementwiseKernel(
    "raw float32 pixels, int32 width, int32 height, int32 dx, int32 dy",
    "float32 blurred",
    """
    const float weights[9] = {1, 8, 28, 56, 70, 56, 28, 8, 1};
    int x = i % width, y = i / width;
    float sum = 0;
    for (int tap = -4; tap <= 4; tap++) {
        int column = min(max(x + tap * dx, 0), width - 1);
        int row = min(max(y + tap * dy, 0), height - 1);
        sum += weights[tap + 4] * pixels[row * width + column];
    }
    blurred = sum / 256;
    """,
    "convolve",
)


def convolve_on_cpu(pixels: np.ndarray, axis: int) -> np.ndarray:
    weights = np.array([1, 8, 28, 56, 70, 56, 28, 8, 1], np.float32) / 256
    return np.apply_along_axis(
        lambda line: np.convolve(np.pad(line, 4, mode="edge"), weights, "valid"), axis, pixels
    )


def blur_h(source: cp.ndarray) -> cp.ndarray:
    if PASS_ON_CPU:
        rows = convolve_on_cpu(source.get(), axis=1)
        return cp.asarray(rows)
    return convolve(source, *source.shape[::-1], 1, 0, cp.empty_like(source))


def blur_v(rows: cp.ndarray) -> cp.ndarray:
    return convolve(rows, *rows.shape[::-1], 0, 1, cp.empty_like(rows))


def blur(image: np.ndarray) -> np.ndarray:
    blurred = blur_v(blur_h(cp.asarray(image)))
    return blurred.get()
