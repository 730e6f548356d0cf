"""The ops whose CUDA host code needs to be told something, or cannot run at all."""

from collections.abc import Callable
from typing import Any

import torch

from pytest_halprof.virtual_gpu.torch.aliases import leaves
from pytest_halprof.virtual_gpu.torch.values import Values

__tracebackhide__ = True


def _length(computed: Any) -> int:
    return len(leaves(computed)[0])


READS: dict[str, Callable[[Any], int]] = {
    **dict.fromkeys(("nonzero", "_unique", "_unique2", "repeat_interleave"), _length),
    "bincount": lambda computed: max(_length(computed) - 1, 0),
}
"""They read the size of their result from the device. This is what they are to find there."""


def empty_results(computed: Any, device: Any, dtype: Any = None) -> Any:
    if isinstance(computed, tuple | list):
        return type(computed)(empty_results(each, device, dtype) for each in computed)
    if isinstance(computed, torch.Tensor):
        return torch.empty_like(computed, dtype=dtype, device=device)
    return computed


def _as_cudnn(values: Values, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """A launch for each result, and one to add a bias. PyTorch's own code would loop instead."""
    given = [values.given(name, args, kwargs) for name in ("input", "weight", "bias")]
    first, *others = (tensor for tensor in given if tensor is not None)
    for other in others:
        if (other.dtype, other.device) != (first.dtype, first.device):
            raise RuntimeError(
                f"Input type ({first.type()}) and weight type ({other.type()}) should be the same"
            )
    computed = values.compute(*values.arguments(args, kwargs))
    result = empty_results(computed, first.device, first.dtype)
    outputs = [each for each in leaves(result) if each is not None]
    for output in outputs + outputs[:1] * (len(others) - 1):
        output.fill_(1)
    return result, computed


REPLACED = {"convolution": _as_cudnn, "convolution_backward": _as_cudnn}
"""Each returns empty results on the device, and their values."""


def _with_tensor_at(place: int, op: Any) -> Callable[..., Any]:
    def host_code(keys: Any, *args: Any, **kwargs: Any) -> Any:
        number, other = args[place], args[1 - place]
        tensor = torch.full((), number, dtype=torch.result_type(other, number), device=other.device)
        return op(*args[:place], tensor, *args[place + 1 :], **kwargs)

    return host_code


REWRITTEN = {
    f"aten::{name}.{overload}": _with_tensor_at(place, getattr(torch, name))
    for name, place in (("pow", 0), ("bucketize", 0), ("searchsorted", 1))
    for overload in ("Scalar", "Scalar_out")
}
"""These do the same with a wrapped number on the device, which cannot be passed to Python."""
