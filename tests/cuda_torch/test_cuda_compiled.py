"""Inductor and Triton really compile here, and launch their kernels through the driver."""

import pytest
import torch
import triton
import triton.language as tl

from profiling import budget, count, measure, paths
from runtime_log import counted_as_logged

x = torch.ones(64, 64, device="cuda")


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()
    # Which of several configurations is quickest cannot be measured here.
    with torch._inductor.config.patch({"triton.autotune_pointwise": False}):
        yield


@triton.jit
def clear(address, size: tl.constexpr):
    tl.store(address + tl.arange(0, size), 0.0)


def test_a_triton_kernel_is_a_launch_from_its_first_call():
    profile = count(lambda: clear[(1,)](x, 16), rounds=1, warmup=0)
    assert (profile.counts["launches"], profile.warnings, profile.unwatched) == (1, (), ())
    assert counted_as_logged(lambda: clear[(1,)](x, 16)).counts["launches"] == 1
    assert "max_launches" in budget(profile, kernel="*", max_count=0).reason


def block(tensor):
    return (tensor.sin() @ tensor).relu() + 1


def test_inductors_kernels_and_memory_are_counted_and_its_bytes_are_not():
    compiled = torch.compile(block)
    counts = counted_as_logged(lambda: compiled(x)).counts
    assert (counts["launches"], counts["graphs"], counts["op_bytes"]) == (3, 1, None)
    assert counts["peak_bytes"] == 2 * x.nbytes


@pytest.mark.parametrize("warmup", [0, 2], ids=["first compiled while synced", "warm"])
def test_profiling_causes_no_compile_and_no_break(warmup):
    graphs = []

    def compiler(graph, examples):
        graphs.append(graph)
        return graph

    def broken(tensor):
        tensor = block(tensor)
        torch._dynamo.graph_break()
        return layer(tensor.sum().item() * tensor)

    def compile_and(run):
        torch.compiler.reset()
        graphs.clear()
        return run(torch.compile(broken, backend=compiler)), [graph.code for graph in graphs]

    layer = torch.nn.Linear(64, 4).cuda()
    _, expected = compile_and(lambda compiled: compiled(x))
    profile, actual = compile_and(lambda compiled: measure(compiled, x, warmup=warmup))
    assert actual == expected
    assert (profile.counts["graphs"], profile.counts["waits"]) == (len(expected), 1)
    assert [path for path in paths(profile) if "/" not in path] == ["broken"]
