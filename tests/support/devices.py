"""A real OpenCL device, with kernels that take a while or next to no time."""

import time
from functools import cache

import numpy as np
import pyopencl as cl

SOURCE = """
__kernel void spin(__global uint *state, uint steps) {
    uint x = state[0];
    for (uint i = 0; i < steps; i++) x = (x ^ (x >> 7)) * 1664525u + i;
    state[1] = x;
}
__kernel void bump(__global uint *state) { state[2] += 1; }
"""
SLOW_S = 0.05


class OpenCL:
    @staticmethod
    @cache
    def shared():
        return OpenCL()

    def __init__(self):
        self.context = cl.create_some_context(interactive=False)
        self.queue = cl.CommandQueue(self.context)
        self.state = self.buffer(16)
        program = cl.Program(self.context, SOURCE).build()
        self.spin, self.bump = program.spin, program.bump
        self.spin.set_scalar_arg_dtypes([None, np.uint32])
        self.bump.set_args(self.state)
        self.fast().wait()
        self._steps = 1_000_000
        self._steps = int(self._steps * SLOW_S / min(self._time_slow() for _ in range(6)))

    def _time_slow(self):
        start = time.perf_counter()
        self.slow().wait()
        return time.perf_counter() - start

    def buffer(self, size):
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)

    def slow(self, queue=None, **options):
        """Takes about SLOW_S on an idle machine."""
        return self.spin(queue or self.queue, (1,), None, self.state, self._steps, **options)

    def fast(self, queue=None, **options):
        return self.bump(queue or self.queue, (1,), None, self.state, **options)
