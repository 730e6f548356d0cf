"""PyTorch on the virtual GPU: its own CUDA host code runs, and then the CPU computes the values."""

import os
import re
import runpy
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from pytest_halprof.errors import VirtualGpuError
from pytest_halprof.import_watch import deferred_call

_OLDEST = (2, 9)


def prepare() -> None:
    # PyTorch would replace some of its kernels with Triton's.
    os.environ["TORCH_DISABLE_NATIVE_JIT"] = "1"
    # Inductor's workers would have nothing to compile, and can delay the exit by minutes.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    # It would ask NVML about sharing memory between processes, and crash where there is none.
    os.environ["TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"] = "0"


def require_cuda_build() -> None:
    """Without importing it, since an import of PyTorch that failed cannot be tried again."""
    spec = find_spec("torch")
    file = Path((spec and spec.origin) or "").with_name("version.py")
    if not file.exists():
        return
    build = runpy.run_path(str(file))
    version = build["__version__"]
    if not build.get("cuda"):
        raise VirtualGpuError(
            f"The virtual GPU runs PyTorch's own CUDA code, and PyTorch {version} was built "
            "without it. Install a CUDA build, which needs no GPU and no driver: on Linux, "
            "`pip install --force-reinstall torch` from PyPI."
        )
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise VirtualGpuError(
            f"The virtual GPU needs PyTorch 2.9 or later, and this is {version}. Upgrade PyTorch."
        )


_later = partial(deferred_call, __name__)
BEFORE = {"torch": require_cuda_build}
AFTER = {
    "torch": _later("adapt", "adapt_torch"),
    "torchvision.extension": _later("adapt", "adapt_torchvision"),
    "torch._inductor.compile_fx": _later("compilers", "bypass_inductor"),
    "triton.runtime.autotuner": _later("compilers", "refuse_triton"),
}
