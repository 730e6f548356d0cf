"""Unedited CuPy code under pytest: what fails, and what stays as it was."""

import gc
import subprocess
import sys

import cupy as cp
import numpy as np
import pytest

from cuda_device import PLUGINS, pause_kernel
from profiling import NOWHERE, measure, slot
from projects import copy_samples, failure, passes
from pytest_halprof.backend_api.contract import BackendContract
from pytest_halprof.backends.cupy import hooks
from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.workload import Workload

HEADER = "import cupy as cp, numpy as np, pytest\n"
PIPELINE = """
def pipeline(image):
    x = cp.asarray(image)
    mask = x > 49
    {}
    return (x * 2).get()
def test_it(halprof):
    halprof(pipeline, np.arange(100, dtype=np.float32))
"""


@pytest.mark.parametrize("stray", ["float(x.sum())", "x[mask]"])
def test_a_hidden_read_back_fails_at_its_line(scripted, stray):
    scripted.write(PIPELINE.format("pass"), header=HEADER)
    passes(scripted.update())
    scripted.write(PIPELINE.format(stray), header=HEADER)
    new, old = scripted.line_of(stray), scripted.line_of(".get()")
    assert failure(scripted.check()).splitlines()[:2] == [
        "More copying to host than the baseline: 2 copies and 404 B, against 1 and 400 B, "
        f"in pipeline ({new}, {old.partition(':')[2]})",
        "  <temp> in pipeline: 2 copies averaging 202 B, against 1 copy of 400 B: "
        f"1 copy of 4 B at {new}; 1 copy of 400 B at {old}",
    ]


def test_the_readmes_example(scripted, pytestconfig):
    readme = (pytestconfig.rootpath / "README.md").read_text("utf-8")
    example = readme.split("```python\n")[2].split("```")[0]
    scripted.write(example, header="")
    passes(scripted.run())
    passes(scripted.update())
    scripted.write(example.replace("pixels.max()", "float(pixels.max())"), header="")
    assert scripted.line_of("float(") in failure(scripted.check()).partition("\n")[0]


def test_the_calibration_runs_outside_the_slots_and_the_pool():
    pool, numbers = cp.get_default_memory_pool(), np.ones(2**20, np.uint8)
    cp.asarray(numbers)
    held = pool.total_bytes()
    profile = measure(lambda: cp.asarray(numbers).get())
    reference = profile.reference
    assert [len(part) for part in (reference.kernel_s, reference.copy_s)] == [5, 5]
    assert [(s.kind, s.count) for s in profile.slots[1:]] == [("to_device", 1), ("to_host", 1)]
    assert (pool.total_bytes(), profile.warnings) == (held, ())


def test_results_and_the_memory_pool_are_as_without_profiling():
    pool, peaks = cp.get_default_memory_pool(), []

    def pipeline(image):
        x = cp.asarray(image)
        total = float(x.sum())
        del x
        peaks.append(pool.used_bytes())
        y = cp.asarray(image) * total
        return y[y > 49].get()

    image = np.arange(100, dtype=np.float32)
    gc.collect()
    before, expected = pool.used_bytes(), pipeline(image)
    gc.disable()
    try:
        with Measurement(Workload(pipeline, (image,)), Plan(3, 1), NOWHERE) as measurement:
            measurement.sample()
            np.testing.assert_array_equal(measurement.result, expected)
        assert {pool.used_bytes(), *peaks} == {before}
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: pause_kernel()((1,), (4096,), (cp.int64(0),)),
        lambda: cp.empty(1).data.copy_from_host(0, 8),
        lambda: cp.cuda.runtime.memcpy(0, 0, 8, 1),
        lambda: cp.cuda.runtime.streamBeginCapture(1),
    ],
)
def test_a_cuda_error_is_the_same_exception(mistake):
    with pytest.raises(RuntimeError) as plain:
        mistake()
    with pytest.raises(RuntimeError) as profiled:
        measure(mistake)
    assert (profiled.type, profiled.value.args) == (plain.type, plain.value.args)
    assert slot(measure(cp.ones, 1), "kernel", "cupy_fill").time_s > 0


def test_nothing_is_reported_or_synced_after_a_measurement():
    measure(cp.ones, 1)
    pause_kernel()((1,), (1,), (cp.int64(5e8),))
    assert not cp.cuda.get_current_stream().done
    cp.cuda.Device().synchronize()


