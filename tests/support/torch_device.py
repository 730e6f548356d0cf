"""PyTorch on the stand-in, or on a real accelerator under `make test-gpu`."""

import ctypes

from gpu_choice import IS_REHEARSAL, ON_GPU

if IS_REHEARSAL:
    import scripted_gpu  # noqa: F401

import torch

import torch_standin


def _script_heavy_products():
    from pytest_halprof.virtual_gpu import runtime
    from pytest_halprof.virtual_gpu.torch.kernels import _Kernel

    real = _Kernel._run_host_code

    def run_host_code(kernel, keys, args, *rest):
        if kernel._op is torch.ops.aten.mm.default and len(args[0]) == HEAVY_SIDE:
            runtime.library().virtual_gpu_take_time(ctypes.c_int64(60_000_000))
        return real(kernel, keys, args, *rest)

    _Kernel._run_host_code = run_host_code


if IS_REHEARSAL:
    torch.set_num_threads(1)
    PLUGINS, HEAVY_SIDE = ("-p", "scripted_gpu"), 192
    _script_heavy_products()
elif ON_GPU:
    PLUGINS, HEAVY_SIDE = (), 8192
else:
    PLUGINS = "-p", "torch_standin.plugin"
    # On a busy machine, PyTorch's threads make a small product as slow as a heavy one.
    torch.set_num_threads(1)
    torch_standin.install()
    from torch_standin.kernels import HEAVY_SIDE

DEVICE = torch.device(torch.accelerator.current_accelerator().type, 0)


def heavy_matrix():
    """Its product with another takes tens of milliseconds."""
    return torch.full((HEAVY_SIDE, HEAVY_SIDE), 1 / HEAVY_SIDE).to(DEVICE)
