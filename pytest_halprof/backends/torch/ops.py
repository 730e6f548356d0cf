"""What we need to know of an op before it runs."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import torch

_NO_WORK = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "set_", "resize_", "resize_as_"),
    *("record_stream", "is_pinned", "is_same_size", "is_set_to", "_fused_sdp_choice"),
}
_TRANSFERS = {"aten::_to_copy", "aten::copy_", "aten::_foreach_copy_", "aten::_local_scalar_dense"}


class Op(NamedTuple):
    name: str
    launches: bool = True
    """Not a view or an allocation."""
    is_transfer: bool = False
    """It only copies. Any other op's copies hide in its kernel."""
    is_composite: bool = False
    """Made of other ops. Autograd takes it apart before we see it, except in inference mode."""
    is_custom: bool = False
    """It may run any code."""
    may_write: bool = True
    """It is no view, so it may allocate."""


@cache
def describe_op(op: Any, device_kind: str) -> Op:
    if not isinstance(op, torch._ops.OpOverload):  # Such as cond.
        return Op(op.name(), is_custom=True)
    namespace, _, name = op._schema.name.partition("::")
    is_free = op.is_view or torch.Tag.inplace_view in op.tags or name in _NO_WORK
    keys = "CPU", torch._C._dispatch_key_for_device(device_kind)
    return Op(
        name if namespace == "aten" else f"{namespace}.{name}",
        not is_free and namespace != "prim",
        op._schema.name in _TRANSFERS,
        has_kernel(op, "CompositeImplicitAutograd") and not any(has_kernel(op, k) for k in keys),
        namespace not in ("aten", "prim"),
        not op.is_view and namespace != "prim",
    )


def op_label(name: str, dtypes: Iterable[str]) -> str:
    """Such as `mul[float16, float32]`, by which a promotion shows."""
    return f"{name}[{', '.join(sorted(dtypes))}]"


@cache
def has_kernel(op: Any, key: Any) -> bool:
    name = op.name()
    return bool(
        torch._C._dispatch_has_kernel(name)
        and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
    )
