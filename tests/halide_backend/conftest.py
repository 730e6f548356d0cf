import subprocess
import sys
from functools import cache

import halide as hl
import pytest

from halide_pipelines import OPENCL, Chain
from pytest_halprof.backends.halide import backend, memory, runtime

HEADER = """\
import halide as hl, numpy as np, pytest
from halide_pipelines import *
"""


@cache
def has_vulkan():
    """Asks in another process: Halide raises without libvulkan, and aborts without a driver."""
    ask = "import halide as hl; assert hl.host_supports_target_device(hl.Target('host-vulkan'))"
    return subprocess.run([sys.executable, "-c", ask], check=False).returncode == 0


@pytest.fixture(params=["opencl", "vulkan"])
def gpu(request):
    if request.param == "vulkan" and not has_vulkan():
        pytest.skip("no Vulkan device: install mesa-vulkan-drivers")
    return OPENCL if request.param == "opencl" else hl.Target("host-vulkan")


@pytest.fixture(scope="session")
def chain():
    """C is on the CPU. Its input is on the device from the first run on."""
    return Chain()


@pytest.fixture
def write(project):
    return lambda source: project.write(source, header=HEADER)


@pytest.fixture
def unknown_halide(monkeypatch):
    """The real Halide, under a version whose layouts nobody has checked."""
    monkeypatch.setattr(runtime, "version", lambda: "99.0.0")
    monkeypatch.setattr(runtime.ctypes, "CDLL", None)
    for module in (backend, memory):
        monkeypatch.setattr(module, "open_runtime", runtime.open_runtime.__wrapped__)


@pytest.fixture(params=["hooks", "report"])
def either_way(request):
    if request.param == "report":
        request.getfixturevalue("unknown_halide")
