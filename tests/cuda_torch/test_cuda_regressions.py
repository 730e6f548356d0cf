"""Regressions that must fail on a count and name their line, on every supported PyTorch."""

import pytest
import torch

from profiling import budget, count
from projects import failure, passes
from pytest_halprof.backends.cuda_runtime.forwarding import is_left_alone
from pytest_halprof.backends.torch import backend
from pytest_halprof.backends.torch.versions import release

HEADER = """\
import itertools, torch, bare_gpu
from concurrent.futures import ThreadPoolExecutor
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
"""
SOURCE = """
x = torch.ones(1, 2, 128, 64, dtype=torch.float16, device="cuda")
scale, wide = torch.ones(64, device="cuda"), x.float()

def layer(x):
    y = x * scale.half()
    return (y + 1).tanh().mul(y)

def mixed(x):
    with torch.autocast("cuda", enabled=True):
        y = x @ x.mT
        return (y @ y @ y).relu()

def attend(x):
    return nn.functional.scaled_dot_product_attention(x, x, x)

@torch.compile(backend="eager")
def block(x, tag):
    y = x.sin()
    pass  # block
    return y + len(tag)

def load(x):
    total = x.sum()
    pass  # load
    return total

def test_layer(halprof):
    halprof(layer, x)

def test_mixed(halprof):
    halprof(mixed, wide)

def test_weights(halprof):
    model, rows = nn.Linear(256, 512).cuda(), torch.ones(4, 256, device="cuda")
    halprof(torch.autocast("cuda", enabled=1 == 1)(lambda: model(rows)))

def test_attend(halprof):
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION]):
        halprof(attend, x)

def test_block(halprof):
    torch._dynamo.reset()
    tags = map(str, itertools.count(step=0))
    halprof(lambda: block(x, next(tags)))

def test_worker(halprof):
    with ThreadPoolExecutor(1, initializer=bare_gpu.accept_kernels) as pool:
        halprof(lambda: pool.submit(load, x).result())
"""
PLANTS = {
    "promotion": ("layer", "scale.half()", "scale", "mul[float16, float32] ({})", "y = x * scale"),
    "lost autocast": ("mixed", "enabled=True", "enabled=False", "bmm[float32] ({}", "x @ x.mT"),
    "and its casts": ("weights", "1 == 1", "False", "addmm[float32] ({}", "model(rows)"),
    "plain attention": (
        "attend",
        "EFFICIENT_ATTENTION",
        "MATH",
        "_to_copy[float16, float32] ({})",
        "scaled_dot",
    ),
    "recompile": ("block", "step=0", "step=1", "block ({}) was compiled again", "@torch.compile"),
    "graph break": ("block", "pass  # block", "torch._dynamo.graph_break()", "{}", "graph_break"),
    "item on a worker": ("worker", "pass  # load", "total.item()", "load ({})", "total.item()"),
}


@pytest.mark.parametrize(("test", "old", "new", "said", "blamed"), PLANTS.values(), ids=PLANTS)
def test_it_fails_on_a_count_and_names_the_line(project, test, old, new, said, blamed):
    chosen = "--halprof-counts-only", f"test_it.py::test_{test}"
    project.write(SOURCE, header=HEADER)
    passes(project.update(*chosen))
    passes(project.check(*chosen))
    project.write(SOURCE.replace(old, new), header=HEADER)
    message = failure(project.check(*chosen))
    assert said.format(project.line_of(blamed)) in message


def test_where_the_runtime_cannot_be_reached_it_says_why(monkeypatch):
    monkeypatch.setattr(backend, "_runtime_obstacle", lambda: "it is Tuesday")
    profile = count(torch.ones(2, device="cuda").cpu)
    if release() < (2, 9):
        assert "it is Tuesday" in profile.errors[0]
        return
    assert profile.warnings[0].endswith("so a model of its ops is used: it is Tuesday.")
    assert any("counted by a model" in text for text in profile.blind_spots)
    assert (profile.counts["waits"], profile.device_kind) == (1, "virtual GPU, modelled")


def test_memory_is_not_gated_where_it_depends_on_the_pool_of_streams():
    x, stream = torch.ones(4, 4, device="cuda"), torch.cuda.Stream()

    def product(new_stream):
        with torch.cuda.stream(new_stream()):
            return x @ x

    assert count(product, lambda: stream).counts["kept_bytes"] == 0
    profile = count(product, torch.cuda.Stream)
    assert (profile.counts["kept_bytes"], profile.counts["launches"]) == (None, 1)
    assert "Make the stream once" in budget(profile, max_kept_bytes=0).reason


def test_a_stream_that_is_made_once_does_not_fail_the_test_that_comes_first(project):
    source = """
    import functools, pytest
    stream = functools.cache(torch.cuda.Stream)

    @pytest.mark.parametrize("number", [1, 2])
    def test_it(number):
        with torch.cuda.stream(stream()):
            torch.ones(2, device="cuda").neg_()
    """
    project.write(source, header=HEADER)
    passes(project.update("--halprof-all"), 2)
    passes(project.check("--halprof-all", "-k", "2"))


@pytest.mark.parametrize(
    ("path", "is_nvidias"),
    [
        ("/home/nvidia/cupy/torch/lib/libtorch_cuda.so", False),
        ("/src/libcustom_ops.so", False),
        ("/src/libcuda_kernels.so", False),
        ("/env/nvidia/cu13/lib/libcublasLt.so.13", True),
        ("/env/torchvision.libs/libcudart-41118559.so.12", True),
        ("/usr/lib/libcudnn_engines_precompiled.so.9", True),
    ],
)
def test_only_nvidias_own_libraries_are_left_alone(path, is_nvidias):
    assert is_left_alone(path) == is_nvidias
