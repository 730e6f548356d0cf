"""An accelerator for the real PyTorch that needs no GPU.

Its memory is host memory. An op computes at once and returns, but keeps its stream busy for a set
time, which only a wait or a copy has to sit out. It shows that work is seen and rightly
attributed, and nothing about real GPU times.
"""

import ctypes
import hashlib
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

KIND = "standin"
DEVICE_NAME = "PyTorch stand-in"


@cache
def install():
    from torch.utils import backend_registration

    from . import kernels, streams

    class DeviceModule(backend_registration._DummyBackendModule):
        def _lazy_init(self):
            """PyTorch 2.11 calls it without asking whether it is there."""

        def is_current_stream_capturing(self):
            return streams.is_capturing()

        def get_device_name(self, index):
            return DEVICE_NAME

        def get_amp_supported_dtype(self):
            return kernels.AUTOCAST_TYPES

        def get_rng_state(self, device=None):
            return kernels.torch.get_rng_state()

        def set_rng_state(self, state, device=None):
            kernels.torch.set_rng_state(state)

    backend_registration._setup_privateuseone_for_python_backend(KIND, DeviceModule())
    ctypes.CDLL(str(_guard())).install(streams.answer)
    kernels.register()


def _guard():
    import torch

    source, home = Path(__file__).with_name("guard.cpp"), Path(torch.__file__).parent
    digest = hashlib.sha256(source.read_bytes() + f"{home} {torch.__version__}".encode())
    library = source.with_name(f"guard-{digest.hexdigest()[:16]}.so")
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=source.parent) as folder:
            built = Path(folder, library.name)
            flags = ["-std=c++20", "-shared", "-fPIC"]
            for root in (home, sys.prefix):  # pip's layout, and conda's.
                flags += f"-I{root}/include", f"-L{root}/lib"
            command = [os.environ.get("CXX", "c++"), *flags, source, "-lc10", "-ltorch_cpu"]
            subprocess.run([*command, "-o", built], check=True)
            built.replace(library)
    return library
