"""A profiled model computes the same, by the same path."""

import copy
import gc
import weakref
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from profiling import NOWHERE, copies, measure, paths, slot
from pytest_halprof import Profiler
from pytest_halprof.backends.torch import accelerator
from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.workload import Workload
from torch_device import DEVICE, heavy_matrix

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()


def result_of(function):
    """Of a single call, which is synced."""
    with Measurement(Workload(function), Plan(1, 0), NOWHERE) as measurement:
        measurement.sample()
        return measurement.result


def exactly_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_outputs_gradients_and_random_numbers_are_the_same():
    layers = nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Dropout(), nn.LayerNorm(8)
    original, batch = nn.Sequential(*layers), torch.rand(4, 8)

    def step():
        torch.manual_seed(0)
        model = copy.deepcopy(original).to(DEVICE)
        output = model(batch.to(DEVICE))
        output.pow(3).sum().backward()
        return [t.cpu() for t in (output, torch.rand(2), *(p.grad for p in model.parameters()))]

    exactly_equal(result_of(step), step())


@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
def test_autocast_and_lazy_conjugates_give_the_same(mode):
    real, imaginary = torch.rand(4, 4), torch.rand(4, 4, dtype=torch.complex64)

    def compute():
        with mode(), torch.autocast("cpu"):
            mixed = torch.einsum("ij,jk", real, real), torch.tensordot(real, real, 1)
            return *mixed, torch.cdist(real, real), torch.linalg.pinv(imaginary)

    exactly_equal(result_of(compute), compute())


def test_a_weight_can_be_split_in_inference_mode():
    attention, data = nn.MultiheadAttention(8, 2).eval(), torch.rand(3, 8)
    weight = attention.in_proj_weight

    @torch.inference_mode()
    def compute():
        return weight.chunk(3), weight.narrow(0, 1, 2), attention(data, data + 1, data + 2)

    exactly_equal(result_of(compute), compute())


def test_a_transformer_layer_keeps_its_fused_path():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval().to(DEVICE)
    with torch.no_grad():
        profile = measure(layer, torch.ones(2, 4, 16).to(DEVICE))
    assert [s.name for s in profile.slots if s.kind == "kernel"] == [
        "_transformer_encoder_layer_fwd"
    ]


class Counting:
    """A compiler that counts its graphs, and their runs."""

    def __init__(self):
        self.graphs = self.runs = 0

    def __call__(self, graph, examples):
        self.graphs += 1

        def run(*args):
            self.runs += 1
            return graph(*args)

        return run


def helper(tensor):
    return tensor.sin()


def wave(tensor):
    return helper(tensor).cos()


def compiled_in_place(compiler):
    model = nn.Sequential(nn.Tanh(), Wave())
    model[1].compile(backend=compiler, fullgraph=True)
    return model


class Wave(nn.Module):
    def forward(self, tensor):
        return wave(tensor)


FORMS = {
    "wave": lambda compiler: torch.compile(wave, backend=compiler, fullgraph=True),
    "Wave": lambda compiler: torch.compile(Wave(), backend=compiler, fullgraph=True),
    "Sequential.1": compiled_in_place,
    "Sequential.0": lambda compiler: nn.Sequential(torch.compile(Wave(), backend=compiler)),
}


@pytest.mark.parametrize("warmup", [0, 2], ids=["first compiled while synced", "warm"])
@pytest.mark.parametrize("name", FORMS)
def test_compiled_code_stays_compiled_and_is_one_func(name, warmup):
    compiler, data = Counting(), torch.ones(4).to(DEVICE)
    compiled = FORMS[name](compiler)
    profile = measure(compiled, data, rounds=3, warmup=warmup)
    compiled(data)
    assert (compiler.graphs, compiler.runs) == (1, warmup + 2 * 3 + 1)
    assert paths(profile)[-1].rpartition("/")[2] == name
    assert slot(profile, "func", name).count == 1
    assert any(f"cannot see inside {name}, which is compiled" in s for s in profile.blind_spots)


