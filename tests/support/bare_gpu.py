"""PyTorch's CUDA build on the virtual GPU's runtime alone: kernels and copies have no effect.

It needs nothing of PyTorch, so it serves the versions that the virtual GPU does not, and Triton.
Nothing but PyTorch's own host code takes time. Import it before PyTorch, or pass `-p bare_gpu`.
"""

import ctypes
import os
from pathlib import Path

from pytest_halprof.virtual_gpu import runtime

os.environ["TORCH_DISABLE_NATIVE_JIT"] = os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
LIBRARY = runtime.library()

import torch  # noqa: E402

major, minor = map(int, torch.version.cuda.split(".")[:2])
runtime.settings().version = 1000 * major + 10 * minor
ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cuda_linalg.so"))
LIBRARY.virtual_gpu_replace_libraries()
torch.cuda._device_count_nvml = lambda: -1
torch.backends.cudnn.enabled = False
torch.autograd.set_multithreading_enabled(False)


def accept_kernels():
    """On this thread. Each read from the device gives 1."""
    LIBRARY.virtual_gpu_enter_op(1)


accept_kernels()
