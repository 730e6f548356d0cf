import gc
import importlib
import os
import pkgutil
import platform
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest

import pytest_halprof
from profiling import CLOCK, MACHINE, spend
from projects import Project
from pytest_halprof.cli.main import main
from pytest_halprof.profiler import core, discovery, machine, thread_state
from pytest_halprof.pytest_run import item_profiler
from pytest_halprof.runner import calibration, measurement, plan, stopping
from pytest_halprof.virtual_gpu.start import has_no_times

collect_ignore = [] if sys.platform == "linux" else ["cupy_backend"]
HAS_HALIDE = find_spec("halide") and (sys.platform, platform.machine()) == ("linux", "x86_64")
collect_ignore += [] if HAS_HALIDE else ["halide_backend"]
collect_ignore += [] if find_spec("torch") else ["torch_backend"]
collect_ignore += [] if find_spec("jax") else ["jax_backend"]

# These need a process of their own, started with --halprof-virtual-gpu: `make test-virtual-gpu`.
collect_ignore += [] if has_no_times() else ["virtual_torch"]
# And these one that is started with `-p bare_gpu`: `make test-cuda-torch`.
collect_ignore += [] if "bare_gpu" in sys.modules else ["cuda_torch"]

# pytester forgets the modules that a run imported, and extension modules cannot load twice.
# The imports are optional because `make test-gpu` needs neither PyOpenCL nor Hypothesis.
OURS = pkgutil.walk_packages(pytest_halprof.__path__, "pytest_halprof.")
for name in (
    "filelock",
    "numpy.random",
    "pyopencl.array",
    "devices",
    *(module.name for module in OURS),
):
    if not name.endswith(
        ("__main__", ".prune", ".preload", ".update_from", "._libcuda")
    ) and not any(part in name for part in (".torch.", ".jax.", ".virtual_gpu.cupy.")):
        with suppress(ImportError):
            importlib.import_module(name)

with suppress(ModuleNotFoundError):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "untimed", deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
    )
    settings.load_profile("untimed")


def pytest_report_header():
    left_out = {
        "halide_backend": "Halide's tests are left out: they need its x86-64 Linux wheel.",
        "torch_backend": "PyTorch's tests are left out: `make test-all` installs it and runs them.",
        "jax_backend": "JAX's tests are left out: `make test-jax` installs it and runs them.",
    }
    return [text for folder, text in left_out.items() if folder in collect_ignore]


@pytest.fixture(autouse=True)
def _not_on_github_or_in_a_worker(monkeypatch):
    """The runs that tests start would take these for their own."""
    for name in ("GITHUB_ACTIONS", "PYTEST_XDIST_WORKER"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def _only_our_plugin(request, monkeypatch):
    """Loading the other installed plugins would take most of the time of a small run."""
    if not request.node.get_closest_marker("with_all_plugins"):
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        monkeypatch.setenv("PYTEST_PLUGINS", "pytest_halprof.plugin")


@pytest.fixture(autouse=True)
def _only_its_own_back_end(request, monkeypatch):
    """Another test module's import of a library would otherwise add its hooks to every round."""
    installed = discovery.installed().packages
    for spec in list(installed) if request.path.parent == Path(__file__).parent else ():
        if spec.name != "opencl" and spec.library in sys.modules:
            monkeypatch.delitem(installed, spec)


def pytest_collection_finish():
    # Or every full collection of garbage would walk all the libraries' objects.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _one_kernel_cache(tmp_path_factory):
    """pytester gives each test a new home, in which the drivers would compile every kernel anew."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def halprof_command(capsys):
    def run(*args):
        capsys.readouterr()
        status = main(list(map(str, args)))
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    return run


@pytest.fixture(scope="session")
def device():
    from devices import OpenCL

    return OpenCL.shared()


@pytest.fixture
def queue(device):
    return device.queue


@pytest.fixture
def project(pytester, request, monkeypatch):
    """A user's project, measured by the real clock, on which large effects soon show."""
    if "scripted" not in request.fixturenames:
        for name in ("RECORD_FOR_S", "GLANCE_FOR_S", "RESOLVE_FOR_S", "CONFIRM_FOR_S"):
            monkeypatch.setattr(stopping, name, getattr(stopping, name) / 5)
        monkeypatch.setattr(stopping, "CONFIRM_ON_DEVICE_FOR_S", stopping.CONFIRM_FOR_S)
        monkeypatch.setattr(plan, "WARM_FOR_NS", 0)
    return Project(pytester)


@pytest.fixture
def scripted_machine(monkeypatch):
    """A machine that is idle, has no page faults, and is as fast as the test says."""
    MACHINE.__init__()
    monkeypatch.setattr(
        core.ProfilerCore,
        "calibration_work",
        lambda self: [MACHINE] * len(self.recorder.devices_ever_used),
    )
    monkeypatch.setattr(calibration, "host_loop", MACHINE.host_loop)
    monkeypatch.setattr(machine.LoadMeter, "share", lambda _: 0.0)
    for module in (thread_state, core, measurement):
        monkeypatch.setattr(module, "page_faults", lambda: MACHINE.faults)
    return MACHINE


@pytest.fixture
def scripted(project, scripted_machine, request, monkeypatch):
    """A user's project in which time passes only through `spend`."""
    monkeypatch.setattr(
        item_profiler, "Measurement", partial(item_profiler.Measurement, clock=CLOCK)
    )
    # The rounds are real, and on this clock more of them rarely tell more.
    if rounds := request.node.get_closest_marker("most_rounds"):
        monkeypatch.setattr(stopping, "_MOST_ROUNDS", *rounds.args)
    else:
        monkeypatch.setattr(stopping, "_MOST_ROUNDS", 20)
        monkeypatch.setattr(plan, "MOST_ROUNDS", 20)
        monkeypatch.setattr(plan, "_MOST_BLOCK_CALLS", 2)
        monkeypatch.setattr(plan, "WARM_FOR_NS", 0)
    return project


@pytest.fixture
def copy_cost(monkeypatch):
    """Makes downloads take this many scripted milliseconds per byte."""
    import pyopencl as cl

    cost, real = [0.001], cl._cl._enqueue_read_buffer

    def read(queue, memory, hostbuf, **options):
        spend(cost[0] * hostbuf.nbytes)
        return real(queue, memory, hostbuf, **options)

    monkeypatch.setattr(cl._cl, "_enqueue_read_buffer", read)
    return cost


@pytest.fixture(scope="session")
def toy_site(tmp_path_factory):
    """A folder in which pip has installed the toy device library and its back end."""
    source, site = (tmp_path_factory.mktemp(name) for name in ("toy", "site"))
    shutil.copytree(Path(__file__).parent / "toy_backend", source, dirs_exist_ok=True)
    offline = "--no-index", "--no-deps", "--no-build-isolation"
    pip = sys.executable, "-m", "pip", "install", "--quiet", *offline
    subprocess.run([*pip, "--target", site, source], check=True)
    return site


@pytest.fixture
def installs(monkeypatch):
    """Makes a folder of installed packages visible, here and in subprocesses."""

    def install(site):
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        discovery.installed.cache_clear()

    yield install
    discovery.installed.cache_clear()


@pytest.fixture
def toy(installs, toy_site):
    installs(toy_site)
    return importlib.import_module("toygpu")
