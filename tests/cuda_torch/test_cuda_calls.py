"""What is counted at the CUDA runtime. The virtual one stands behind the forwarders."""

import ctypes
import os
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import bare_gpu
from profiling import budget, count, count_once, measure, slot
from pytest_halprof.model.call_paths import figures_of
from runtime_log import LOGGED, counted_as_logged

x, host = torch.ones(8, 8, device="cuda"), torch.ones(8, 8)
pinned, weight = host.pin_memory(), x.clone().requires_grad_()
mask, repeats = x > 0, torch.ones(8, dtype=torch.int64, device="cuda")
STEPS = {
    "add": lambda: x + 1,
    "cuBLAS": lambda: x @ x,
    "cuBLASLt": lambda: nn.functional.linear(x, x, x[0]),
    "cuSOLVER": lambda: torch.linalg.cholesky_ex(x),
    "cuFFT": lambda: torch.fft.rfft(x),
    "a kernel compiled on the way": lambda: torch.special.i0e(x),
    "a view": lambda: x.T,
    "clone": x.clone,
    "zeros": lambda: torch.zeros(4, device="cuda"),
    "item": lambda: x[0, 0].item(),
    "cpu": x.cpu,
    "cuda": host.cuda,
    "pinned": lambda: pinned.cuda(non_blocking=True),
    "into pinned": lambda: pinned.copy_(x, non_blocking=True),
    "tensor": lambda: torch.tensor([1, 2], device="cuda"),
    "nonzero": x.nonzero,
    "masked_fill": lambda: x.masked_fill(mask, x[0, 0]),
    "repeat_interleave": lambda: x.repeat_interleave(repeats, 0),
    "prod's gradient": lambda: torch.autograd.grad(weight.prod(1).sum(), weight),
    "synchronize": torch.cuda.synchronize,
    "a stream's synchronize": lambda: torch.accelerator.current_stream().synchronize(),
    "an event's synchronize": lambda: torch.cuda.current_stream().record_event().synchronize(),
}


@pytest.mark.parametrize("mode", [nullcontext, lambda: torch.autocast("cuda"), FlopCounterMode])
@pytest.mark.parametrize("seed", range(8))
def test_random_programs_are_counted_as_the_runtime_logs_them(seed, mode):
    steps = random.Random(seed).choices(list(STEPS.values()), k=15)

    def program():
        with mode():
            return [step() for step in steps]

    assert counted_as_logged(program).counts["launches"]


@pytest.mark.parametrize("name", STEPS)
def test_a_synced_round_counts_the_same_and_our_syncs_are_left_out(name):
    counted, timed = counted_as_logged(STEPS[name]), measure(STEPS[name], calibrates=False)
    assert [timed.counts[each] for each in LOGGED] == [counted.counts[each] for each in LOGGED]


def test_a_download_to_pageable_memory_waits_once_even_if_it_is_not_to_block():
    for non_blocking in (False, True):
        counts = count(host.copy_, x, non_blocking).counts
        assert (counts["waits"], counts["pageable_copies"]) == (1, 1)


def test_the_report_says_how_it_counted():
    assert any("counted at the CUDA runtime" in text for text in count(x.neg).blind_spots)


def test_a_wait_is_blamed_on_its_own_func():
    def wait():
        torch.accelerator.synchronize()

    def pipeline():
        wait()
        return x + 1

    paths = figures_of(count(pipeline)).paths
    assert [path for path in paths if "waits" in paths[path]] == ["pipeline > wait > synchronize"]


def test_autograds_own_thread_is_counted():
    threads = set()

    def read(gradient):
        threads.add(threading.get_ident())
        gradient.cpu()

    def step():
        y = weight.view(-1)
        y.register_hook(read)
        with torch.autograd.set_multithreading_enabled(True):  # As C++ code starts it.
            engine.run_backward((y,), (x.view(-1),), False, False, (weight,), True, False)

    engine = torch.autograd.Variable._execution_engine
    assert counted_as_logged(step).counts["bytes_to_host"] == 256
    assert threading.get_ident() not in threads


