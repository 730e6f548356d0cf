"""On a real GPU: our cost per launch, and our func times beside cupyx.profiler.benchmark's."""

import statistics
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))
from gpu_choice import IS_REHEARSAL

if IS_REHEARSAL:
    import scripted_gpu  # noqa: F401

import pytest_halprof.preload  # noqa: F401

# isort: split
import cupy as cp
from cupyx.profiler import benchmark

from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.workload import Workload

LAUNCHES = 500
ROUNDS = 20
SIZE = 256 if IS_REHEARSAL else 4096


def func_seconds(function, *args) -> dict[str, float]:
    with Measurement(Workload(function, args), Plan(ROUNDS), Path(__file__).parent) as measurement:
        profile = measurement.sample()
    assert not profile.errors, profile.errors
    return {slot.name: slot.time_s for slot in profile.slots if slot.kind == "func"}


def tiny_launches(data):
    for _ in range(LAUNCHES):
        data += 1


def seconds_with_hand_written_sync(data) -> float:
    synchronize = cp.cuda.get_current_stream().synchronize
    start = time.perf_counter()
    for _ in range(LAUNCHES):
        data += 1
        synchronize()
    return time.perf_counter() - start


def elementwise(matrix):
    return matrix * matrix + matrix


def total(matrix):
    return matrix.sum()


def matmul(matrix):
    return matrix @ matrix


def fft(matrix):
    return cp.fft.fft2(matrix)


STAGES = (elementwise, total, matmul, fft)


def main() -> None:
    name = cp.cuda.runtime.getDeviceProperties(cp.cuda.Device().id)["name"].decode()
    print(f"{name}, CuPy {cp.__version__}, medians of {ROUNDS} rounds")
    data = cp.zeros(1, cp.float32)
    ours = func_seconds(tiny_launches, data)["tiny_launches"] / LAUNCHES
    by_hand = statistics.median(seconds_with_hand_written_sync(data) for _ in range(ROUNDS))
    by_hand /= LAUNCHES
    print(
        f"a tiny launch: {ours * 1e6:.1f} us reported, {by_hand * 1e6:.1f} us with a hand-written "
        f"sync ({ours / by_hand:.2f}x)"
    )
    matrix = cp.ones((SIZE, SIZE), cp.float32)
    attributed = func_seconds(lambda: [stage(matrix) for stage in STAGES])
    for stage in STAGES:
        ours = attributed[stage.__name__]
        theirs = statistics.median(benchmark(stage, (matrix,), n_repeat=ROUNDS).gpu_times[0])
        print(
            f"{stage.__name__}: {ours * 1e3:.3f} ms attributed, {theirs * 1e3:.3f} ms by "
            f"cupyx.profiler.benchmark ({ours / theirs:.2f}x)"
        )


if __name__ == "__main__":
    main()
