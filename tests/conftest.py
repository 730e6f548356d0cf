import importlib
import pkgutil
from functools import partial

import pytest
from hypothesis import HealthCheck, settings

import pytest_halprof
from devices import OpenCL
from profiling import CLOCK
from projects import Project
from pytest_halprof.integration import profiler
from pytest_halprof.measure import measurement

settings.register_profile(
    "untimed", deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("untimed")

# pytester forgets the modules that a run imported, and extension modules cannot load twice.
for name in ("filelock", "numpy.random", "pyopencl.array", "pyopencl.tools"):
    importlib.import_module(name)
for module in pkgutil.walk_packages(pytest_halprof.__path__, "pytest_halprof."):
    if not module.name.endswith(("__main__", ".prune")):
        importlib.import_module(module.name)


@pytest.fixture(scope="session")
def device():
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