def test_inductors_code_is_not_compiled_again():
    compiler, data = CompileCounterWithBackend("inductor"), torch.rand(64, requires_grad=True)
    compiled = torch.compile(wave, backend=compiler)

    def step():
        return torch.autograd.grad(compiled(data).sum(), data)

    expected = step()
    with torch.compiler.set_stance("fail_on_recompile"):
        exactly_equal(result_of(step), expected)
        assert "step/backward/wave.backward" in paths(measure(step))
        exactly_equal(step(), expected)
    assert compiler.frame_count == 1


def test_a_compiled_region_has_its_synced_time_and_a_stray_item_in_it_is_counted():
    weight = heavy_matrix()

    @torch.compile(backend="eager")
    def region(tensor):
        scale = tensor[0, 0].item()
        return (tensor * scale) @ tensor

    def after(tensor):
        return tensor[0] + 1

    profile = measure(lambda: after(region(weight)))
    assert slot(profile, "func", "region").time_s > 5 * slot(profile, "func", "after").time_s
    assert [(kind, count, size) for kind, _, count, size in copies(profile)] == [("to_host", 1, 4)]
    assert [s.func for s in profile.slots if s.kind == "kernel"] == ["after"]


def test_higher_order_and_batched_ops_work():
    data = torch.arange(4.0)

    def compute():
        chosen = torch.cond(data.sum() > 0, torch.sin, torch.cos, (data,))
        return chosen, torch.vmap(torch.func.grad(torch.sin))(data)

    exactly_equal(result_of(compute), compute())


def test_a_mode_that_ends_after_a_profiler_has_started_takes_only_itself_off():
    x, profiler = torch.ones(3, 3).to(DEVICE), Profiler()
    with FlopCounterMode(display=False) as flops:
        profiler.start()
        x @ x
    (x @ x).cpu()
    assert (profiler.stop().counts["copies_to_host"], flops.get_total_flops()) == (1, 54)
    assert torch._C._len_torch_dispatch_stack() == 0


def test_the_users_own_mode_still_sees_every_op():
    class Logging(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op)
            return op(*args, **kwargs or {})

    seen, data = [], torch.ones(4).to(DEVICE)

    def pipeline():
        with Logging():
            return data.sin().cpu()

    assert copies(measure(pipeline, rounds=1, warmup=0))[0][2:] == (1, 16)
    assert seen == [torch.ops.aten.sin.default, torch.ops.aten._to_copy.default]


@pytest.mark.filterwarnings("ignore")
def test_a_traced_graph_is_the_same():
    from torch.fx.experimental.proxy_tensor import make_fx

    data = torch.ones(2).to(DEVICE)

    def shifted(tensor):
        return tensor + torch.tensor([1.0, 2.0], device=DEVICE)

    def trace():
        return torch.jit.trace(shifted, data, check_trace=False).code, make_fx(shifted)(data).code

    assert result_of(trace) == trace()


def test_a_cuda_build_on_a_machine_with_no_gpu_has_its_ops_left_alone(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(accelerator, "_has_cuda_device", accelerator._has_cuda_device.__wrapped__)
    assert result_of(torch._C._len_torch_dispatch_stack) == 0


def test_fake_tensors_are_no_device_work():
    from torch._subclasses import FakeTensorMode

    with FakeTensorMode():
        assert measure(lambda: torch.ones(4, device=DEVICE).sin()).backends == ()


def test_nothing_is_left_behind_after_an_error_and_no_tensor_is_kept():
    model, kept = nn.Linear(4, 4).to(DEVICE), []

    def step():
        batch = torch.ones(4).to(DEVICE)
        output = model(batch)
        output.sum().backward()
        references = weakref.ref(batch), weakref.ref(output)
        del batch, output
        kept.extend(reference() is not None for reference in references)
        if len(kept) > 2:
            raise KeyboardInterrupt

    gc.disable()
    try:
        with pytest.raises(KeyboardInterrupt):
            measure(step)
    finally:
        gc.enable()
    assert kept == [False] * 4
    assert torch._C._len_torch_dispatch_stack() == 0
    assert not torch._C._only_lift_cpu_tensors()
    assert torch._C._is_multithreading_enabled()