UNHOOKED = """
class Model:
    data = None
    def run(self):
        return (self.data * 2).get()
def test_uses_it(halprof):
    model = Model()
    model.data = cp.ones(1)
    halprof.pedantic(model.run, rounds=2)
def test_does_not(halprof):
    halprof.pedantic(lambda: np.ones(1), rounds=2)
"""
SABOTAGE = {
    "-p pytest_halprof.preload": "import cupy",
    "without its compiled helper": (
        "import sys; sys.modules['pytest_halprof.backends.cupy._trampolines'] = None"
    ),
    "launchKernel has an unknown signature": (
        "from pytest_halprof.backends.cupy import hooks; del hooks._LETTERS['unsigned int']"
    ),
}


def run_apart(project, *args):
    return project.pytester.runpytest_subprocess(*args, "-p", "no:cacheprovider")


@pytest.fixture
def _support_on_the_path(monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath / "tests/support"), prepend=":")


@pytest.mark.usefixtures("_support_on_the_path")
@pytest.mark.parametrize("message", SABOTAGE)
def test_when_the_hook_cannot_be_set_only_cupys_users_fail(project, message):
    project.write(UNHOOKED, header=HEADER)
    project.write(SABOTAGE[message], "sabotage.py", header="")
    result = run_apart(project, *PLUGINS, "-p", "sabotage", "--halprof-update")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*test_uses_it*", f"CuPy cannot be hooked: *{message}*"])
    assert [entry["test"] for entry in project.entries()] == ["test_does_not"]


@pytest.mark.usefixtures("_support_on_the_path")
@pytest.mark.parametrize("importer", ["conftest.py", "early.py", "the call"])
def test_the_hook_is_set_however_cupy_is_imported(project, importer):
    source = """
        def pipeline():
            import cupy
            return cupy.ones(2).get()
        def test_it(halprof):
            halprof.pedantic(pipeline, rounds=1, warmup_rounds=0)
            assert [slot.bytes for slot in halprof.profile.slots if slot.bytes] == [16]
    """
    project.write(source, header="")
    if importer.endswith(".py"):
        project.write("import cupy", importer, header="")
    early = ("-p", "pytest_halprof.preload", "-p", "early") * (importer == "early.py")
    passes(run_apart(project, *PLUGINS, *early, "--halprof"))


def test_without_a_driver_other_tests_are_undisturbed(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    project.write(UNHOOKED, header=HEADER)
    assert "warning" not in passes(run_apart(project, "--halprof", "-k", "does_not"))


def test_a_declaration_is_read_exactly():
    declaration = "PyObject *(intptr_t, unsigned int, long, int __pyx_skip_dispatch)"
    assert hooks._letters(declaration) == "O:nI?_"
    since_cupy_14_3 = "int (__pyx_t_13cupy_backends_4cuda_3api_7runtime_MemoryKind)"
    assert hooks._letters(since_cupy_14_3) == hooks._letters("int (cudaMemcpyKind)") == "i:i"


@pytest.fixture
def samples(pytestconfig, tmp_path, _support_on_the_path):
    copy_samples(pytestconfig.rootpath, tmp_path)

    def run(*args):
        options = ("--halprof", "--halprof-copies-only", "-rs", "sample_pipelines/with_cupy")
        command = [sys.executable, "-m", "pytest", *args, *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    return run


def test_the_samples_match_their_baselines_and_their_switches_fail(samples, monkeypatch):
    assert "3 passed in" in samples(*PLUGINS, "--halprof-strict", "--halprof-fail-on=copies,stale")
    for switch in ("PASS_ON_CPU", "CHECK_EVERY_STEP", "MEAN_BY_MASK"):
        monkeypatch.setenv(switch, "1")
    output = samples(*PLUGINS)
    assert "3 failed in" in output
    assert (
        "source in blur_h: new, 1 copy of 256 KiB, at sample_pipelines/with_cupy/blur.py" in output
    )
    assert "change in largest_change: 50 copies averaging 4 B, against 1 copy of 4 B" in output
    assert "<temp> in move_centres: new, 20 copies averaging 4 B" in output


def test_the_samples_skip_without_a_gpu(samples, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    output = samples()
    assert "3 skipped in" in output
    assert "needs an NVIDIA GPU" in output


@pytest.mark.usefixtures("_support_on_the_path")
def test_the_doctors_self_test():
    prepare = "import scripted_gpu; " if PLUGINS else ""
    run = "import runpy; runpy.run_module('pytest_halprof.cli.doctor', run_name='__main__')"
    command = [sys.executable, "-c", prepare + run, "cupy"]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["works:"] * cp.cuda.runtime.getDeviceCount()


class TestContract(BackendContract):
    backend = "cupy"
