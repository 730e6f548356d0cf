import sys

import torch_device

import keep_torch  # noqa: F401  # isort: skip

if sys.platform == "linux":
    # A CUDA build must have found no driver before CuPy's virtual GPU poses as one.
    torch_device.torch.cuda.is_available()
    import cuda_device  # noqa: F401
