"""The real nvidia-ml-py, over a scripted NVML."""

import ctypes
import itertools

import cupy as cp
import pynvml
import pytest

from cuda_device import pause
from profiling import budget, measure, slot
from projects import passes
from pytest_halprof.checks.evaluate import as_measured
from pytest_halprof.revisions.pooling import pool
from pytest_halprof.runner import throttling
from scripted_gpu import NVML

HEAT, POWER_CAP = (
    pynvml.nvmlClocksEventReasonSwThermalSlowdown,
    pynvml.nvmlClocksEventReasonSwPowerCap,
)
GPUS = (ctypes.c_ulonglong * 2 * 2).in_dll(NVML, "gpus")
UNSUPPORTED = ctypes.c_int.in_dll(NVML, "is_unsupported")


@pytest.fixture(autouse=True)
def _read_after_every_round(monkeypatch):
    monkeypatch.setattr(throttling, "_MOST_OF_THE_TIME", float("inf"))
    yield
    GPUS[0][:], GPUS[1][:], UNSUPPORTED.value = (1400, 0), (1400, 0), 0
    assert ctypes.c_int.in_dll(NVML, "users").value == 0


def throttled_in(calls, state, gpu=0):
    """12 rounds, whose synced calls are numbers 2 to 13."""
    numbers = itertools.count()

    def stage():
        is_throttled = next(numbers) in calls
        GPUS[gpu][:] = state if is_throttled else (1400, 0)
        pause(0.05 if is_throttled else 0.01)

    return measure(stage, rounds=12)


@pytest.mark.parametrize(
    ("state", "cause"), [((1400, HEAT), "heat"), ((700, POWER_CAP), "its power limit")]
)
def test_throttled_rounds_are_discarded(state, cause):
    profile = throttled_in(range(4, 7), state)
    assert (profile.rounds, profile.throttled_rounds, profile.sm_clock_mhz) == (8, 4, 1400)
    assert slot(profile, "kernel", "pause_kernel").samples_s == pytest.approx([11e-6] * 8)
    text = f"4 of 12 rounds were discarded, because the GPU was throttled by {cause}."
    assert text in profile.warnings


@pytest.mark.parametrize(
    ("state", "gpu"),
    [((1390, POWER_CAP), 0), ((700, HEAT), 1)],
    ids=["at its usual power limit", "another GPU"],
)
def test_what_is_no_throttling(state, gpu):
    profile = throttled_in(range(4, 7), state, gpu)
    assert (profile.rounds, profile.throttled_rounds) == (12, 0)
    assert "throttled" not in profile.warning_codes


def test_the_gpu_that_is_asked_is_the_one_in_use():
    with cp.cuda.Device(1):
        assert throttled_in(range(4, 7), (700, HEAT), gpu=1).throttled_rounds == 4


def test_with_too_few_left_no_time_is_judged():
    profile = throttled_in(range(100), (700, HEAT))
    assert "throttled by heat in 12 of 12 rounds. Too few are left" in profile.warnings[0]
    assert budget(profile, kernel="*", max_time="1us").outcome == "inconclusive"


def test_a_throttled_run_neither_fails_on_time_nor_replaces_the_baseline(project):
    source = "@pytest.mark.halprof(rounds=6)\ndef test_it(halprof): halprof(pause, {})"
    header = "import pytest\nfrom cuda_device import pause\n"
    project.write(source.format(1), header=header)
    passes(project.update())
    before, GPUS[0][:] = project.stored(), (700, HEAT)
    project.write(source.format(20), header=header)
    assert "the GPU was throttled" in passes(project.check())
    passes(project.update())
    assert project.stored() == before


def test_of_several_processes_only_the_throttled_ones_are_left_out():
    hot, cool = (as_measured(throttled_in(calls, (700, HEAT))) for calls in (range(100), ()))
    pooled = pool([hot, cool, cool], hot)
    assert (pooled.is_throttled, pooled.passes) == (False, (12, 12))
    assert pool([hot, hot], hot).is_throttled


def test_a_card_that_does_not_tell_is_not_taken_for_cool():
    UNSUPPORTED.value = 1
    profile = throttled_in((), None)
    assert (profile.throttled_rounds, profile.sm_clock_mhz) == (None, None)
    assert "throttling-unknown" in profile.warning_codes