def test_a_thread_that_was_running_inside_a_mode_is_counted():
    def begin():
        bare_gpu.accept_kernels()
        mode.__enter__()

    mode = FlopCounterMode(display=False)
    with ThreadPoolExecutor(1, initializer=begin) as pool:
        profile = counted_as_logged(lambda: pool.submit(lambda: x.sum().item()).result())
        pool.submit(mode.__exit__, None, None, None).result()
    assert budget(profile, max_waits=0).actual == 1


def test_a_graph_is_counted_as_it_is_replayed_and_not_as_it_is_captured():
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def capture():
        with torch.cuda.stream(stream):
            graph.capture_begin()
            (x @ x).neg_()
            pinned.cuda(non_blocking=True)
            graph.capture_end()

    with torch.cuda.stream(stream):
        x @ x
    captured = count(capture, rounds=1, warmup=0)
    # Some versions fill the random generator's state beforehand.
    before = [s for s in captured.slots if s.kind != "func"]
    assert {s.name for s in before} <= {"fill_"}
    assert captured.counts["launches"] == sum(s.count for s in before)
    replayed = counted_as_logged(graph.replay)
    assert (slot(replayed, "kernel", "<graph>").count, replayed.counts["op_bytes"]) == (1, None)


def test_ops_have_the_slots_that_they_have_on_any_accelerator():
    @torch.library.custom_op("tests::doubled", mutates_args=())
    def doubled(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone().mul_(2)

    def pipeline():
        with torch.autocast("cuda"):
            y = nn.functional.linear(x, x, x[0])
        return torch.vmap(torch.sin)(y), doubled(y), y.T.contiguous(), torch.empty_like(y)

    for run in (count, measure):
        kernels = {s.name: s.count for s in run(pipeline).slots if s.kind == "kernel"}
        assert kernels == {"_to_copy": 3, "addmm": 1, "sin": 1, "tests.doubled": 1, "clone": 1}


def test_an_error_in_an_op_or_an_interrupt_in_our_code_leaves_all_in_order(monkeypatch):
    def misfit():
        with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
            x @ x[:3]
        return x + 1

    assert measure(misfit).counts["launches"] == 1
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("pytest_halprof.profiler.recorder.Recorder.kernel", interrupt)
        measure(lambda: [x.neg() for _ in range(3)])
    assert measure(misfit).counts["launches"] == 1


def interrupt(*args, **kwargs):
    raise KeyboardInterrupt


class TestAnExtension:
    @pytest.fixture(params=["now", "lazy"])
    def load(self, request, tmp_path):
        source, library = Path(__file__).with_name("extension.c"), tmp_path / "extension.so"
        flags = "-shared", "-fPIC", "-pthread", f"-Wl,-z,{request.param}"
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)

        def load():
            dlopen = ctypes.CDLL(None).dlopen  # ctypes itself would bind every symbol at once.
            dlopen.restype = ctypes.c_void_p
            return ctypes.CDLL(str(library), handle=dlopen(bytes(library), os.RTLD_LAZY))

        return load

    def test_its_calls_are_counted(self, load):
        extension, data = load(), x

        def pipeline():
            address = ctypes.c_void_p(data.data_ptr())
            assert not extension.launch(None)
            assert not extension.download(address)
            assert not extension.upload_rows(address)
            assert not extension.allocate()
            assert not extension.download_on_a_thread(address)

        timed = [s for s in measure(pipeline).slots if s.func == "pipeline" and s.bytes]
        assert [(s.kind, s.name, s.bytes) for s in timed if s.time_s] == [
            ("to_host", "data", 24),
            ("to_device", "data", 24),
        ]
        counts = counted_as_logged(pipeline).counts
        assert (counts["launches"], counts["waits"], counts["allocations"]) == (1, 3, 1)

    def test_one_that_is_loaded_during_the_call_is_counted(self, load):
        assert count_once(lambda: load().launch(None)).counts["launches"] == 1

    def test_a_call_that_fails_is_not_counted_and_gives_its_status(self, load):
        extension, statuses = load(), set()
        profile = count(lambda: (statuses.add(extension.fail_to_copy()), x.T))
        bare_gpu.LIBRARY.cudaGetLastError()
        assert (statuses, profile.counts["copies_to_device"]) == ({1}, 0)
