"""OpenCL's events time kernels and copies."""

import time

import numpy as np
import pyopencl as cl
import pytest

from profiling import measure, slot
from pytest_halprof.backends.opencl import backend
from pytest_halprof.profiler.recorder import Recorder

PROFILING = cl.command_queue_properties.PROFILING_ENABLE


@pytest.mark.parametrize("in_c", [True, False])
def test_a_kernels_time_is_that_of_its_events(device, monkeypatch, in_c):
    if not in_c:
        monkeypatch.setattr(Recorder, "relauncher", lambda _, launches, at, otherwise: otherwise)
    queue, events = cl.CommandQueue(device.context, properties=PROFILING), []

    def stage():
        events.append([device.fast(queue) for _ in range(4)])

    kernel = slot(measure(stage), "kernel", "bump")
    by_hand = [sum(e.profile.end - e.profile.start for e in call) / 1e9 for call in events[2:7]]
    assert (kernel.clock, kernel.samples_s) == ("device", pytest.approx(by_hand, abs=5e-9))


def test_a_queue_without_profiling_gets_device_times_and_keeps_its_order(device):
    queue, out = cl.CommandQueue(device.context), np.zeros(4, np.uint32)
    seen = []

    def pipeline():
        cl.enqueue_fill_buffer(queue, device.state, np.uint32(0), 0, 16)
        for _ in range(3):
            device.fast(queue)
        cl.enqueue_copy(queue, out, device.state, is_blocking=False)
        queue.finish()
        seen.append(int(out[2]))

    profile = measure(pipeline)
    assert {s.name: s.clock for s in profile.slots[1:]} == {"bump": "device", "out": "device"}
    assert (set(seen), queue.properties) == ({3}, 0)


def test_a_slow_launch_is_no_part_of_a_kernels_time(device, monkeypatch):
    real = cl._cl.enqueue_nd_range_kernel
    slow = lambda *args, **kwargs: time.sleep(0.02) or real(*args, **kwargs)  # noqa: E731
    monkeypatch.setattr(cl._cl, "enqueue_nd_range_kernel", slow)
    profile = measure(device.fast)
    assert profile.wall_s > 0.02
    assert slot(profile, "kernel", "bump").time_s < 0.002


def test_a_driver_that_keeps_no_times_leaves_it_to_the_hosts_clock(device, monkeypatch):
    monkeypatch.setattr(backend, "duration", lambda event: None)
    profile = measure(lambda: [device.fast() for _ in range(3)])
    kernel = slot(profile, "kernel", "bump")
    assert (profile.clock, kernel.clock, kernel.count) == ("host", "host", 3)
    assert kernel.time_s > 0


def test_a_func_is_not_compared_once_its_kernel_has_another_clock(project):
    marker = "@pytest.mark.halprof(rounds=5)"
    project.pipeline(marker=marker, extra="device.slow()")
    project.update()
    held = "gate = cl.UserEvent(device.context); device.slow(wait_for=[gate]); gate.set_status(0)"
    project.pipeline(marker=marker, extra=held)
    slots = {s["name"]: s for s in project.results()["tests"][0]["slots"]}
    assert [slots[name]["clock"] for name in ("bump", "spin")] == ["device", "host"]
    assert [slots[name]["time_verdict"] for name in ("stage", "spin")] == ["new", "new"]


def test_a_cold_cache_that_cannot_be_had_is_warned_of(project):
    project.pipeline(marker="@pytest.mark.halprof(cold_cache=True, rounds=2)")
    (test,) = project.results()["tests"]
    assert (test["cold_cache"], test["warning_codes"]) == (False, ["warm-cache"])
