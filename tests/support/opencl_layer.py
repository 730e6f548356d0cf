"""Counts at the OpenCL driver, by a layer that shares no code with our hooks."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

from profiling import count

_FIELDS = """copies_to_device bytes_to_device copies_to_host bytes_to_host waits launches
    allocations compiles in_use peak"""


class _Counts(ctypes.Structure):
    _fields_ = [(name, ctypes.c_long) for name in _FIELDS.split()]


def under_the_layer(function, folder):
    """Returns what `function` does, in a new process: the loader reads its layers only once."""
    layer, support = folder / "layer.so", Path(__file__).parent
    build = "cc", "-shared", "-fPIC", "-w", support / "opencl_layer.c", "-o", layer
    subprocess.run(build, check=True)
    paths = support, support.parents[1], Path(function.__code__.co_filename).parent
    variables = {"OPENCL_LAYERS": str(layer), "PYTHONPATH": os.pathsep.join(map(str, paths))}
    module = function.__module__.rpartition(".")[2]
    code = f"import json, {module}; print(json.dumps({module}.{function.__name__}()))"
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def at_the_driver(function):
    """The counts of one call."""
    counts = _Counts.in_dll(ctypes.CDLL(os.environ["OPENCL_LAYERS"]), "counts")
    for name in _FIELDS.split():
        setattr(counts, name, 0)
    function()
    found = {name: getattr(counts, name) for name in _FIELDS.split()}
    return {"peak_bytes": found.pop("peak"), "kept_bytes": found.pop("in_use"), **found}


def both_ways(function):
    """The driver's counts of a call that is not profiled, and ours."""
    function()
    theirs, ours = at_the_driver(function), count(function, calls=5).counts
    return theirs, {name: ours[name] for name in theirs}
