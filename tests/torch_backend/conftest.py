import sys

import torch_device  # noqa: F401

import keep_torch  # noqa: F401  # isort: skip

if sys.platform == "linux":
    import cuda_device  # noqa: F401
