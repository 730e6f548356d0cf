"""Blends two images through their Laplacian pyramids, so that the seam does not show."""

import halide as hl
import numpy as np

LEVELS = 4
FIRST, SECOND, MASK = range(3)
x, y, layer, xi, yi = hl.vars("x y layer xi yi")


def halved(fine: hl.Func, name: str) -> hl.Func:
    taps = list(enumerate((1, 3, 3, 1), start=-1))
    coarse = hl.Func(name)
    terms = (u * v * fine[2 * x + i, 2 * y + j, layer] for i, u in taps for j, v in taps)
    coarse[x, y, layer] = sum(terms) / 64
    return coarse


def doubled(coarse: hl.Func, *rest: int) -> hl.Expr:
    columns = (x // 2, 3), (x // 2 + 2 * (x % 2) - 1, 1)
    rows = (y // 2, 3), (y // 2 + 2 * (y % 2) - 1, 1)
    return sum(u * v * coarse[(i, j, *rest)] for i, u in columns for j, v in rows) / 16


class PyramidBlend:
    def __init__(self, target: hl.Target) -> None:
        self.layers = hl.ImageParam(hl.Float(32), 3, "layers")
        gaussian = [hl.BoundaryConditions.repeat_edge(self.layers)]
        for level in range(1, LEVELS):
            gaussian.append(halved(gaussian[-1], f"gaussian_{level}"))
            gaussian[-1].compute_root().gpu_tile(x, y, xi, yi, 8, 8)

        below = None
        for level in reversed(range(LEVELS)):
            first, second, mask = (gaussian[level][x, y, at] for at in (FIRST, SECOND, MASK))
            blended = hl.Func(f"blended_{level}")
            if below is None:
                blended[x, y] = hl.lerp(second, first, mask)
            else:
                first -= doubled(gaussian[level + 1], FIRST)
                second -= doubled(gaussian[level + 1], SECOND)
                blended[x, y] = doubled(below) + hl.lerp(second, first, mask)
            below = blended.compute_root().gpu_tile(x, y, xi, yi, 8, 8)
        blended.compile_jit(target)
        self.output = blended

    def __call__(self, first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> np.ndarray:
        stacked = np.stack([first, second, mask])  # An ImageParam does not keep it alive.
        self.layers.set(hl.Buffer(stacked))
        return np.asarray(self.output.realize(first.shape[::-1]))
