"""Every transfer between the host and the device, with its name, count and bytes."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from profiling import copies, measure, slot
from pytest_halprof.profiler.naming.buffers import ExplicitNames
from torch_device import DEVICE, ON_GPU
from torch_standin.kernels import TRANSFERS

MODES = [nullcontext, torch.no_grad, torch.inference_mode]
UP, DOWN = "to_device", "to_host"
host, array, values = torch.arange(256.0), np.ones(64, np.float32), [1.0, 2.0, 3.0]
data, target, landing = host.to(DEVICE), host.to(DEVICE), torch.empty(256)
grid, scalar, rows = host.view(16, 16).to(DEVICE), torch.tensor(2.0).to(DEVICE), [0, 3]
host_mask, host_rows = host < 10, torch.tensor([1, 2, 5], dtype=torch.int64)
mask, device_rows = host_mask.to(DEVICE), host_rows.to(DEVICE)

CASES = {
    "to": (lambda: host.to(DEVICE), [(UP, "host", 1, 1024)]),
    "to, by its kind": (lambda: getattr(host, DEVICE.type)(), [(UP, "host", 1, 1024)]),
    "to, like another": (lambda: host.type_as(data), [(UP, "host", 1, 1024)]),
    "to, narrowed first": (lambda: host.to(DEVICE, torch.float16), [(UP, "host", 1, 512)]),
    "to, narrowed after": (lambda: host.to(DEVICE, torch.float16, True), [(UP, "host", 1, 1024)]),
    "to, of a view": (lambda: host[::2].to(DEVICE), [(UP, "host", 1, 512)]),
    "cpu": (lambda: data.cpu(), [(DOWN, "data", 1, 1024)]),
    "copy_ up": (lambda: target.copy_(host), [(UP, "host", 1, 1024)]),
    "copy_ down": (lambda: landing.copy_(data), [(DOWN, "data", 1, 1024)]),
    "copy_ of several": (
        lambda: torch._foreach_copy_([target, landing], [host, data]),
        [(UP, "host", 1, 1024), (DOWN, "data", 1, 1024)],
    ),
    "item": (lambda: scalar.item(), [(DOWN, "scalar", 1, 4)]),
    "float": (lambda: f"{scalar:.2f}", [(DOWN, "scalar", 1, 4)]),
    "bool": (lambda: bool(mask[0]), [(DOWN, "mask", 1, 1)]),
    "tolist": (lambda: data.tolist(), [(DOWN, "data", 1, 1024)]),
    "numpy": (lambda: data.numpy(force=True), [(DOWN, "data", 1, 1024)]),
    "tensor of a list": (lambda: torch.tensor(values, device=DEVICE), [(UP, "values", 1, 12)]),
    "tensor of an array": (lambda: torch.tensor(array, device=DEVICE), [(UP, "array", 1, 256)]),
    "as_tensor": (lambda: torch.as_tensor(array, device=DEVICE), [(UP, "array", 1, 256)]),
    "new_tensor": (lambda: data.new_tensor(values), [(UP, "values", 1, 12)]),
    "list index": (lambda: grid[rows], [(UP, "rows", 1, 16)]),
    "host index": (lambda: grid[:, host_rows], [(UP, "host_rows", 1, 24)]),
    "host mask": (lambda: data[host_mask], [(UP, "host_mask", 1, 80)]),
    "nonzero": (lambda: data.nonzero(), [(DOWN, "data", 1, 4)]),
    "where": (lambda: torch.where(mask), [(DOWN, "mask", 1, 4)]),
    "mask": (lambda: data[mask], [(DOWN, "mask", 1, 4)]),
    "masked_select": (lambda: data.masked_select(mask), [(DOWN, "mask", 1, 4)]),
    "assignment by mask": (lambda: target.__setitem__(mask, data[:10]), [(DOWN, "mask", 1, 4)]),
    "equal": (lambda: torch.equal(data, target), [(DOWN, "data", 1, 1)]),
    "a number by mask": (lambda: target.__setitem__(mask, torch.tensor(0.0)), []),
    "device index": (lambda: grid[device_rows], []),
    "on the device": (lambda: target.copy_(data.to(DEVICE).double() * 2 + torch.tensor(1)), []),
    "nothing": (lambda: data[:0].cpu(), []),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CASES)
def test_a_transfer_is_exact(case, mode):
    function, expected = CASES[case]
    with mode():
        profile = measure(function, rounds=2, calibrates=False)
        TRANSFERS.clear()
        function()
    assert copies(profile) == expected
    assert profile.backends == ("torch",)
    if not ON_GPU:  # What the device itself saw of a call that was not profiled.
        assert sorted(TRANSFERS) == [(kind, size) for kind, _, _, size in expected]


def test_an_eager_cond_reads_its_predicate():
    profile = measure(lambda: torch.cond(scalar > 0, torch.sin, torch.cos, (data,)), rounds=1)
    assert (profile.totals[1].count, profile.totals[1].bytes) == (1, 1)


def test_printing_reads_element_by_element():
    profile = measure(lambda: repr(data[:3]), rounds=1)
    assert profile.totals[1].count >= 3
    if not ON_GPU:
        TRANSFERS.clear()
        repr(data[:3])
        assert profile.totals[1].count == len(TRANSFERS)


def test_a_temporary_takes_the_name_that_it_is_assigned_to():
    def pipeline():
        doubled = (data * 2).cpu()
        return doubled  # noqa: RET504

    assert copies(measure(pipeline)) == [(DOWN, "doubled", 1, 1024)]


def test_a_tensor_can_be_named_and_so_can_an_empty_one():
    names = ExplicitNames()
    names.add(data, "logits")
    names.add(data[:0], "nothing")
    assert copies(measure(lambda: data[4:8].cpu(), names=names)) == [(DOWN, "logits", 1, 16)]


def test_a_copy_inside_a_module_or_a_gradient_belongs_to_it():
    class Checked(torch.autograd.Function):
        @staticmethod
        def forward(context, tensor):
            return tensor * 1

        @staticmethod
        def backward(context, gradient):
            return gradient * gradient[0].item()

    class Gate(torch.nn.Module):
        def forward(self, tensor):
            return Checked.apply(tensor)

    gate, leaf = Gate(), data.clone().requires_grad_()
    profile = measure(lambda: gate(leaf).sum().backward())
    node = next(n for n in profile.tree if profile.slots[n.slot].kind == DOWN)
    assert slot(profile, DOWN, "gradient").func == "Checked.backward"
    assert (
        profile.slots[profile.tree[profile.tree[node.parent].parent].slot].name == "Gate.backward"
    )


def test_the_copies_of_a_tensor_subclass_are_those_of_the_tensors_inside_it():
    from torch.testing._internal.two_tensor import TwoTensor

    pair = TwoTensor(data, target)
    profile = measure(lambda: pair.cpu())
    assert (profile.totals[1].count, profile.totals[1].bytes) == (2, 2048)


def test_the_meta_device_is_no_device():
    assert measure(lambda: host.to("meta") * 2).backends == ()
