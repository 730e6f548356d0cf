"""`torch.cuda` itself: memory, streams, graphs, compiling, and what is refused."""

import ctypes
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
import torch
from torch import nn

from pytest_halprof.errors import VirtualGpuError
from pytest_halprof.virtual_gpu import runtime
from torch_compare import assert_same, with_gradients


def logged(function):
    before = runtime.log()
    function()
    return {
        name: total - before[name] for name, total in runtime.log().items() if total != before[name]
    }


def test_the_device_and_its_allocator():
    assert torch.cuda.is_available()
    assert (torch.cuda.device_count(), torch.cuda.get_device_name()) == (1, "virtual GPU")
    assert torch.cuda.get_device_capability() == (8, 0)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    kept = torch.ones(1024, device="cuda") + 1
    assert torch.cuda.memory_allocated() - before == kept.nbytes
    assert torch.cuda.max_memory_allocated() - before == 2 * kept.nbytes


@pytest.mark.parametrize("size", [17 << 30, 1 << 50])
def test_an_absurd_allocation_is_an_error(size):
    with pytest.raises(torch.OutOfMemoryError):
        torch.ones(size, dtype=torch.uint8, device="cuda")
    assert torch.ones(2, device="cuda").sum().item() == 2


def test_expandable_segments(monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    script = """import pytest_halprof.virtual_gpu.preload, torch
for size in 1 << 20, 1 << 24:
    assert torch.ones(size, device="cuda").sum().item() == size
    assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    torch.cuda.empty_cache()"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_pytorchs_own_code_makes_the_copies_waits_and_launches():
    host = torch.ones(4)
    x, pinned = host.cuda(), host.pin_memory()
    assert logged(lambda: x + x) == {"launches": 1}
    upload = {"copies_to_device": 1, "bytes_to_device": 16}
    assert logged(host.cuda) == upload | {"waits": 1, "pageable_copies": 1}
    assert logged(lambda: pinned.cuda(non_blocking=True)) == upload
    assert logged(lambda: x[x > 0])["waits"] == 1


def test_streams_events_and_threads():
    def work(number):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            x = torch.full((64,), number, device="cuda")
            for _ in range(200):
                x = x + 1
            host, done = x.to("cpu", non_blocking=True), stream.record_event()
        done.synchronize()
        return host.unique().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == list(range(200, 208))


def test_a_loader_pins_and_a_checkpoint_returns_to_the_device():
    loader = torch.utils.data.DataLoader(range(6), 3, num_workers=1, pin_memory=True)
    batches = list(loader)
    assert all(batch.is_pinned() for batch in batches)
    torch.save(torch.cat([x.cuda(non_blocking=True) for x in batches]), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert (loaded.is_cuda, loaded.tolist()) == (True, list(range(6)))


def test_a_graph_runs_only_when_it_is_replayed():
    x, graph = torch.ones(3, device="cuda"), torch.cuda.CUDAGraph()
    side = torch.cuda.Stream()
    with torch.cuda.graph(graph):
        x += 1
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = (x * 2).clone()
        torch.cuda.current_stream().wait_stream(side)
        noise = torch.rand(2, 9, device="cuda") - torch.rand(2, 9, device="cuda")
    assert x.tolist() == [1] * 3
    assert logged(graph.replay).keys() == {"launches"}
    first = noise.clone()
    graph.replay()
    assert y.tolist() == [6] * 3
    assert first.all()
    assert not torch.equal(first, noise)


def test_a_training_step_in_a_graph():
    def train(net, x):
        optimizer = torch.optim.Adam(net.parameters(), capturable=x.is_cuda)

        def step():
            optimizer.zero_grad()
            (loss := net(x).square().mean()).backward()
            optimizer.step()
            return loss.detach()

        step()
        if not x.is_cuda:
            return [step() for _ in range(3)][-1], net[-1].weight
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            loss = step()
        for _ in range(3):
            graph.replay()
        return loss, net[-1].weight

    net = nn.Sequential(nn.Conv1d(2, 2, 3), nn.BatchNorm1d(2).eval(), nn.Tanh(), nn.Linear(4, 2))
    assert_same(train, net, torch.randn(3, 2, 6))


@pytest.mark.filterwarnings("ignore")
def test_a_wait_spoils_a_capture():
    script = """import pytest_halprof.virtual_gpu.preload, torch
x = torch.ones(1, device="cuda")
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    x.item()"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "operation not permitted when stream is capturing" in result.stderr


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_compiled_code_breaks_and_recompiles(mode):
    def function(x):
        y = x.sin() * 2
        torch._dynamo.graph_break()
        return y @ y.T

    torch._dynamo.reset()
    stats = torch._dynamo.utils.counters["stats"]
    before, compiled = stats["unique_graphs"], torch.compile(function, mode=mode, dynamic=False)
    for rows in (2, 2, 3):
        run = with_gradients(lambda x: (compiled if x.is_cuda else function)(x))
        assert_same(run, torch.randn(rows, 4, requires_grad=True))
    assert stats["unique_graphs"] - before == 4


def test_a_triton_kernel_is_refused_by_name(refused):
    import triton

    @triton.jit
    def double(pointer):
        pass

    with pytest.raises(VirtualGpuError, match=r"the Triton kernel double\. Run this test"):
        double[(1,)](torch.ones(1, device="cuda"))
    assert refused() == ["the Triton kernel double"]


def test_an_op_with_no_cpu_version_is_refused_by_name(refused):
    with pytest.raises(VirtualGpuError, match=r"batch_norm_stats\.default: PyTorch has no CPU"):
        torch.batch_norm_stats(torch.ones(2, 2, device="cuda"), 0.1)
    assert refused() == ["the op aten.batch_norm_stats.default"]


def test_an_extensions_kernel_is_refused_though_it_checks_no_error(refused, extension):
    x = torch.ones(1, device="cuda")
    for next_use in (x.cpu, x.neg, torch.cuda.synchronize):
        extension.launch()
        with pytest.raises(Exception, match=r"cannot run the kernel scale\(float\*\), which was"):
            next_use()
    assert len(refused()) == 1
    assert x.item() == 1


@pytest.fixture
def extension(tmp_path):
    """It registers and launches its kernel as nvcc's code does."""
    source = """typedef struct { unsigned x, y, z; } Dim3;
    void __cudaRegisterFunction(void *, void *, char *, char *);
    int cudaLaunchKernel(void *, Dim3, Dim3, void **, long, void *);
    void launch(void) {
        __cudaRegisterFunction(0, launch, "_Z5scalePf", "_Z5scalePf");
        cudaLaunchKernel(launch, (Dim3){1, 1, 1}, (Dim3){1, 1, 1}, 0, 0, 0);
    }"""
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "extension.so"]
    subprocess.run(command, input=source, text=True, check=True)
    return ctypes.CDLL(str(tmp_path / "extension.so"))


@pytest.mark.skipif(not find_spec("cupy"), reason="CuPy is not installed")
def test_cupy_and_pytorch_share_the_device():
    import cupy

    tensor = torch.arange(4.0, device="cuda")
    array = cupy.from_dlpack(tensor)
    array *= 2
    assert tensor.tolist() == [0, 2, 4, 6]
    with cupy.cuda.ExternalStream((stream := torch.cuda.Stream()).cuda_stream):
        array = cupy.asarray(tensor) + 1
    stream.synchronize()
    assert torch.as_tensor(array, device="cuda").sum().item() == 16
    assert torch.from_dlpack(array).data_ptr() == array.data.ptr
    assert cupy.cuda.runtime.memGetInfo() == torch.cuda.mem_get_info()


def test_torch_profiler_records_the_host():
    with torch.profiler.profile() as profiler:
        assert (torch.ones(3).cuda() * 2).tolist() == [2, 2, 2]
    assert "aten::mul" in {event.name for event in profiler.events()}
