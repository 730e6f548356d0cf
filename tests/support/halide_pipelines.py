"""Real Halide pipelines for the tests, in which A does nearly all the work."""

import os
import subprocess
from pathlib import Path

import halide as hl
import numpy as np

from sample_pipelines.with_halide.device import opencl_target, pyopencls_loader

SIDE = 128
SIZE = [SIDE, SIDE]
BYTES = 4 * SIDE * SIDE
HOST, OPENCL = hl.get_host_target(), opencl_target()
x, y, xi, yi = hl.vars("x y xi yi")


def profiled(target):
    return target.with_feature(hl.TargetFeature.Profile)


def heavy(value, steps):
    """A loop, which compiles far sooner than as many terms."""
    return hl.sum(hl.sqrt(value + hl.RDom([(0, steps)]).x))


def on_gpu(func):
    return func.compute_root().gpu_tile(x, y, xi, yi, 8, 8)


class Chain:
    """input -> A -> B -> C -> D. The Funcs that `gpu` names run on the device."""

    def __init__(self, gpu="ABD", steps=1000):
        self.pixels = np.ones(SIZE, np.float32)
        self.input = hl.ImageParam(hl.Float(32), 2, "input")
        self.buffer = hl.Buffer(self.pixels)
        self.input.set(self.buffer)
        a, b, c, d = funcs = list(hl.funcs("A B C D"))
        a[x, y] = heavy(self.input[x, y], steps)
        b[x, y] = a[x, y] * 2
        c[x, y] = b[x, y] + 1
        d[x, y] = c[x, y] / 2
        for name, func in zip("ABCD", funcs, strict=True):
            on_gpu(func) if name in gpu else func.compute_root()
        self.output = d
        self.expected = np.sqrt(1 + np.arange(steps)).sum() + 0.5

    def is_right(self, result):
        return np.allclose(np.asarray(result), self.expected, rtol=1e-3)


def empty():
    return hl.Buffer(hl.Float(32), SIZE)


def build_program(folder, gpu="ABD", target=None, steps=20):
    """A C++ program that runs a chain compiled ahead of time, and the environment that it needs."""
    folder.mkdir(exist_ok=True)
    chain, target = Chain(gpu, steps), target or profiled(OPENCL)
    chain.output.compile_to_static_library(str(folder / "chain"), [chain.input], "chain", target)
    headers = [f"-I{path}" for path in (folder, Path(hl.install_dir(), "include"))]
    sources = Path(__file__).with_name("halide_main.cpp"), folder / "chain.a"
    compiler = os.environ.get("CXX", "c++")
    link = "-lpthread", "-ldl", "-o", folder / "program"
    subprocess.run([compiler, "-std=c++17", *headers, *sources, *link], check=True)
    loader = pyopencls_loader()
    found = {"LD_PRELOAD": str(loader), "LD_LIBRARY_PATH": str(loader.parent)} if loader else {}
    return folder / "program", {**os.environ, **found}
