"""Profiling leaves the user's output, pipelines and process as they were."""

import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import halide as hl
import pytest

from halide_pipelines import BYTES, HOST, OPENCL, SIZE, Chain, empty, heavy, on_gpu, profiled, x, y
from profiling import copies, measure, slot
from pytest_halprof.backends.halide.methods import ROLES

measure = partial(measure, calibrates=False)


def talking():
    func = hl.Func("talking")
    func[x] = hl.print(x, "total time: mine")
    return func


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("target", [HOST, profiled(HOST)], ids=["plain", "profiled"])
def test_the_users_prints_are_kept_and_the_report_is_not(target, capfd):
    func, calls = talking(), []
    call = func.compile_to_callable([], profiled(HOST))

    def pipeline():
        calls.append(func.realize([1], target))
        call(hl.Buffer(hl.Int(32), [1]))

    assert slot(measure(pipeline), "func", "talking").count == 2
    assert capfd.readouterr() == ("0 total time: mine\n" * 2 * len(calls), "")


@pytest.mark.usefixtures("either_way")
def test_nothing_stays_profiled_or_wrapped_even_after_an_error(capfd):
    chain, methods = Chain("", steps=1), [vars(cls)[name] for cls, name in ROLES]
    measure(chain.output.realize, SIZE, HOST)
    with pytest.raises(hl.HalideError, match="accessed at"):
        measure(chain.output.realize, [1000, 1000], HOST)
    with pytest.raises(TypeError, match="incompatible function arguments"):
        measure(chain.output.realize, SIZE, HOST, 3)
    assert chain.is_right(chain.output.realize(SIZE))
    assert capfd.readouterr().out == ""
    assert [vars(cls)[name] for cls, name in ROLES] == methods


def test_halides_own_profiler_still_works_afterwards(capsys):
    chain = Chain("")
    measure(chain.output.realize, SIZE, HOST, rounds=1)

    def is_sampled():
        chain.output.realize(SIZE, profiled(HOST))
        report = capsys.readouterr().out
        assert "total time" in report
        return "samples: 0 " not in report

    # On a busy machine, a run can end before Halide's sampler gets a processor.
    assert any(is_sampled() for _ in range(50))


def test_no_thread_is_left_running():
    script = """
import os, time
from halide_pipelines import *
from profiling import measure
chain = Chain("", steps=1)
before = set(os.listdir("/proc/self/task"))
measure(chain.output.realize, SIZE, HOST)
for _ in range(500):
    if set(os.listdir("/proc/self/task")) <= before: break
    time.sleep(0.01)
else: raise SystemExit(1)
"""
    tests = Path(__file__).parents[1]
    path = os.pathsep.join(map(str, (tests / "support", tests.parent)))
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": path}, check=True
    )


def test_a_pipeline_that_the_user_drops_is_not_kept():
    pixels = []

    def pipeline():
        assert all(earlier() is None for earlier in pixels)
        chain = Chain("", steps=1)
        pixels.append(weakref.ref(chain.output))
        chain.output.realize(SIZE, HOST)

    measure(pipeline, rounds=1, warmup=1)
    assert len(pixels) == 4


@pytest.mark.parametrize("target", [HOST, profiled(HOST)], ids=["plain", "profiled"])
def test_wall_rounds_run_the_plain_pipeline(target):
    func, seen = hl.Func("asking"), []
    func[x] = hl.i32(hl.target_has_feature(hl.TargetFeature.Profile))
    measure(lambda: seen.append(func.realize([1], target)[0]), rounds=3, warmup=1)
    assert seen == [1, 0, 1, 1, 1, 0, 0, 0]


def test_the_wall_time_waits_for_the_device():
    slow = hl.Func("slow")
    slow[x, y] = heavy(hl.f32(x + y), 4000)
    profile = measure(on_gpu(slow).realize, empty(), OPENCL)
    assert profile.wall_s > min(slot(profile, "func", "slow").samples_s) / 5


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("target", [HOST, profiled(HOST)], ids=["plain", "profiled"])
def test_two_threads_may_realize_at_once(target, capfd):
    chains = [Chain("", steps=50) for _ in range(2)]
    call = chains[0].output.compile_to_callable([chains[0].input], profiled(HOST))

    def work(chain):
        for _ in range(3):
            assert chain.is_right(chain.output.realize(SIZE, target))
            call(chain.pixels, empty())

    def pipeline():
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, chains))

    assert slot(measure(pipeline), "func", "A").count == 12
    assert capfd.readouterr().out == ""


def test_two_threads_on_one_device_have_exact_copies():
    chains = [Chain(steps=1) for _ in range(2)]

    def pipeline():
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, chains))

    def work(chain):
        result = empty()
        chain.output.realize(result, OPENCL)
        result.copy_to_host()

    assert copies(measure(pipeline)) == [
        ("to_device", "C", 2, 2 * BYTES),
        ("to_host", "B", 2, 2 * BYTES),
        ("to_host", "result", 2, 2 * BYTES),
    ]


@pytest.mark.usefixtures("either_way")
def test_wrong_arguments_that_the_code_catches_do_not_abort():
    chain, compiled = Chain("", steps=1), []

    def pipeline():
        if not compiled:
            compiled.append(chain.output.compile_to_callable([chain.input], HOST))
        for run in (partial(chain.output.realize, target=HOST), partial(*compiled, chain.pixels)):
            run(empty())
            with pytest.raises(hl.HalideError):
                run(hl.Buffer(hl.Float(32), [1000, 1000]))

    profile = measure(pipeline)
    assert slot(profile, "func", "D").count == 2
    assert not profile.errors
