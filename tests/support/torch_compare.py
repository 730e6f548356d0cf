"""Runs the same PyTorch code on the CPU and on CUDA."""

import copy

import torch
from torch.utils._pytree import tree_leaves, tree_map


def on(device, value):
    def move(x):
        if isinstance(x, torch.nn.Module):
            return copy.deepcopy(x).to(device)
        if isinstance(x, torch.Tensor):
            return x.detach().to(device, copy=True).requires_grad_(x.requires_grad)
        return x

    return tree_map(move, value)


def assert_same(function, *args, tolerance=1e-4):
    expected, actual = (tree_leaves(function(*on(device, args))) for device in ("cpu", "cuda"))
    assert any(getattr(x, "is_cuda", False) for x in actual)
    torch.testing.assert_close(actual, expected, check_device=False, rtol=tolerance, atol=tolerance)


def with_gradients(function):
    def run(*args):
        outputs = [x for x in tree_leaves(function(*args)) if getattr(x, "requires_grad", False)]
        modules = [x for x in args if isinstance(x, torch.nn.Module)]
        inputs = [*args, *(parameter for module in modules for parameter in module.parameters())]
        sum(x.float().sin().sum() for x in outputs).backward()
        return outputs, [x.grad for x in inputs if getattr(x, "requires_grad", False)]

    return run
