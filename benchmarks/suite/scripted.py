"""CuPy pipelines for the scripted GPU, whose times are made up: each launch varies by 2%, and
each process by 1%. The host's times are real."""

import ctypes
import random

import numpy as np

from cuda_device import cupy, pause
from pytest_halprof.backends.cupy import calibration
from pytest_halprof.virtual_gpu import runtime
from scripted_gpu import BYTES_PER_SECOND

from .stages import numbered_stages

_THIS_PROCESS = random.gauss(1, 0.01)

# The calibration's kernel needs a scripted time too. It is not told of this process's 1%.
calibration.work_items = lambda units: calibration.GROUP
calibration._SOURCE = """
extern "C" __global__ void halprof_calibration(const float *in, float *out, int steps) {
    if (!threadIdx.x) virtual_gpu_take_time(1000LL * steps);
}
"""


def _varied(amount):
    return amount * _THIS_PROCESS * random.gauss(1, 0.02)


class Pause:
    """One kernel of 10 us, gated at 5%."""

    TOLERANCE = "5%"

    def __init__(self, work=1):
        self.work = work

    def __call__(self):
        self.settle()

    def settle(self):
        pause(_varied(0.01 * self.work))


class Transfer:
    """A kernel of 5 ms, and a download of 0.13 ms into pinned memory."""

    def __init__(self, copying=1):
        import cupyx

        self.result, self.out = cupy.ones(2**16, np.float32), cupyx.empty_pinned(2**16, np.float32)
        self.copy_ns = 1e9 * self.out.nbytes / BYTES_PER_SECOND
        self.copying = copying

    def __call__(self):
        pause(_varied(5))
        extra_ns = (_varied(self.copying) - 1) * self.copy_ns
        runtime.library().virtual_gpu_take_time(ctypes.c_int64(round(extra_ns)))
        self.result.get(out=self.out)


class Chain:
    """200 funcs, each with a kernel of 10 us."""

    def __init__(self):
        self.stages = numbered_stages(200)

    def __call__(self):
        for stage in self.stages:
            stage(self)

    def work_of_stage(self):
        pause(_varied(0.01))


class Edges:
    """cupyx.scipy's filters."""

    def __init__(self):
        self.image = np.random.default_rng(0).random((48, 48), np.float32)

    def __call__(self):
        from cupyx.scipy import ndimage

        return ndimage.sobel(ndimage.uniform_filter(cupy.asarray(self.image))).get()


SCRIPTED = {kind.__name__: kind for kind in (Pause, Transfer, Chain, Edges)}
