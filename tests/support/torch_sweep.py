"""Compares PyTorch's own OpInfo operators on the virtual GPU and on the CPU, in float32."""

import itertools
import random
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

from pytest_halprof.virtual_gpu import refusals
from runtime_log import counted_as_logged

_BATCH_NORMS = ("native_batch_norm", "native_batch_norm_legit")
_UNINITIALIZED = ("empty", "new_empty")


def operators():
    """By name: those that both devices have in float32."""
    return {
        f"{op.name}.{op.variant_test_name}".rstrip("."): op
        for op in op_db
        if all(op.supports_dtype(torch.float32, device) for device in ("cpu", "cuda"))
        and not op.name.endswith("_for_cpu")
    }


def compare(op, most_samples=None):
    """Returns "same", "random" or "refused", or raises."""
    outcome = "same"
    refusals.take()
    try:
        with warnings.catch_warnings(action="ignore"):
            for given in itertools.islice(_samples(op), most_samples):
                if _compare_sample(op, given):
                    outcome = "random"
    except Exception as error:
        if refusals.take() and "The virtual GPU cannot run" in f"{error} {error.__cause__}":
            return "refused"
        raise
    return outcome


def compare_counts(op, most_samples):
    """Counts samples forward and backward. Returns how many of them could run, or raises."""
    done = 0
    refusals.take()
    try:
        with warnings.catch_warnings(action="ignore"):
            samples = list(_samples(op))
            for given in random.Random(0).sample(samples, min(len(samples), most_samples)):
                _count_sample(op, given)
                done += 1
    except Exception:
        if not refusals.take():
            raise
    return done


def _samples(op):
    differentiates = op.supports_autograd and torch.float32 in op.supported_backward_dtypes("cpu")
    for sample in op.sample_inputs("cuda", torch.float32, requires_grad=differentiates):
        is_half = op.name == "_softmax_backward_data" and sample.args[-1] is torch.float16
        if not is_half:
            yield sample.input, sample.args, sample.kwargs


def _count_sample(op, given):
    def run():
        torch.manual_seed(0)
        results.append(_with_gradients(given, tree_leaves(op(given[0], *given[1], **given[2]))))

    results = []
    counted_as_logged(run)
    if not op.name.startswith(_UNINITIALIZED):
        torch.testing.assert_close(results[-1], results[-2], rtol=0, atol=0, equal_nan=True)


def _compare_sample(op, given):
    """Random values cannot be the CPU's, so they must only follow the seed."""
    on_cpu = tree_map(_on_cpu, given)
    actual, is_random = _run(op, given)
    expected, _ = _run(op, on_cpu)
    if op.name.endswith(_BATCH_NORMS) and not expected[1].numel():
        del expected[1:3], actual[1:3]  # Outside training, only a GPU returns statistics.
    if is_random:
        torch.testing.assert_close(_run(op, given)[0], actual, rtol=0, atol=0, equal_nan=True)
    if is_random or op.name.startswith(_UNINITIALIZED):
        expected, actual = (tree_map(_form, side) for side in (expected, actual))
        assert actual == expected
    else:
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
    return is_random


def _run(op, given):
    """The results and the gradients, on the CPU; and whether the GPU drew random numbers."""
    first, args, kwargs = given
    torch.manual_seed(0)
    generator, offsets = torch.cuda.default_generators[0], []
    with _WatchOffsets(generator, offsets):
        results = tree_leaves(op(first, *args, **kwargs))
    return _with_gradients(given, results), any(offsets)


def _with_gradients(given, results):
    outputs = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad]
    inputs = [x for x in tree_leaves(given) if isinstance(x, torch.Tensor) and x.requires_grad]
    if outputs and inputs:
        # Squares, so that the gradient does not depend on the signs of eigenvectors.
        loss = sum((_dense(x).abs() ** 2).sum() for x in outputs)
        results += torch.autograd.grad(loss, inputs, allow_unused=True)
    kept = [x for x in results if isinstance(x, torch.Tensor | int | float | complex)]
    return [x.detach().cpu() if isinstance(x, torch.Tensor) else x for x in kept]


class _WatchOffsets(torch.overrides.TorchFunctionMode):
    """Some operators put the generator's state back before they return."""

    def __init__(self, generator, offsets):
        self._generator, self._offsets = generator, offsets

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self._offsets.append(self._generator.get_offset())
        return result


def _dense(tensor):
    return tensor if tensor.layout is torch.strided else tensor.to_dense()


def _form(value):
    return (value.shape, value.dtype) if isinstance(value, torch.Tensor) else type(value)


def _on_cpu(value):
    if isinstance(value, torch.Tensor):
        if value.layout is not torch.strided:
            return value.detach().cpu().requires_grad_(value.requires_grad)
        # With the whole storage, which the as_strided operators look at.
        storage = (
            value.untyped_storage().cpu() if value.is_cuda else value.untyped_storage().clone()
        )
        copy = torch.empty(0, dtype=value.dtype)
        copy.set_(storage, value.storage_offset(), value.shape, value.stride())
        return copy.requires_grad_(value.requires_grad)
    return "cpu" if isinstance(value, str | torch.device) and "cuda" in str(value) else value
