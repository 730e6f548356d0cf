"""What computes an op on the CPU: mostly the op itself. These are the exceptions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from pytest_halprof.virtual_gpu.refusals import refuse
from pytest_halprof.virtual_gpu.torch import attention, randomness

aten = torch.ops.aten
_CPU_KEYS = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


def cpu_version(op: Any) -> Callable[..., Any]:
    if ours := _VERSIONS.get(op.name().removeprefix("aten::")):
        return ours
    has_entry = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    if any(map(has_entry, (*_CPU_KEYS, "CompositeImplicitAutograd"))):
        return op._op  # type: ignore[no-any-return]
    if decomposition := torch._decomp.decomposition_table.get(op):
        return decomposition  # type: ignore[no-any-return]
    raise refuse(f"the op {op}", "PyTorch has no CPU version of it")


def _dropout(x: Any, p: float, train: bool | None) -> Any:
    if train is False:
        return x, torch.ones_like(x, dtype=torch.bool)
    kept = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p, generator=randomness.generator())
    return x * kept / (1 - p or 1), kept


def _softmax(op: Any, x: Any, dim: int, half_to_float: bool) -> Any:
    return op(x.float() if half_to_float else x, dim, False)


def _softmax_backward(op: Any, grad: Any, output: Any, dim: int, input_dtype: Any) -> Any:
    return op(grad, output, dim, grad.dtype)


def _log_sigmoid_backward(grad: Any, x: Any, unused_buffer: Any) -> Any:
    return grad * (-x).sigmoid()


def _batch_norm(op: Any, *args: Any) -> Any:
    """Outside training, only a GPU returns the statistics that it used."""
    mean, variance, is_training, _, epsilon = args[3:]
    results = op(*args)
    return results if is_training else (results[0], mean, (variance + epsilon).rsqrt())


def _with_wider_result(op: Any, place: int, *args: Any, **kwargs: Any) -> Any:
    """The inputs have been widened already."""
    return op(*args[:place], *args[place + 1 :], **kwargs)


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def _lstm_cell(
    inputs: Any, hidden: Any, cell: Any, bias: Any = None, hidden_bias: Any = None
) -> Any:
    enter, forget, new, leave = (_biased(inputs, bias) + _biased(hidden, hidden_bias)).chunk(4, 1)
    enter, forget, new, leave = gates = (
        enter.sigmoid(),
        forget.sigmoid(),
        new.tanh(),
        leave.sigmoid(),
    )
    cell = forget * cell + enter * new
    return leave * cell.tanh(), cell, torch.cat(gates, 1)


def _lstm_cell_backward(*args: Any) -> Any:
    of_hidden, of_cell, old_cell, cell, gates, has_bias = args
    if of_hidden is None and of_cell is None:
        return None, None, None
    enter, forget, new, leave = gates.chunk(4, 1)
    of_hidden, squashed = 0 if of_hidden is None else of_hidden, cell.tanh()
    of_cell = _biased(of_hidden * leave * (1 - squashed**2), of_cell)
    parts = (
        of_cell * new * enter * (1 - enter),
        of_cell * old_cell * forget * (1 - forget),
        of_cell * enter * (1 - new**2),
        of_hidden * squashed * leave * (1 - leave),
    )
    of_gates = torch.cat(parts, 1)
    return of_gates, of_cell * forget, of_gates.sum(0) if has_bias else None


def _gru_cell(inputs: Any, hidden: Any, old: Any, bias: Any = None, hidden_bias: Any = None) -> Any:
    given, recalled = _biased(inputs, bias).chunk(3, 1), _biased(hidden, hidden_bias).chunk(3, 1)
    reset, update = (given[0] + recalled[0]).sigmoid(), (given[1] + recalled[1]).sigmoid()
    new = (given[2] + reset * recalled[2]).tanh()
    return new + update * (old - new), torch.cat((reset, update, new, old, recalled[2]), 1)


def _gru_cell_backward(grad: Any, saved: Any, has_bias: bool) -> Any:
    reset, update, new, old, recalled = saved.chunk(5, 1)
    of_new = grad * (1 - update) * (1 - new**2)
    shared = of_new * recalled * reset * (1 - reset), grad * (old - new) * update * (1 - update)
    of_inputs, of_hidden = torch.cat((*shared, of_new), 1), torch.cat((*shared, of_new * reset), 1)
    of_biases = (of_inputs.sum(0), of_hidden.sum(0)) if has_bias else (None, None)
    return of_inputs, of_hidden, grad * update, *of_biases


_VERSIONS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention": attention.flash,
    "_scaled_dot_product_flash_attention_backward": attention.flash_backward,
    "_scaled_dot_product_efficient_attention": attention.efficient,
    "_scaled_dot_product_efficient_attention_backward": attention.efficient_backward,
    "native_dropout": _dropout,
    "_fused_dropout": lambda x, kept, generator=None: _dropout(x, 1 - kept, True),
    "_linalg_svd": lambda *args, driver=None: aten._linalg_svd(*args),
    "_linalg_svd.U": lambda *args, driver=None, **outs: aten._linalg_svd(*args, **outs),
    "_softmax": partial(_softmax, aten._softmax.default),
    "_log_softmax": partial(_softmax, aten._log_softmax.default),
    "_softmax_backward_data": partial(_softmax_backward, aten._softmax_backward_data.default),
    "_log_softmax_backward_data": partial(_softmax_backward, aten._log_softmax_backward_data),
    "log_sigmoid_forward": lambda x: (aten.log_sigmoid(x), None),
    "log_sigmoid_backward": _log_sigmoid_backward,
    "native_batch_norm": partial(_batch_norm, aten.native_batch_norm.default),
    "_native_batch_norm_legit": partial(_batch_norm, aten._native_batch_norm_legit.default),
    **{
        f"{name}.{overload}": partial(_with_wider_result, getattr(aten, name), place)
        for name, place in {"mm": 2, "bmm": 2, "addmm": 3, "baddbmm": 3}.items()
        for overload in ("dtype", "dtype_out")
    },
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "_thnn_fused_gru_cell": _gru_cell,
    "_thnn_fused_gru_cell_backward": _gru_cell_backward,
}
