"""How long the HTML report of 1,000 tests takes to open, in Chromium."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from msgspec.structs import replace
from playwright.sync_api import sync_playwright
from table import Row

from pytest_halprof.reports.html.report_page import render_html
from pytest_halprof.storage.results_file import read_results

TESTS, REGRESSED, STAGES = 1000, 100, 100
SUITE = """
import os, numpy as np, pyopencl as cl, pyopencl.array as cl_array, pytest
queue = cl.CommandQueue(cl.create_some_context(interactive=False))
{stages}
def pipeline(numbers, reads):
    data = cl_array.to_device(queue, numbers)
    for stage in [{names}] * 5:
        data = stage(data)
    return [data.get() for _ in range(reads)]

@pytest.mark.halprof(rounds=20, tolerance="900%")
@pytest.mark.parametrize("name", ["READS", "NOTHING"])
def test_it(halprof, name):
    halprof(pipeline, np.ones(4), int(os.environ.get(name, 1)))
"""


def rows():
    with tempfile.TemporaryDirectory() as folder:
        results, path = _measured(Path(folder)), Path(folder, "report.html")
        bad, fine = results.tests
        tests = (replace(bad if n < REGRESSED else fine, id=f"test[{n}]") for n in range(TESTS))
        start = time.perf_counter()
        path.write_text(render_html(replace(results, tests=tuple(tests))), "utf-8")
        written = f"{time.perf_counter() - start:.0f} s, {path.stat().st_size / 1e6:.0f} MB"
        opened = median(_seconds_to_open(path) for _ in range(5))
    what = f"the page of {TESTS:,} tests, each of {STAGES} funcs and {5 * STAGES} launches"
    yield Row(f"Opening {what}", "under 2 s", f"{opened:.2f} s")
    yield Row("Writing it", "", written)


def _measured(folder):
    names = [f"stage{number}" for number in range(STAGES)]
    stages = "\n".join(f"def {name}(data): return data + 1" for name in names)
    (folder / "test_it.py").write_text(SUITE.format(stages=stages, names=", ".join(names)))
    pytest = [sys.executable, "-m", "pytest", "--halprof-json=results.json"]
    subprocess.run([*pytest, "--halprof-update"], cwd=folder, check=True, capture_output=True)
    variables = os.environ | {"READS": "2"}
    subprocess.run([*pytest, "--halprof"], cwd=folder, env=variables, capture_output=True)
    return read_results(folder / "results.json")


def _seconds_to_open(path):
    """Until the first test's charts are drawn."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_function("document.querySelector('canvas[data-shows]')")
        return time.perf_counter() - start
