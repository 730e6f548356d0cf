"""Runs the device's ops with PyTorch's CPU kernels, and logs what crosses to or from the host."""

from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map

from . import KIND, streams

HEAVY_SIDE, HEAVY_SECONDS = 97, 0.03
"""A product with a matrix of this side takes that long. All else takes no time."""
AUTOCAST_TYPES = [torch.bfloat16]
TRANSFERS = []

aten, _CPU = torch.ops.aten, torch._C.DispatchKey.CPU
_VIEWS = "as_strided view _reshape_alias unfold view_as_real view_as_complex set_.source_Tensor"
# These have a kernel for every device, which would bypass the fallback.
_WHOLE = """convolution convolution_backward native_layer_norm native_group_norm mm addmm
    masked_select _transformer_encoder_layer_fwd"""
_libraries = []


def register():
    _libraries.extend((torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")))
    _libraries[0].fallback(_uncompiled(_compute), "PrivateUse1")
    kernels = {
        "empty.memory_format": _empty,
        "empty_strided": _empty_strided,
        "resize_": _resize,
        "_copy_from": _copy,
        "_local_scalar_dense": _item,
        "index.Tensor": _index,
        "_index_put_impl_": _index_put,
        "nonzero": _nonzero,
        "masked_select": lambda tensor, mask: _index(tensor, [mask]),
        "equal": lambda left, right: left.shape == right.shape and _item((left == right).all()),
    }
    kernels = {name: partial(_compute, _op(name)) for name in _WHOLE.split()} | kernels
    kernels |= {name: partial(_op(name)._op_dk, _CPU) for name in _VIEWS.split()}
    for name, kernel in kernels.items():
        _libraries[1].impl(name, _uncompiled(kernel), "PrivateUse1")


def _uncompiled(kernel):
    """A real kernel is not Python, so torch.compile never steps into it."""

    def run(*args, **kwargs):
        return kernel(*args, **kwargs)

    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(run.__code__, frames._FrameExecStrategy(skip, skip))
    return run


def _op(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default")


def _is_ours(value):
    return isinstance(value, torch.Tensor) and value.device.type == KIND


def _on_host(value):
    """The same memory."""
    if isinstance(value, torch.device) and value.type == KIND:
        return torch.device("cpu")
    if not _is_ours(value):
        return value
    storage = getattr(value.untyped_storage(), "on_host", None)
    if storage is None:
        return torch.empty(value.shape, dtype=value.dtype)
    empty = torch.empty(0, dtype=value.dtype)
    return empty.set_(storage, value.storage_offset(), value.shape, value.stride())


def _on_device(value, into=None):
    if not isinstance(value, torch.Tensor):
        return value
    memory = value.untyped_storage()
    into = torch._C._acc.create_empty_tensor((0,), value.dtype) if into is None else into
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), into.device, memory.nbytes()
    )
    storage.on_host = memory
    layout = value.storage_offset(), value.shape, value.stride()
    aten.set_.source_Storage_storage_offset._op_dk(_CPU, into, storage, *layout)
    return into


def _empty(size, dtype=None, memory_format=None, **_):
    return _on_device(torch.empty(size, dtype=dtype, memory_format=memory_format))


def _empty_strided(size, stride, dtype=None, **_):
    return _on_device(torch.empty_strided(size, stride, dtype=dtype))


def _resize(tensor, size, **options):
    return _on_device(_on_host(tensor).resize_(size, **options), tensor)


def _compute(op, *args, **kwargs):
    ours = [value for value in tree_leaves((args, kwargs)) if _is_ours(value)]
    on_host = {id(tensor): _on_host(tensor) for tensor in ours}
    args, kwargs = tree_map(
        lambda v: on_host[id(v)] if _is_ours(v) else _on_host(v), (args, kwargs)
    )
    is_heavy = op in (aten.mm.default, aten.addmm.default) and HEAVY_SIDE in args[-1].shape
    results = []

    def compute():
        results.append(op(*args, **kwargs))
        if len(results) > 1:
            tree_map(lambda first, again: first.copy_(again), results[0], results.pop())

    streams.launch(HEAVY_SECONDS * is_heavy, compute)
    given = {id(on_host[id(tensor)]): tensor for tensor in ours}

    def returned(value):
        tensor = given.get(id(value))
        if tensor is not None and tensor.shape == value.shape:
            return tensor
        return _on_device(value, tensor)

    return tree_map(returned, results[0])


def _cross(direction, size):
    assert not streams.is_capturing(), "a blocking copy during a capture"
    streams.wait(streams.current())
    if size:
        TRANSFERS.append((direction, size))


def _copy(source, destination, non_blocking=False):
    if _is_ours(source) == _is_ours(destination):
        return _compute(aten.copy_.default, destination, source)
    host, device = (destination, source) if _is_ours(source) else (source, destination)
    size = destination.numel() * (host if non_blocking else device).element_size()
    _cross("to_host" if _is_ours(source) else "to_device", size)
    _on_host(destination).copy_(_on_host(source))
    return destination


def _item(tensor):
    _cross("to_host", tensor.element_size())
    return _on_host(tensor).item()


def _nonzero(tensor):
    _cross("to_host", 4)
    return _compute(aten.nonzero.default, tensor)


def _uploaded(indices):
    """As PyTorch's GPU back ends prepare them."""
    for index in indices:
        if index is None:
            yield None
        elif index.dtype == torch.bool:
            yield from (column.to(KIND) for column in index.nonzero().unbind(1))
        else:
            yield index.to(KIND)


def _index(tensor, indices):
    return _compute(aten.index.Tensor, tensor, list(_uploaded(indices)))


def _index_put(tensor, indices, values, accumulate=False, unsafe=False):
    is_one_mask = len(indices) == 1 and _is_ours(indices[0]) and indices[0].dtype == torch.bool
    if is_one_mask and values.is_cpu and not accumulate:
        return tensor.masked_fill_(indices[0], values.item())
    arguments = list(_uploaded(indices)), values.to(KIND), accumulate
    return _compute(aten.index_put_.default, tensor, *arguments)
