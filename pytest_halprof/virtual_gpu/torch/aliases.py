"""CPU tensors that share the memory of CUDA ones."""

from functools import lru_cache
from typing import Any

import torch

CPU = torch.device("cpu")
_FIRST_ADDRESS = 4096
# Striding one storage that spans all addresses is several times as fast as making one per tensor.
_MEMORY = torch._C._construct_storage_from_data_pointer(_FIRST_ADDRESS, CPU, 1 << 56)


_MOST_KEPT = 20_000


def alias(tensor: Any) -> Any:
    """It does not keep the memory alive. It is shared, so its shape must be left as it is."""
    layout = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
    if not layout[0]:  # It is empty, and an op may resize it.
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=CPU)
    return _view(layout, tensor.is_neg(), tensor.is_conj())


# The allocator hands out the same addresses again and again, and making a tensor is slow.
@lru_cache(_MOST_KEPT)
def _view(layout: tuple[int, Any, Any, Any], is_negated: bool, is_conjugated: bool) -> Any:
    address, dtype, shape, strides = layout
    with torch.inference_mode(False):  # It may be used again outside that mode.
        view = torch.empty(0, dtype=dtype, device=CPU)
    view.set_(_MEMORY, (address - _FIRST_ADDRESS) // dtype.itemsize, shape, strides)
    torch._C._set_neg(view, is_negated)
    torch._C._set_conj(view, is_conjugated)
    return view


def on_cpu(value: Any) -> Any:
    """An argument of an op."""
    if isinstance(value, torch.Tensor):
        return alias(value) if value.is_cuda else value
    kind = type(value)
    if kind is list and value and type(value[0]) is not int:
        return [on_cpu(each) for each in value]
    return CPU if kind is torch.device else value


def keywords_on_cpu(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {name: on_cpu(value) for name, value in kwargs.items()} if kwargs else kwargs


def leaves(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [leaf for each in value for leaf in leaves(each)]
    return [value]
