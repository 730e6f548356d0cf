"""PyTorch on the stand-in, or on a real accelerator under `make test-gpu`."""

import os

import torch

import torch_standin

ON_GPU = os.environ.get("HALPROF_TEST_GPU") == "1"
PLUGINS = () if ON_GPU else ("-p", "torch_standin.plugin")

if ON_GPU:
    HEAVY_SIDE = 8192
else:
    # On a busy machine, PyTorch's threads make a small product as slow as a heavy one.
    torch.set_num_threads(1)
    torch_standin.install()
    from torch_standin.kernels import HEAVY_SIDE

DEVICE = torch.device(torch.accelerator.current_accelerator().type, 0)


def heavy_matrix():
    """Its product with another takes tens of milliseconds."""
    return torch.full((HEAVY_SIDE, HEAVY_SIDE), 1 / HEAVY_SIDE).to(DEVICE)
