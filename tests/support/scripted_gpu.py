"""The virtual GPU for CuPy, with two devices, on which copies and some kernels seem to take time.

Import it before CuPy, or pass `-p scripted_gpu`.
"""

import ctypes
import os
import subprocess
import tempfile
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


def _load_nvml():
    """nvidia-ml-py then finds it by its name."""
    source = Path(__file__).with_name("scripted_nvml.c")
    with tempfile.TemporaryDirectory() as folder:
        build = "cc", "-shared", "-fPIC", "-Wl,-soname,libnvidia-ml.so.1", source, "-o"
        subprocess.run([*build, f"{folder}/nvml.so"], check=True)
        return ctypes.CDLL(f"{folder}/nvml.so")


NVML = _load_nvml()
