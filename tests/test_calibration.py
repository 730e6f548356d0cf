"""The calibration on the real device: it runs between rounds; the user's code cannot tell."""

import mmap
import os
import subprocess
import sys
import time

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from profiling import copies, measure
from pytest_halprof.backend_api import DeviceTime
from pytest_halprof.backends.opencl import calibration
from pytest_halprof.profiler.machine import LoadMeter


def round_trip(queue, numbers):
    return cl_array.to_device(queue, numbers).get()


def test_each_round_has_a_calibration_that_is_in_no_slot(queue):
    profile = measure(round_trip, queue, np.ones(2**20, np.uint8), rounds=7)
    for reference in (profile.reference, profile.wall_reference):
        parts = reference.host_s, reference.kernel_s, reference.copy_s, reference.sync_s
        assert [len(part) for part in parts] == [7] * 4
    assert profile.sync_jitter_s > 0
    assert [(count, size) for *_, count, size in copies(profile)] == [(1, 2**20)] * 2
    assert ([s for s in profile.slots if s.kind == "kernel"], profile.warnings) == ([], ())


def test_a_copys_calibration_is_by_its_own_clock_and_the_wall_times_by_the_hosts(
    queue, monkeypatch
):
    monkeypatch.setattr(calibration, "duration", lambda event: DeviceTime(50 * 10**9))
    profile = measure(round_trip, queue, np.ones(2**20, np.uint8))
    assert set(profile.reference.copy_s) == {100}
    assert 0 < max(profile.wall_reference.copy_s) < 20


def test_host_code_gets_no_device_work_and_tiny_copies_no_large_one(queue):
    reference = measure(lambda: sum(range(1000))).reference
    assert (len(reference.host_s), reference.kernel_s) == (5, ())
    assert measure(round_trip, queue, np.ones(4)).reference.copy_s == ()


def test_the_users_mocks_do_not_see_it(device, monkeypatch):
    real, launches = cl._cl.enqueue_nd_range_kernel, []
    monkeypatch.setattr(
        cl._cl, "enqueue_nd_range_kernel", lambda *args: launches.append(args) or real(*args)
    )
    assert measure(device.fast, rounds=3, warmup=1).reference.kernel_s
    assert len(launches) == 7


def test_a_calibration_that_cannot_run_costs_only_a_warning(device, monkeypatch):
    monkeypatch.setattr(calibration, "_SOURCE", "not a kernel")
    monkeypatch.setattr(calibration, "_binaries", {})
    profile = measure(device.fast)
    assert (profile.reference, profile.errors, profile.rounds) == (None, (), 5)
    assert "The calibration could not run" in profile.warnings[0]


def test_page_faults_go_to_the_func_that_has_them():
    def fresh():
        with mmap.mmap(-1, len(FILLING)) as memory:
            memory.write(FILLING)

    profile = measure(lambda: (fresh(), idle()))
    faults = {slot.name: min(slot.page_faults, default=0) for slot in profile.slots}
    assert faults["fresh"] >= len(FILLING) // mmap.PAGESIZE > 5 * faults["idle"]


FILLING = b"x" * (2**21 - 2**16)


def idle():
    time.sleep(0.001)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
def test_other_processes_load_is_seen():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as hog:
        meter = LoadMeter()
        time.sleep(0.5)
        share = meter.share()
        hog.kill()
    assert share > 0.2 / os.cpu_count() - 0.005
