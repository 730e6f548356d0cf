"""Finds tensors among arguments, and where their memory lies."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from pytest_halprof.backend_api import ADDRESSES, MemoryRange, strided_range

_CONTAINERS: tuple[tuple[type, Callable[[Any], Iterable[Any]]], ...] = (
    (list, list.__iter__),
    (tuple, tuple.__iter__),
    (dict, dict.values),
)


def tensors_in(values: Iterable[Any]) -> list[Any]:
    """The tensors among an op's arguments, and in its lists, which are never nested."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif type(value) in (list, tuple):
            found += [member for member in value if isinstance(member, torch.Tensor)]
    return found


def nested_tensors(value: Any, depth: int = 4) -> Iterator[Any]:
    """The tensors in a call's arguments. Runs none of the user's code."""
    if issubclass(type(value), torch.Tensor):
        yield value
    for container, members in _CONTAINERS:
        if depth and issubclass(type(value), container):
            for member in list(members(value)):
                yield from nested_tensors(member, depth - 1)


def is_dense(tensor: Any) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)


def tensor_range(tensor: Any) -> MemoryRange | None:
    """Runs none of the user's code."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return None
    with torch._C.DisableTorchFunction():
        try:
            if not (is_dense(tensor) and (address := tensor.data_ptr())):
                return None
        except (RuntimeError, ValueError):  # It has no storage, as under vmap.
            return None
        space = ADDRESSES if tensor.is_cpu or tensor.is_cuda else tensor.device
        size = tensor.element_size()
        strides = tuple(size * stride for stride in tensor.stride())
        return strided_range(space, address, tuple(tensor.shape), strides, size)
