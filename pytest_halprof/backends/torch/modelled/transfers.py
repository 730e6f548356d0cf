"""What each op moves between the host and a device."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch

from pytest_halprof.backend_api import Copy
from pytest_halprof.backends.torch.tensors import is_dense, tensor_range

Rule = Callable[[Sequence[Any], dict[str, Any], Any], Iterator[Copy]]
"""Takes an op's arguments and its result."""

# nonzero reads back a count of this size. Other ops that size their result from data are like it.
_COUNT_BYTES, _INDEX_BYTES = 4, 8
_MASKS = torch.bool, torch.uint8


@cache
def rule_for(op: Any) -> Rule | None:
    if not isinstance(op, torch._ops.OpOverload):
        return _predicate if op.name() == "cond" else None
    return _RULES.get(
        op._schema.name, _count if torch.Tag.dynamic_output_shape in op.tags else None
    )


def _transfer(source: Any, destination: Any, non_blocking: bool) -> Iterator[Copy]:
    if not isinstance(source, torch.Tensor) or source.is_meta or destination.is_meta:
        return
    if source.is_cpu == destination.is_cpu:
        return
    host, device = (source, destination) if source.is_cpu else (destination, source)
    # A blocking copy changes the type on the host, and the other kind on the device.
    sent = host if non_blocking else device
    size = destination.numel() * sent.element_size() if is_dense(sent) else _stored_bytes(sent)
    if size:
        regions = tensor_range(source), tensor_range(destination)
        is_pageable = not (is_dense(host) and host.is_pinned())
        yield Copy(
            "to_device" if source.is_cpu else "to_host",
            size,
            *regions,
            may_be_staged=source.is_cpu,
            # A copy to pageable memory blocks in any case.
            blocks=not non_blocking or (is_pageable and destination.is_cpu),
            is_pageable=is_pageable,
        )


def _stored_bytes(tensor: Any) -> int:
    if tensor.is_sparse:
        parts = [tensor._indices(), tensor._values()]
    elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        parts = [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    elif tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        parts = [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    else:
        parts = [tensor]
    return sum(part.numel() * part.element_size() for part in parts)


def _to_copy(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Iterator[Copy]:
    return _transfer(args[0], result, kwargs.get("non_blocking", False))


def _copy(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Iterator[Copy]:
    return _transfer(args[1], args[0], any(args[2:]))


def _copy_each(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Iterator[Copy]:
    for destination, source in zip(args[0], args[1], strict=True):
        yield from _transfer(source, destination, any(args[2:]))


def _read_back(tensor: Any, size: int) -> Iterator[Copy]:
    if not tensor.is_cpu and tensor.numel():
        yield Copy("to_host", size, tensor_range(tensor), None, blocks=True)


def _upload(tensor: Any, size: int) -> Copy:
    is_pageable = not tensor.is_pinned()
    return Copy("to_device", size, tensor_range(tensor), None, blocks=True, is_pageable=is_pageable)


def _item(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Iterator[Copy]:
    return _read_back(args[0], args[0].element_size())


def _predicate(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Iterator[Copy]:
    if isinstance(args[0], torch.Tensor):
        yield from _item(args, kwargs, result)


def _equal(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Iterator[Copy]:
    if args[0].shape == args[1].shape:
        yield from _read_back(args[0], 1)


def _all_close(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Iterator[Copy]:
    return _read_back(args[0], 1)


def _count(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Iterator[Copy]:
    if isinstance(args[0], torch.Tensor) and kwargs.get("output_size") is None:
        yield from _read_back(args[0], _COUNT_BYTES)


def _masked_select(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Iterator[Copy]:
    return _read_back(args[1], _COUNT_BYTES)


def _index(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Iterator[Copy]:
    """A mask becomes an index for each of its dimensions, where it lies. Indices go up."""
    for index in (index for index in args[1] if index is not None):
        is_mask = index.dtype in _MASKS
        if is_mask and not index.is_cpu:
            yield from _read_back(index, _COUNT_BYTES)
        elif index.is_cpu and not args[0].is_cpu:
            size = int(index.count_nonzero()) * _INDEX_BYTES if is_mask else index.nbytes
            upload = _upload(index, size)._replace(may_be_staged=True)
            yield from [upload] * (index.dim() if is_mask else 1) * bool(size)


def _index_put(args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> Iterator[Copy]:
    target, indices, values = args[:3]
    given = [index for index in indices if index is not None]
    is_number = values.is_cpu and values.numel() == 1
    is_one_mask = len(given) == 1 and given[0].dtype in _MASKS and given[0].device == target.device
    if is_number and is_one_mask and not any(args[3:4]):
        return  # This becomes masked_fill.
    if values.is_cpu and not target.is_cpu:
        yield _upload(values, values.nbytes)
    yield from _index(args, kwargs, result)


_RULES: dict[str, Rule] = {
    "aten::_to_copy": _to_copy,
    "aten::copy_": _copy,
    "aten::_foreach_copy_": _copy_each,
    "aten::_local_scalar_dense": _item,
    "aten::equal": _equal,
    "aten::allclose": _all_close,
    "aten::masked_select": _masked_select,
    "aten::index": _index,
    "aten::index_put": _index_put,
    "aten::index_put_": _index_put,
    "aten::_index_put_impl_": _index_put,
}
