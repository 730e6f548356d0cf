"""Tells the observer, which knows an op only by its name, how to treat it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from pytest_halprof.backend_api.extended import Variables
from pytest_halprof.backends.torch.at_runtime import _observer
from pytest_halprof.backends.torch.ops import Op, describe_op, has_kernel
from pytest_halprof.backends.torch.tensors import tensors_in

CUSTOM_OP = (
    "torch._library.custom_ops",
    "CustomOpDef.register_kernel.<locals>.inner.<locals>.backend_impl",
)

# Mirrored in observer/ops.c.
_HAS_KERNEL, _HAS_AUTOCAST, _MAY_LAUNCH, _IS_CUSTOM, _FLAG_BITS = 1, 2, 4, 8, 4

BY_NUMBER: list[Op] = []
"""It lasts as long as the process, since an op may outlast a measurement."""
_numbers: dict[Op, int] = {}


def describe(name: str, overload: str | None, inputs: int) -> int:
    """Its number and flags. 0 for an op that is made of others, and for a range that is no op."""
    for real in _candidates(name, overload, inputs):
        if not (op := describe_op(real, "cuda")).is_composite:
            if op not in _numbers:
                BY_NUMBER.append(op)
                _numbers[op] = BY_NUMBER.index(op)
            flags = _HAS_KERNEL | _HAS_AUTOCAST * has_kernel(real, "AutocastCUDA")
            flags |= _MAY_LAUNCH * op.launches | _IS_CUSTOM * op.is_custom
            return _numbers[op] << _FLAG_BITS | flags
    return 0


@contextmanager
def custom_op(variables: Variables) -> Iterator[None]:
    """From PyTorch 2.14, those of `torch.library.custom_op` go past RecordFunction."""
    given = variables()
    op = given["self"]._opoverload
    description = describe(op._schema.name, op._schema.overload_name, len(op._schema.arguments))
    inputs = _addresses((*given["args"], *given["kwargs"].values()))
    del given
    is_entered = _observer.enter_op(description, inputs)
    try:
        yield
    finally:
        if is_entered:
            _observer.leave_op(_addresses([variables().get("result")]))


def _addresses(values: Iterable[Any]) -> list[int]:
    with torch._C.DisableTorchFunction():
        return [tensor._cdata for tensor in tensors_in(values)]


def _candidates(name: str, overload: str | None, inputs: int) -> list[Any]:
    """PyTorch 2.6 does not tell the overload."""
    namespace, _, short = name.partition("::")
    with suppress(AttributeError, RuntimeError):
        packet = getattr(getattr(torch.ops, namespace), short)
        overloads = packet.overloads() if overload is None else [overload or "default"]
        found = (getattr(packet, each) for each in overloads)
        return [
            op
            for op in found
            if len(op._schema.arguments) == inputs and torch._C._dispatch_has_kernel(op.name())
        ]
    return []
