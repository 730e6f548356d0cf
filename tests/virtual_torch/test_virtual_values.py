"""What models are made of gives the CPU's values."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

from pytest_halprof.errors import VirtualGpuError
from torch_compare import assert_same, with_gradients

attend = functional.scaled_dot_product_attention


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def small_net():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(36, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3))


@pytest.mark.parametrize("how", ["foreach", "fused"])
@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, partial(torch.optim.SGD, momentum=0.9)])
def test_training(optimizer, how):
    def train(net, x):
        chosen, losses = optimizer(net.parameters(), lr=1e-3, **{how: True}), []
        for _ in range(4):
            chosen.zero_grad()
            losses.append(loss := net(x).square().mean())
            loss.backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)
            chosen.step()
        return losses, net[-1].weight, net[1].running_var

    assert_same(train, small_net(), torch.randn(5, 3, 8, 8))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(dtype):
    def forward(net, x):
        with torch.autocast("cuda", dtype):
            y = net(x)
            assert y.dtype == (dtype if x.is_cuda else torch.float32)
            return y.softmax(-1), y.log_softmax(-1)

    net = small_net()
    net[2] = net[3] = nn.AvgPool2d(2, 1, 1)  # A rounding must not choose another maximum.
    net[5] = nn.Linear(256, 8)
    assert_same(with_gradients(forward), net, torch.randn(5, 3, 8, 8), tolerance=0.05)


def test_a_scaler_skips_a_step_that_overflows():
    weight = nn.Parameter(torch.ones(2, device="cuda"))
    optimizer, scaler = torch.optim.SGD([weight], lr=1), torch.amp.GradScaler(init_scale=4)
    for factor in (torch.inf, 0.5):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (weight.tolist(), scaler.get_scale()) == ([0.5, 0.5], 2)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    ("backend", "dtype", "key_heads", "value_width"),
    [
        (SDPBackend.FLASH_ATTENTION, torch.float16, 4, 8),
        (SDPBackend.FLASH_ATTENTION, torch.bfloat16, 2, 8),
        (SDPBackend.EFFICIENT_ATTENTION, torch.float32, 4, 8),
        (SDPBackend.EFFICIENT_ATTENTION, torch.float32, 4, 16),
    ],
)
def test_attention(backend, dtype, key_heads, value_width, is_causal):
    def run(*inputs):
        with sdpa_kernel(backend if inputs[0].is_cuda else SDPBackend.MATH):
            return attend(*inputs, is_causal=is_causal, enable_gqa=key_heads < 4)

    shapes = (4, 8), (key_heads, 8), (key_heads, value_width)
    inputs = [leaf(2, heads, 5, width, dtype=dtype) for heads, width in shapes]
    assert_same(with_gradients(run), *inputs, tolerance=1e-4 if dtype.itemsize == 4 else 0.05)


def test_attention_with_a_learnt_bias_or_a_shifted_mask():
    assert_same(with_gradients(attend), *(leaf(2, 2, 8, 8) for _ in range(4)))
    inputs = [leaf(1, 2, length, 8, dtype=torch.float16) for length in (3, 7, 7)]
    shifted = partial(attend, attn_mask=causal_lower_right(3, 7))
    assert_same(with_gradients(shifted), *inputs, tolerance=0.01)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_attention_drops_the_same_weights_forward_and_backward(dtype):
    query = torch.zeros(1, 1, 16, 16, device="cuda", dtype=dtype)
    value = torch.eye(16).to(query)[None, None].requires_grad_()
    weights = attend(query, query, value, dropout_p=0.5)
    (gradient,) = torch.autograd.grad(weights, value, value.detach())
    assert set(weights.unique().tolist()) == {0, 2 / 16}
    assert torch.equal(gradient, weights.mT)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("has_bias", [True, False])
def test_recurrent_layers(kind, has_bias):
    def run(layer, x):
        packed = nn.utils.rnn.pack_padded_sequence(x, [5, 3])
        return layer(x), layer(packed)[1]

    assert_same(
        with_gradients(run), kind(3, 4, 2, bias=has_bias, bidirectional=True), leaf(5, 2, 3)
    )


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_the_transformers_fast_path(refused):
    @torch.no_grad()
    def run(encoder, x, padding):
        return encoder(x, src_key_padding_mask=padding)

    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    inputs = torch.randn(2, 4, 16), torch.arange(8).view(2, 4) > 5
    with pytest.raises(VirtualGpuError, match="pass enable_nested_tensor=False"):
        assert_same(run, nn.TransformerEncoder(layer, 2).eval(), *inputs)
    assert_same(run, nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval(), *inputs)


def test_layouts_types_and_numbers_in_place_of_tensors():
    def run(x, z):
        out = x.new_empty(0)
        torch.add(x.T, 1, out=out)
        x[::2] *= 2
        x[x > 1] = 0
        mixed = (x * 9).int() / 2, x.half() + 1e5, x.byte() + 0.5, 2**x, x.double().cpu().T
        return out, x, mixed, z.conj() * z, z.conj().imag + 1, x.expand(2, -1, -1).contiguous()

    assert_same(run, torch.rand(4, 3), torch.randn(3, dtype=torch.complex64))


def test_arguments_that_an_op_resizes_or_copies_keep_their_values():
    def run(x):
        torch.add(x.new_ones(1000), 1, out=(grown := x.clone())[4:])
        lowest, highest, scale, on = (
            x.new_empty(0),
            x.new_empty(0),
            x.new_ones(1),
            x.new_ones(1).long(),
        )
        observed = on, on, lowest, highest, scale, on.int()
        quantized = torch.fused_moving_avg_obs_fake_quant(
            x.view(2, 2), *observed, 0.1, 0, 255, 0, True
        )
        return grown, x._lazy_clone().add_(1), x, quantized, lowest, scale

    assert_same(run, torch.arange(1.0, 5))


def test_ops_that_launch_by_themselves_or_ask_for_a_workspace():
    def run(x):
        z = torch.complex(x, x).conj_physical_()
        mode = torch.mode(x, out=(x.new_empty(0), x.new_empty(0).long()))
        values = torch.linalg.svdvals(x, driver="gesvda" if x.is_cuda else None)
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if x.is_cuda else SDPBackend.MATH):
            attended = attend(*[x[None, None]] * 3)
        return z.clone().copy_(z.cpu().conj()), mode[0], torch.linalg.eigvals(x), values, attended

    assert_same(run, torch.randn(8, 8))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_not_fused():
    def run(x):
        traced = torch.jit.trace(lambda a: (a * a + 1).relu().sin(), x)
        return [traced(x) for _ in range(5)]

    assert_same(run, torch.randn(4))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_product_is_refused(refused):
    with pytest.raises(RuntimeError, match="The virtual GPU cannot run cuSPARSE"):
        torch.eye(3).to_sparse_csr().cuda() @ torch.ones(3, 3, device="cuda")


def test_errors_are_a_gpus():
    x = torch.ones(1, 3, 4, 4, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        x + x.cpu()
    with pytest.raises(RuntimeError, match="should be the same"):
        nn.Conv2d(3, 1, 1)(x)
    with pytest.raises(RuntimeError, match="should be the same"):
        nn.Conv2d(3, 1, 1).cuda()(x.half())
    with pytest.raises(RuntimeError, match="not implemented for 'Long'"):
        x.long()[0, 0] @ x.long()[0, 0]
    with pytest.raises(IndexError, match="out of bounds"):
        x[torch.tensor([7], device="cuda")]


def test_random_numbers_follow_the_cuda_seed_and_leave_the_cpus_alone():
    def draw():
        ones = torch.ones(10_000, device="cuda")
        return torch.stack([torch.randn_like(ones), torch.randn_like(ones), nn.Dropout(0.2)(ones)])

    on_cpu, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    first, second = draw(), draw()
    torch.cuda.set_rng_state(state)
    assert torch.equal(draw(), first)
    assert len({*first[:2, 0].tolist(), *second[:2, 0].tolist()}) == 4
    assert first.mean(1).tolist() == pytest.approx([0, 0, 1], abs=0.05)
    assert first.std(1).tolist() == pytest.approx([1, 1, 0.5], abs=0.05)
    assert torch.equal(torch.get_rng_state(), on_cpu)
    own = [torch.Generator("cuda").manual_seed(seed) for seed in (1, 1, 2)]
    orders = [torch.randperm(20, device="cuda", generator=each).tolist() for each in own]
    assert orders[0] == orders[1] != orders[2]


def test_checkpointing_repeats_a_dropout():
    x = torch.ones(100, device="cuda", requires_grad=True)
    y = torch.utils.checkpoint.checkpoint(nn.Dropout(), x, use_reentrant=False)
    y.sum().backward()
    assert torch.equal(x.grad, y)
