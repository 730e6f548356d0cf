"""A user's project in a temporary folder."""

import json
import os
import shutil
import sys
import textwrap
from pathlib import Path

import msgspec

from pytest_halprof.storage.baseline_files import read_baseline

HEADER = """\
import numpy as np, pyopencl as cl, pyopencl.array as cl_array, pytest
from devices import OpenCL
from profiling import MACHINE, spend, work
device = OpenCL.shared()
queue = device.queue
"""

PIPELINE = """
def stage(data):
    spend({stage_ms})
    device.fast()
    {extra}

def pipeline(image):
    data = cl_array.to_device(queue, image)
    stage(data)
    spend({rest_ms})
    return data.get()

{marker}
def test_it(halprof):
    {before}
    halprof(pipeline, np.ones({length}, np.float32))
    {after}
"""
DEFAULTS = {"stage_ms": 10, "rest_ms": 10, "length": 256, "marker": ""}


class Project:
    def __init__(self, pytester):
        self.pytester, self.root = pytester, pytester.path
        self.baseline = self.root / ".halprof" / "test_it.py.json"
        pytester.makeini("[pytest]")
        # A rewritten module may have the same size and timestamp as its cached bytecode.
        pytester._monkeypatch.setattr(sys, "dont_write_bytecode", True)
        pytester._monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def write(self, source, name="test_it.py", header=HEADER):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(header + textwrap.dedent(source), "utf-8")
        return path

    def pipeline(self, name="test_it.py", **parts):
        """Writes a test of upload -> stage -> download, with the given parts filled in."""
        blanks = dict.fromkeys(("extra", "before", "after"), "")
        return self.write(PIPELINE.format(**blanks | DEFAULTS | parts), name)

    def run(self, *args, **options):
        # The second would collect all of this process's garbage after every run.
        plugins = "-p", "no:cacheprovider", "-p", "no:unraisableexception"
        return self.pytester.runpytest_inprocess(*plugins, *args, **options)

    def spawn(self, *args):
        """In a process of its own, which can import our test support."""
        paths = (str(Path(__file__).parent), os.environ.get("PYTHONPATH"))
        self.pytester._monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, paths)))
        return self.pytester.runpytest_subprocess("-p", "no:cacheprovider", *args, timeout=300)

    def check(self, *args):
        return self.run("--halprof", *args)

    def update(self, *args):
        return self.run("--halprof-update", *args)

    def results(self, *args, name="results.json"):
        self.check(f"--halprof-json={name}", *args)
        return json.loads((self.root / name).read_text("utf-8"))

    def entries(self):
        """As JSON, with each machine's times put back into them."""
        return json.loads(msgspec.json.encode(read_baseline(self.baseline).baselines))

    def stored(self):
        """The contents of every file in the baseline folder."""
        files = (self.root / ".halprof").rglob("*")
        return {file: file.read_bytes() for file in files if file.is_file()}

    def line_of(self, text, name="test_it.py"):
        lines = (self.root / name).read_text("utf-8").splitlines()
        (number,) = [number for number, line in enumerate(lines, 1) if text in line]
        return f"{name}:{number}"


def passes(result, count=1):
    result.assert_outcomes(passed=count)
    assert result.ret == 0
    return result.stdout.str()


def failure(result):
    """The message of the one test that failed."""
    assert result.ret == 1
    (report,) = result.reprec.getfailures()
    assert report.when == "call"
    return report.longreprtext


def copy_samples(checkout, folder):
    """With their baselines, and to be measured for one round only."""
    for name in ("sample_pipelines", ".halprof"):
        shutil.copytree(checkout / name, folder / name)
    (folder / "pytest.ini").touch()
    (folder / "conftest.py").write_text(
        "import pytest\n"
        "def pytest_itemcollected(item):\n"
        "    item.add_marker(pytest.mark.halprof(rounds=1, warmup_rounds=1))\n"
    )
