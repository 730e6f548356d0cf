"""PyTorch's CUDA build on the virtual GPU's runtime alone: kernels and copies have no effect.

It needs nothing of PyTorch, so it serves the versions that the virtual GPU does not, and Triton.
Nothing but PyTorch's own host code takes time. Import it before PyTorch, or pass `-p bare_gpu`.
"""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

from pytest_halprof.virtual_gpu import runtime
from pytest_halprof.virtual_gpu.torch import prepare

prepare()
LIBRARY = runtime.library()
# Triton links its launchers against the driver, and keeps them with its kernels.
_FOLDER = Path(__file__).parents[2] / "build" / "bare-gpu" / Path(sys.prefix).name
_FOLDER.mkdir(parents=True, exist_ok=True)
for name in ("libcuda.so", "libcuda.so.1"):
    with suppress(FileExistsError):
        (_FOLDER / name).symlink_to(LIBRARY._name)
os.environ["TRITON_LIBCUDA_PATH"] = str(_FOLDER)
os.environ["TRITON_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(_FOLDER / "cache")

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
