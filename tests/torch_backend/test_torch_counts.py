"""PyTorch's waits, launches, memory, compiles and regions, and a large model's baseline."""

import difflib
import random

import pytest
import torch
from torch.profiler import record_function

from profiling import budget, count, measure
from projects import failure, passes
from pytest_halprof.model.call_paths import figures_of
from torch_device import DEVICE, ON_GPU

TRANSFORMER = """\
import torch
from torch import nn
from torch_device import DEVICE
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)
        self.mlp = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        x = x + self.out((q @ k.T).softmax(-1) @ v)
        {}
        return x + self.mlp(x)
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Block() for _ in range(24))
    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x
def step(model, x):
    model(x.to(DEVICE)).sum().backward()
def test_it(halprof):
    halprof.pedantic(step, (Model().to(DEVICE), torch.ones(4, 8)), rounds=2, warmup_rounds=1)
"""


def on_device(*shape):
    return torch.ones(*shape).to(DEVICE)


@pytest.mark.skipif(ON_GPU, reason="it reads the stand-in's log")
@pytest.mark.parametrize("seed", range(10))
def test_waits_and_launches_equal_the_devices_on_random_programs(seed):
    from torch_standin import streams

    x, host = on_device(4, 4), torch.ones(4, 4)
    steps = [
        *(lambda: x + 1, lambda: x @ x, lambda: x.T, x.clone, x.sum, x.nonzero, x.cpu),
        *(lambda: x[0, 0].item(), lambda: host.to(DEVICE), lambda: torch.empty(4, device=DEVICE)),
        torch.accelerator.synchronize,
    ]
    chosen = random.Random(seed).choices(steps, k=20)

    def program():
        streams.LOG.clear()
        for step in chosen:
            step()
        inside.append(dict(streams.LOG))

    inside = []
    program()
    counts = count(program).counts
    assert {name: counts[name] for name in ("waits", "launches")} == inside[0]
    assert inside[-1] == inside[0], "a counted call has an injected sync"


@pytest.mark.parametrize("run", [count, measure])
def test_memory_and_bytes_are_those_of_the_ops_tensors(run):
    x, kept = on_device(256), []

    def step():
        y = (x + 1).view(16, 16)
        y.mul_(2)
        kept.append(y.sum())
        return y + 1

    counts = run(step).counts
    assert (counts["peak_bytes"], counts["kept_bytes"]) == (2 * 1024 + 4, 4)
    assert (counts["op_bytes"], counts["waits"]) == (7 * 1024 + 4, 0)
    assert counts["allocations"] == (0 if ON_GPU else None)


def test_a_list_of_losses_keeps_their_graphs():
    weight, losses = on_device(256).requires_grad_(), []

    def step(detaches):
        loss = weight.exp().sum()
        losses.append(loss.detach() if detaches else loss)

    assert [count(step, detaches).counts["kept_bytes"] for detaches in (True, False)] == [4, 1028]


def test_compiles_and_graph_breaks_are_counted_and_what_the_model_misses_is_null():
    def block(x, breaks):
        x = x + 1
        if breaks:
            torch._dynamo.graph_break()
        return x * 2

    for breaks in (False, True):
        torch._dynamo.reset()
        profile = count(torch.compile(block, backend="eager"), on_device(4), breaks)
        names = "graphs", "first_compiles", "compiles", "launches", "peak_bytes"
        inside = (2, 32) if ON_GPU else (None, None)
        assert [profile.counts[name] for name in names] == [1 + breaks, 1 + breaks, 0, *inside]
    assert ON_GPU or "inside compiled code" in budget(profile, max_launches=100).reason


def test_a_recompile_in_each_call_and_the_fall_back_to_eager_fail(scripted):
    source = """
        @torch.compile(backend="eager")
        def block(x, tag):
            return x + len(tag)
        def test_it(halprof):
            torch._dynamo.reset()
            x, tags = torch.ones(4).to(DEVICE), map(str, itertools.count(step={}))
            halprof(lambda: block(x, next(tags)))
    """
    header = "import itertools, torch\nfrom torch_device import DEVICE\n"
    scripted.write(source.format(0), header=header)
    passes(scripted.update("--halprof-counts-only"))
    scripted.write(source.format(1), header=header)
    message = failure(scripted.check("--halprof-counts-only"))
    assert "More compiles than the baseline: 5 in 20 calls, against 0" in message
    assert "block (test_it.py:4) was compiled again, since this no longer held: tag ==" in message
    assert "Compiled code now runs eagerly" in message


def test_the_users_ranges_are_regions_and_pytorchs_own_are_not():
    weight = on_device(4).requires_grad_()
    optimizer = torch.optim.SGD([weight])

    @record_function("log")
    def log(loss):
        loss.item()

    def step():
        with record_function("forward"):
            loss = weight.sum()
        loss.backward()
        optimizer.step()
        log(loss)

    profile = count(step)
    assert {name: max(c["waits"]) for name, c in profile.regions.items()} == {
        "forward": 0,
        "log": 1,
    }
    assert budget(profile, max_launches=0, within="forward").actual == 1


def test_a_large_models_counts_can_be_reviewed(scripted):
    def record(line):
        scripted.write(TRANSFORMER.format(line), header="")
        return scripted.baseline.exists() and scripted.check("--halprof-counts-only")

    record("pass")
    passes(scripted.update("--halprof-counts-only"))
    before = scripted.baseline.read_text().splitlines()
    assert len(before) <= 150
    message = failure(record("x[0, 0].item()"))
    line = scripted.line_of(".item()")
    assert message.partition("\n")[0].endswith(f"against none, in Block.forward ({line})")
    assert "More waits than the baseline: 25, against 1, from the same code" in message
    passes(scripted.update("--halprof-counts-only"))
    changes = difflib.SequenceMatcher(None, before, scripted.baseline.read_text().splitlines())
    blocks = (block for block in changes.get_opcodes() if block[0] != "equal")
    assert sum(max(i2 - i1, j2 - j1) for _, i1, i2, j1, j2 in blocks) <= 5


def test_a_wait_inside_a_module_has_its_funcs_and_modules_in_order():
    def helper():
        torch.accelerator.synchronize()

    class Inner(torch.nn.Module):
        def forward(self, x):
            helper()
            return x + 1

    model = torch.nn.Sequential(Inner())
    paths = figures_of(count(model, on_device(4))).paths
    assert [path for path, counts in paths.items() if "waits" in counts] == [
        "Sequential.* > helper > synchronize"
    ]


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_tracing_works_in_a_counted_call_and_later_ops_are_seen():
    def trace(x):
        assert torch.jit.trace(lambda y: y * 2, torch.ones(3))(torch.ones(3)).sum() == 6
        return x + 1

    assert count(trace, on_device(4), rounds=1, warmup=0).counts["launches"] == 1
