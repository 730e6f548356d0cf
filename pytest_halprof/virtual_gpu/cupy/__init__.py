"""CuPy on the virtual GPU. The C++ compiler builds its kernels, and NumPy does its libraries' work.

CuPy has a CUDA runtime linked into it, so it is redirected one layer up, in `cupy_backends`.
"""

import os
from collections.abc import Callable
from functools import partial

from pytest_halprof.import_watch import deferred_call


def prepare() -> None:
    # No CUB, which is compiled for a GPU, and none of our programs in the user's kernel cache.
    os.environ.update(CUPY_ACCELERATORS="", CUPY_CACHE_IN_MEMORY="1")
    _later("libraries", "stand_in")()


_later = partial(deferred_call, __name__)
BEFORE: dict[str, Callable[[], None]] = {}
AFTER = {
    "cupy_backends.cuda.api.runtime": _later("runtime_api", "redirect"),
    "cupy_backends.cuda.api.driver": _later("driver_api", "redirect_driver"),
    "cupy_backends.cuda.libs.nvrtc": _later("driver_api", "redirect_nvrtc"),
    "cupy.cuda.thrust": _later("libraries.thrust", "redirect"),
    "cupy.random._generator_api": _later("libraries.generator", "redirect"),
    "cupy": _later("libraries", "load"),
}
