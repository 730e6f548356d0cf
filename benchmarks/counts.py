"""What the count gate costs, and whether unchanged code always passes it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import pyopencl as cl
from overhead import tiny_kernel
from project import Project
from suite.pipelines import PIPELINES
from table import Row, rate

from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.workload import Workload

HERE = Path(__file__).parent
PAIRS, RUNS = 9, 100
ALLOWANCE_S = 0.05
VERDICTS = """
import json, time
import numpy as np, pyopencl as cl, pyopencl.array as cl_array, pytest
from overhead import tiny_kernel
from suite.pipelines import ALL_PIPELINES

queue = cl.CommandQueue(cl.create_some_context(interactive=False))
launch, data = tiny_kernel(queue), cl_array.zeros(queue, 1, np.float32)
CALLS = {name: pipeline(queue) for name, pipeline in ALL_PIPELINES.items()}
CALLS["1,000 empty launches"] = lambda: [launch() for _ in range(1000)]
CALLS["100 reads of 4 bytes"] = lambda: [data.get() for _ in range(100)]

@pytest.mark.parametrize("pair", range(%d))
@pytest.mark.parametrize("name", CALLS)
def test_it(halprof, name, pair):
    call = CALLS[name]
    call()
    start = time.perf_counter()
    for _ in range(23):
        call()
        queue.finish()
    middle = time.perf_counter()
    halprof(call)
    print("\\nseconds", json.dumps([name, middle - start, time.perf_counter() - middle]))
"""
PLAIN_FIXTURE = """
import pytest

@pytest.fixture
def plain():
    call = lambda function, *args, **kwargs: function(*args, **kwargs)
    call.budget = lambda **limits: None
    return call
"""
HOST_ONLY = """
import pyopencl, pytest

@pytest.mark.parametrize("number", range(1000))
def test_it(number):
    assert sum(len(str(n)) for n in range(%d)) >= 0
"""


def costs():
    yield from _verdicts()
    with _project() as root:
        _copy_samples(root)
        yield Row("`--halprof-all` on the samples", "at most 1.3x", _slowdown(root))
    for steps, what in ((50_000, "5 ms"), (0, "nothing")):
        with _project() as root:
            (root / "test_host.py").write_text(HOST_ONLY % steps)
            what = f"`--halprof-all` on 1,000 tests of {what} that use no device"
            yield Row(what, "at most 1.05x", _slowdown(root))
    yield from _scaling()


def false_alarms():
    """Each run is a fresh process. Every other one has a process that spins beside it."""
    with tempfile.TemporaryDirectory() as folder:
        project, failed = Project(folder, PIPELINES), {False: [], True: []}
        project.ours("--halprof-update", "--halprof-counts-only")
        for is_loaded in (False, True) * RUNS:
            with subprocess.Popen([sys.executable, "-c", f"while {is_loaded}: pass"]) as load:
                tests = project.ours("--halprof", "--halprof-counts-only")[0].values()
                load.kill()
            failed[is_loaded].append(any(t["failures"] or t["count_changes"] for t in tests))
    for is_loaded, outcomes in failed.items():
        what = f"Unchanged runs in which a count changed, {'under load' if is_loaded else 'idle'}"
        yield Row(what, "none", rate(outcomes))


def _verdicts():
    with _project() as root:
        (root / "test_it.py").write_text(VERDICTS % PAIRS)
        _pytest(root, "--halprof-update", "--halprof-counts-only")
        output = _pytest(root, "--halprof", "--halprof-counts-only", "-s")
    pairs = {}
    for name, *seconds in map(json.loads, re.findall("^seconds (.*)", output, re.MULTILINE)):
        pairs.setdefault(name, []).append(seconds)
    for name, seconds in pairs.items():
        ratio = median(max(ours - ALLOWANCE_S, 0) / plain for plain, ours in seconds)
        plain, ours = (1e3 * median(column) for column in zip(*seconds, strict=True))
        figure = f"{ratio:.2f}x ({ours:.0f} ms against {plain:.0f} ms)"
        yield Row(
            f"A counts-only verdict less 50 ms, against 23 calls: {name}", "at most 1.5x", figure
        )


def _copy_samples(root):
    """Those that run here, as an ordinary suite."""
    left_out = shutil.ignore_patterns("with_cupy", "with_torch", "__pycache__")
    shutil.copytree(HERE.parent / "sample_pipelines", root / "sample_pipelines", ignore=left_out)
    (root / "conftest.py").write_text(PLAIN_FIXTURE)
    for path in root.rglob("test_*.py"):
        unmarked = re.sub(r"@pytest.mark.halprof.*\n", "", path.read_text())
        path.write_text(unmarked.replace("halprof", "plain"))


def _slowdown(root):
    _pytest(root, "--halprof-update", "--halprof-all")
    pairs = [
        (_seconds(_pytest, root, "--halprof-all"), _seconds(_pytest, root)) for _ in range(PAIRS)
    ]
    ours, plain = (median(column) for column in zip(*pairs, strict=True))
    return f"{median(a / b for a, b in pairs):.2f}x ({ours:.1f} s against {plain:.1f} s)"


def _scaling():
    launch = tiny_kernel(cl.CommandQueue(cl.create_some_context(interactive=False)))

    def count(launches, calls=5):
        def loop():
            for _ in range(launches):
                launch()

        plan = Plan(warmup_rounds=0, takes_times=False, stored_calls=calls)
        with Measurement(Workload(loop), plan, HERE, calibrates=False) as measurement:
            assert measurement.sample().counts["launches"] == launches

    def peak_bytes(launches):
        tracemalloc.start()
        count(launches)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    ratio = median(_seconds(count, 100_000) / _seconds(count, 10_000) for _ in range(3))
    yield Row("Time to count 100,000 launches a call, against 10,000", "about 10x", f"{ratio:.1f}x")
    ratio = peak_bytes(100_000) / peak_bytes(10_000)
    yield Row("Peak Python memory for the same", "at most 10x", f"{ratio:.2f}x")


@contextmanager
def _project():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pytest.ini").write_text("[pytest]\n")
        yield Path(folder)


def _pytest(root, *flags):
    variables = {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "pytest_halprof.plugin",
        "PYTHONPATH": str(HERE),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    command = [sys.executable, "-m", "pytest", "-q", *flags]
    done = subprocess.run(
        command, cwd=root, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start
