"""CPU tensors that share the memory of CUDA ones."""

from typing import Any

import torch

CPU = torch.device("cpu")
_FIRST_ADDRESS = 4096
# Striding one storage that spans all addresses is several times as fast as making one per tensor.
_MEMORY = torch._C._construct_storage_from_data_pointer(_FIRST_ADDRESS, CPU, 1 << 56)


class _Wholes(dict[Any, Any]):
    def __missing__(self, dtype: Any) -> Any:
        whole = torch.empty(0, dtype=dtype, device=CPU).set_(_MEMORY, 0, (1,), (1,))
        self[dtype] = found = whole.as_strided, dtype.itemsize
        return found


_wholes = _Wholes()


def alias(tensor: Any) -> Any:
    """It does not keep the memory alive."""
    address = tensor.data_ptr()
    if not address:
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=CPU)
    strided, size = _wholes[tensor.dtype]
    view = strided(tensor.shape, tensor.stride(), (address - _FIRST_ADDRESS) // size)
    if tensor.is_neg():
        torch._C._set_neg(view, True)
    if size > 2 and tensor.is_conj():
        torch._C._set_conj(view, True)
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
