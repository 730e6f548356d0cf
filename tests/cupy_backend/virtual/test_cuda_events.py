"""The scripted GPU's events time kernels and copies. It adds 1 us to each."""

import time

import cupy as cp
import cupyx
import numpy as np
import pytest

from cuda_device import pause
from profiling import measure, slot
from projects import failure, passes
from pytest_halprof.backends.cuda_runtime import device_clock
from pytest_halprof.runner import calibration
from pytest_halprof.virtual_gpu import runtime

HEADER = "import time, cupy as cp, pytest\nfrom cuda_device import pause\n"
STAGE = """
def stage():
    time.sleep({host_ms} / 1e3)
    pause({kernel_us} / 1e3)

@pytest.mark.halprof({marker})
def test_it(halprof):
    halprof.budget(kernel="pause_kernel", max_time="1s")
    halprof(stage)
"""


@pytest.fixture
def stage(project, monkeypatch):
    """The calibration's kernel runs on the CPU here, so its time is scripted too."""
    monkeypatch.setattr(
        "pytest_halprof.backends.cupy.calibration.CuPyCalibration.launch",
        lambda _, steps: 1000 + 1000 * steps,
    )
    monkeypatch.setattr(calibration, "host_loop", lambda steps: time.sleep(steps / 1e6))

    def write(kernel_us=10, host_ms=0, marker="rounds=15, tolerance='5%'"):
        project.write(STAGE.format(**locals()), header=HEADER)

    return write


@pytest.mark.parametrize("microseconds", [1, 5, 14, 16, 50])
def test_a_short_kernel_has_its_own_time(microseconds):
    def stage():
        pause(microseconds / 1e3)

    profile = measure(stage)
    kernel = slot(profile, "kernel", "pause_kernel")
    assert (profile.clock, kernel.clock) == ("device", "device")
    assert kernel.samples_s == pytest.approx([(microseconds + 1) / 1e6] * 5)
    assert slot(profile, "func", "stage").device_s >= kernel.time_s


def test_the_hosts_time_to_launch_is_no_part_of_a_kernels():
    def slow_launch():
        time.sleep(0.0002)
        pause(0.01)

    assert device_clock.timed(slow_launch, 0)[1] == 11_000
    assert device_clock.timed(slow_launch, 0, holds=False)[1] > 200_000


def test_only_a_copy_that_the_device_makes_alone_is_timed_by_it():
    def pipeline(data, pinned, pageable):
        data.set(pinned)
        data.set(pageable)

    hosts = cupyx.empty_pinned(20_000, np.uint8), np.empty(20_000, np.uint8)
    profile = measure(pipeline, cp.empty(20_000, np.uint8), *hosts)
    pinned, pageable = (slot(profile, "to_device", name) for name in ("pinned", "pageable"))
    assert (pinned.clock, pinned.time_s) == ("device", pytest.approx(11e-6))
    assert pageable.clock == "host"


def test_a_kernel_of_10_us_that_is_a_tenth_slower_is_blamed(project, stage):
    stage()
    passes(project.update())
    stage(kernel_us=11)
    text = failure(project.check("--halprof-fail-on=func-time"))
    assert "kernel pause_kernel in stage is slower than the baseline: 12.0 us against 11.0" in text


@pytest.mark.parametrize(("extra_us", "verdict"), [(10, "unchanged"), (30, "regressed")])
def test_a_small_copy_has_a_higher_floor(project, stage, extra_us, verdict):
    source = """
        import ctypes, cupyx
        from pytest_halprof.virtual_gpu import runtime
        def upload(data, pinned):
            runtime.library().virtual_gpu_take_time(ctypes.c_int64({} * 1000))
            data.set(pinned)
        @pytest.mark.halprof(rounds=9)
        def test_it(halprof):
            halprof.budget(to_device="pinned", max_time="1s")
            halprof(upload, cp.empty(1000), cupyx.empty_pinned(1000))
        """
    project.write(source.format(0), header=HEADER)
    passes(project.update())
    project.write(source.format(extra_us), header=HEADER)
    (test,) = project.results()["tests"]
    assert test["slots"][1]["time_verdict"] == verdict


def test_slower_host_code_is_blamed_and_its_kernel_is_not(project, stage):
    stage()
    passes(project.update())
    stage(host_ms=20)
    text = failure(project.check())
    assert text.startswith("func stage is slower")
    assert "  It is the host code: 2" in text
    assert "pause_kernel" not in text


def test_without_events_it_says_so_and_the_baseline_is_not_compared(project, stage, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(device_clock, "_native", None)
        stage(kernel_us=1000)
        assert "so the host's clock times the kernels" in passes(project.update())
    stage(kernel_us=20_000)
    output = passes(project.check("--halprof-fail-on=func-time"))
    assert "timed by another clock. Run `halprof update`" in output
    assert "wall time is slower" in failure(project.check())
    assert "now by the device's clock" in passes(project.update())
    stage(kernel_us=200_000, marker="rounds=5")
    assert "kernel pause_kernel in stage is slower" in failure(project.check())


def test_a_cold_cache_is_flushed_before_each_round_and_outside_its_slots(project, stage):
    def launches_and_profile(marker):
        stage(marker=f"rounds=5, {marker}")
        before = runtime.log()["launches"]
        (profile,) = project.results()["tests"]
        return runtime.log()["launches"] - before, profile

    (warm_launches, warm), (cold_launches, cold) = map(
        launches_and_profile, ("cold_cache=False", "cold_cache=True")
    )
    assert cold_launches - warm_launches == 2 * 5
    assert (warm["cold_cache"], cold["cold_cache"]) == (False, True)
    assert cold["counts"] == warm["counts"]
    assert cold["slots"][1]["time_s"] == warm["slots"][1]["time_s"]


def test_times_of_a_warm_and_a_cold_cache_are_not_compared(project, stage):
    stage()
    passes(project.update())
    stage(kernel_us=10_000, marker="rounds=5, cold_cache=True")
    assert "recorded with another cold_cache" in passes(project.check())
    passes(project.update())
    assert project.entries()[0]["machines"][0]["cold_cache"] is True
