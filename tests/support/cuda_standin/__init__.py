"""A CUDA runtime for the real CuPy wheel that needs no GPU.

Device memory is host memory, each stream is a thread, and kernels are compiled by the C++ compiler.
It shows that calls are intercepted and rightly attributed, and nothing about real GPU times.
cuBLAS, cuFFT, cuRAND, CUB and Thrust do not work on it.
"""

import os
import sys

DEVICE_NAME = "CUDA stand-in"


def install():
    """Call this before CuPy is imported."""
    assert "cupy" not in sys.modules, "CuPy has already copied the real function pointers"
    # No CUB, and none of our fake binaries in the user's kernel cache.
    os.environ.update(CUPY_ACCELERATORS="", CUPY_CACHE_IN_MEMORY="1")
    from cupy_backends.cuda.api import driver, runtime
    from cupy_backends.cuda.libs import nvrtc

    from . import capsules, kernels
    from . import runtime as our_runtime

    capsules.replace(
        {runtime: our_runtime.Runtime(), driver: kernels.Driver(), nvrtc: kernels.Nvrtc()}
    )
    kernels.do_without_the_toolkit()
