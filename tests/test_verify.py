"""`halprof doctor --verify`, as far as it needs no GPU."""

import pytest

from pytest_halprof.cli.verify import compare, trace
from pytest_halprof.cli.verify.observe import Observed


def event(category, name, start, duration=1, **args):
    return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": duration, "args": args}


def test_a_trace_gives_the_devices_work_and_the_programs_own_waits():
    events = [
        {"ph": "M", "name": "process_name"},
        event("gpu_user_annotation", trace.RANGE, 0, 900),
        event("user_annotation", trace.RANGE, 100, 100),
        event("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 110, bytes=1024),
        event("gpu_memcpy", "Memcpy DtoD (Device -> Device)", 120, bytes=64),
        event("gpu_memset", "Memset (Device)", 130, bytes=4),
        event("cuda_runtime", "cudaLaunchKernel", 135),
        event("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", 150, bytes=4),
        event("cuda_runtime", "cudaStreamSynchronize", 151),
        event("cuda_sync", "Stream Sync", 151),
        event("kernel", "late", 205, 7),
        event("cuda_runtime", "cudaDeviceSynchronize", 210),
    ]
    assert list(trace.counts_in(events).values()) == [1, 1024, 1, 4, 1, 1, 3]
    assert trace.durations_in(events)[-1] == 7e-6
    assert trace.counts_in(events[:3]) is None


def observed(waits=1, profiled=1, ours_s=100e-6, events_s=98e-6):
    counts = {"halprof": waits, "torch.profiler": profiled}
    by_tool = {tool: {"waits": figure, "launches": 0} for tool, figure in counts.items()}
    return Observed("GPU", {"a": by_tool}, {"b": {"halprof": ours_s, "CUDA events": events_s}})


def test_figures_that_agree():
    text, agrees = compare.compare(observed(), observed())
    assert agrees
    assert text.splitlines()[1].split() == ["a", "waits", "1", "1", "1"]
    assert text.splitlines()[-1].split() == ["b", "100", "us", "98.0", "us"]


@pytest.mark.parametrize(
    ("real", "virtual"),
    [
        (observed(profiled=2), observed()),
        (observed(profiled=None), observed()),
        (observed(None, None), observed(None)),
        (observed(0), observed(0)),
        (observed(), observed(2)),
        (observed(), None),
        (observed(ours_s=125e-6), observed()),
        (observed(ours_s=None), observed()),
    ],
)
def test_a_figure_that_differs_or_is_missing_is_marked(real, virtual):
    text, agrees = compare.compare(real, virtual)
    assert (agrees, text.count("DIFFERS")) == (False, 1)


def test_with_no_gpu_it_does_not_pass(halprof_command, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(compare, "LIBRARIES", ["cupy"])
    status, output = halprof_command("doctor", "--verify")
    assert (status, output.split(":")[0]) == (1, "There is nothing to verify")
