"""Whether time grows in step with launches and with tests, and memory not with rounds."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path
from statistics import median

import pyopencl as cl
from overhead import profiled, tiny_kernel
from table import Row

SUITE = """
import numpy as np, pyopencl as cl, pyopencl.array as cl_array, pytest
queue = cl.CommandQueue(cl.create_some_context(interactive=False))

def pipeline(numbers):
    return cl_array.to_device(queue, numbers).get()

@pytest.mark.halprof(rounds=5)
@pytest.mark.parametrize("number", range({tests}))
def test_it(halprof, number):
    halprof(pipeline, np.ones(4))
"""


def rows():
    launch = tiny_kernel(cl.CommandQueue(cl.create_some_context(interactive=False)))

    def launching(count):
        def loop():
            for _ in range(count):
                launch()

        return loop

    ratio = median(
        _seconds(profiled, launching(100_000), 1) / _seconds(profiled, launching(10_000), 1)
        for _ in range(3)
    )
    yield Row("Time for 100,000 launches a call, against 10,000", "10x", f"{ratio:.1f}x")
    few, many = (_peak_bytes(launching(10_000), rounds) / 1024 for rounds in (2, 20))
    what = "Peak Python memory at 10,000 launches a call: 2 rounds, then 20"
    yield Row(what, "no growth", f"{few:.0f} KiB, {many:.0f} KiB")
    for what, small, large in zip(("record", "check"), _suite(500), _suite(5000), strict=True):
        figure = f"{large / small:.1f}x ({large:.0f} s)"
        yield Row(f"Time to {what} 5,000 tests in one module, against 500", "10x", figure)


def _seconds(function, *args, **options):
    start = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - start


def _peak_bytes(function, rounds):
    tracemalloc.start()
    try:
        profiled(function, rounds)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _suite(tests):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_many.py").write_text(SUITE.format(tests=tests))
        pytest = [sys.executable, "-m", "pytest", "-q", "--halprof-fail-on=copies"]
        return [
            _seconds(subprocess.run, [*pytest, *flags], cwd=folder, check=True, capture_output=True)
            for flags in (["--halprof-update"], ["--halprof", "--halprof-strict"])
        ]
