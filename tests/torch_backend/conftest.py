import sys

import torch_device  # noqa: F401

# pytester forgets the modules that a run imported, and these cannot load twice.
import torch._dynamo  # noqa: F401  # isort: skip
import pytest_halprof.backends.torch.backend  # noqa: F401  # isort: skip

if sys.platform == "linux":
    import cuda_device  # noqa: F401
