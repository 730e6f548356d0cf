import importlib
import pkgutil
import sys
from contextlib import suppress
from functools import partial

import pytest

import pytest_halprof
from profiling import CLOCK
from projects import Project
from pytest_halprof.integration import profiler
from pytest_halprof.measure import measurement

collect_ignore = [] if sys.platform == "linux" else ["cupy_backend"]

# pytester forgets the modules that a run imported, and extension modules cannot load twice.
# The imports are optional because `make test-gpu` needs neither PyOpenCL nor Hypothesis.
OURS = pkgutil.walk_packages(pytest_halprof.__path__, "pytest_halprof.")
for name in ("filelock", "numpy.random", "pyopencl.array", *(module.name for module in OURS)):
    if not name.endswith(("__main__", ".prune", ".preload")):
        with suppress(ModuleNotFoundError):
            importlib.import_module(name)

with suppress(ModuleNotFoundError):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "untimed", deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
    )
    settings.load_profile("untimed")


@pytest.fixture(scope="session")
def device():
    from devices import OpenCL

    return OpenCL.shared()


@pytest.fixture
def queue(device):
    return device.queue


@pytest.fixture
def project(pytester):
    """A user's project, measured by the real clock."""
    return Project(pytester)


@pytest.fixture
def scripted(project, monkeypatch):
    """A user's project in which time passes only through `spend`."""
    monkeypatch.setattr(profiler, "Measurement", partial(profiler.Measurement, clock=CLOCK))
    monkeypatch.setattr(measurement, "page_faults", int)
    return project
