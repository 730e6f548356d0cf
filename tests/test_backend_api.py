"""Back ends from other packages, and the contract that all must keep."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pyopencl.array as cl_array
import pytest

from projects import failure, passes
from pytest_halprof import HalprofError, Profiler
from pytest_halprof.backend_api.contract import BackendContract
from pytest_halprof.profiler import discovery

TEST = """
    import toygpu
    def pipeline(image):
        data = toygpu.to_device(image)
        {extra}
    def test_it(halprof):
        halprof.pedantic(pipeline, (bytes(8),), rounds=2)
"""
CONTRACT = """
    from pytest_halprof.backend_api.contract import BackendContract
    class TestToy(BackendContract):
        backend = "toy"
"""
API = "from pytest_halprof.backend_api import *\n"
SPEC = API + "SPEC = BackendSpec({!r}, {!r}, 'acme_adapter', '')"


@pytest.mark.usefixtures("toy")
class TestToy(BackendContract):
    backend = "toy"


class TestOpenCL(BackendContract):
    backend = "opencl"


def test_the_toy_back_end_is_small():
    files = (Path(__file__).parent / "toy_backend/halprof_toy").glob("*.py")
    assert 0 < sum(len(file.read_text().splitlines()) for file in files) < 100


def test_a_package_s_back_end_is_found_gated_and_examined(project, toy, halprof_command):
    project.write(TEST.format(extra=""), header="")
    passes(project.update("--halprof-copies-only"))
    project.write(TEST.format(extra="toygpu.to_host(data)"), header="")
    assert "data in pipeline: new, 1 copy of 8 B" in failure(project.check())
    for spec in list(found := discovery.installed().packages)[:-1]:
        del found[spec]  # Ours take seconds to examine.
    assert "toy:\n  works: Toy GPU" in halprof_command("doctor")[1]


@pytest.mark.parametrize(
    ("method", "fault", "broken"),
    [
        ("detach", lambda self: None, "unless_synced"),
        ("launch", lambda self, *_: None, "reported_once"),
        (
            "timed",
            lambda self, name, data, *_: (sys.modules["toygpu"].Array(64), None),
            "reported_once",
        ),
    ],
)
def test_the_contract_finds_a_fault(project, toy, monkeypatch, method, fault, broken):
    from halprof_toy import adapter

    for name, real in adapter.REAL.items():
        monkeypatch.setattr(toy, name, real)
    monkeypatch.setattr(adapter.ToyBackend, method, fault)
    project.write(CONTRACT, header="")
    project.run("-k", broken).assert_outcomes(failed=1, deselected=3)


@pytest.fixture
def acme(tmp_path, installs):
    """Installs a package with these modules, whose entry point is `acme_spec:SPEC`."""

    def install(**modules):
        (info := tmp_path / "acme_gpu-1.0.dist-info").mkdir()
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-gpu\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text("[halprof.backends]\nacme = acme_spec:SPEC\n")
        for name, source in modules.items():
            (tmp_path / f"{name}.py").write_text(source)
        installs(tmp_path)

    yield install
    for name in ("acme", "acme_spec", "acme_adapter"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("import nothing_like_it", "No module named 'nothing_like_it'"),
        ("def broken(:", "SyntaxError"),
        ("SPEC = 1", "acme_spec:SPEC is not a BackendSpec"),
        (SPEC.format("acme", "pyopencl"), "has the same name or library"),
    ],
)
def test_a_back_end_that_cannot_be_loaded_is_named(project, acme, halprof_command, spec, cause):
    acme(acme_spec=spec)
    project.pipeline(before="halprof.name(np.ones(1), 'one')")
    passes(project.run())
    result, (status, doctor) = project.check(), halprof_command("doctor")
    assert (result.ret, status) == (pytest.ExitCode.USAGE_ERROR, 1)
    with pytest.raises(HalprofError) as error:
        Profiler().start()
    for text in (result.stderr.str(), doctor, str(error.value)):
        assert cause in text
        assert "Upgrade or uninstall acme-gpu" in text


@pytest.mark.parametrize(
    "adapter",
    [
        "1 / 0",
        "def memory_of(value): pass",
        "def memory_of(value): pass\ndef create(recorder): return 1",
        API + "def create(_): raise HookError('Too old.')",
        API + "def memory_of(_): pass\ndef create(_): return Backend()",
    ],
)
def test_a_back_end_that_cannot_attach_fails_only_its_library_s_tests(scripted, acme, adapter):
    acme(acme_spec=SPEC.format("acme", "acme"), acme_adapter=adapter, acme="def run(): pass")
    scripted.write("import acme\ndef test_it(halprof): halprof.pedantic(acme.run, rounds=1)")
    scripted.pipeline("test_other.py")
    result = scripted.check()
    result.assert_outcomes(passed=1, failed=1)
    assert "acme-gpu" in failure(result)


def test_counts_are_null_when_part_of_the_work_was_not_seen(acme, queue):
    acme(acme_spec=SPEC.format("acme", "acme"), acme_adapter="1 / 0", acme="def run(): pass")
    library = importlib.import_module("acme")
    with Profiler() as profiler:
        cl_array.to_device(queue, np.ones(1))
        library.run()
    assert (profiler.profile.failures, set(profiler.profile.counts.values())) == (
        ("error",),
        {None},
    )


def test_a_count_that_is_not_in_the_table_is_an_error(toy, monkeypatch):
    from halprof_toy import adapter

    def launch(self, name, seconds):
        self.recorder.count("copies_to_host")

    monkeypatch.setattr(adapter.ToyBackend, "launch", launch)
    with Profiler() as profiler:
        toy.launch("blur", 0)
    assert "reports the count 'copies_to_host'" in profiler.profile.errors[0]
