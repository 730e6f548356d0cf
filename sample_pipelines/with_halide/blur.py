"""A separable Gaussian blur of an 8-bit image, in three Funcs."""

import os

import halide as hl
import numpy as np

# The switch: forget to schedule one Func for the GPU.
# The result stays right, so only a profile shows the round trip.
PASS_ON_CPU = os.environ.get("PASS_ON_CPU") == "1"

TAPS = list(enumerate((1, 8, 28, 56, 70, 56, 28, 8, 1), start=-4))


class Blur:
    def __init__(self, target: hl.Target) -> None:
        x, y, xi, yi = hl.vars("x y xi yi")
        scaled, blur_h, blur_v = hl.funcs("scaled blur_h blur_v")
        self.image = hl.ImageParam(hl.UInt(8), 2, "image")
        scaled[x, y] = hl.f32(hl.BoundaryConditions.repeat_edge(self.image)[x, y]) / 255
        blur_h[x, y] = sum(weight * scaled[x + tap, y] for tap, weight in TAPS) / 256
        blur_v[x, y] = sum(weight * blur_h[x, y + tap] for tap, weight in TAPS) / 256

        for func in (scaled, blur_h, blur_v):
            func.compute_root()
            if not (PASS_ON_CPU and func is blur_h):
                func.gpu_tile(x, y, xi, yi, 8, 8)
        blur_v.compile_jit(target)
        self.output = blur_v

    def __call__(self, image: np.ndarray) -> np.ndarray:
        self.image.set(hl.Buffer(image))
        return np.asarray(self.output.realize(image.shape[::-1]))
