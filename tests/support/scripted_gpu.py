"""The virtual GPU for CuPy, with two devices, on which copies and some kernels seem to take time.

Import it before CuPy, or pass `-p scripted_gpu`.
"""

import os
from pathlib import Path

from gpu_choice import IS_REHEARSAL
from pytest_halprof.virtual_gpu import runtime, start

BYTES_PER_SECOND = 2_000_000_000
CACHE = Path(__file__).parents[2] / "build" / "cache"

# Many tests have a home folder of their own, in which each would compile the kernels anew.
os.environ.setdefault("XDG_CACHE_HOME", str(CACHE))
start.install(["cupy", "torch"] if IS_REHEARSAL else ["cupy"])
runtime.settings().devices = 2
runtime.settings().copy_rate = BYTES_PER_SECOND
