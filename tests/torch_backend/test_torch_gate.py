"""As a user meets it: budgets, the sample, the command, and other back ends beside it."""

import operator
import shutil
import subprocess
import sys

import pytest
import torch

from profiling import budget, copies, measure, slot
from projects import failure
from pytest_halprof.backend_api.contract import BackendContract
from torch_device import DEVICE, PLUGINS, heavy_matrix


@pytest.fixture
def python(pytestconfig, tmp_path, monkeypatch):
    for name in ("sample_pipelines", ".halprof"):
        shutil.copytree(pytestconfig.rootpath / name, tmp_path / name)
    (tmp_path / "pytest.ini").touch()
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath / "tests/support"), prepend=":")

    def run(*args):
        result = subprocess.run(
            [sys.executable, *args], cwd=tmp_path, capture_output=True, text=True
        )
        return result.stdout + result.stderr

    return run


def test_the_samples_switch_fails_against_its_baseline_at_its_line(python, tmp_path, monkeypatch):
    folder = "sample_pipelines/with_torch"
    check = "-m", "pytest", *PLUGINS, "--halprof", "--halprof-copies-only", folder
    assert "2 passed in" in python(*check, "--halprof-strict", "--halprof-fail-on=copies,stale")
    monkeypatch.setenv("LOG_EVERY_STEP", "1")
    output = python(*check)
    lines = (tmp_path / folder / "convnet.py").read_text().splitlines()
    (line,) = [number for number, text in enumerate(lines, 1) if "loss.item()" in text]
    assert "1 failed, 1 passed in" in output
    assert f"loss in train: new, 4 copies averaging 4 B, at {folder}/convnet.py:{line}" in output


def test_the_manuals_example(python, pytestconfig, tmp_path):
    page = (pytestconfig.rootpath / "docs/pytorch.md").read_text("utf-8")
    fixtures = """
from .test_convnet import ConvNet, batches, device, pytest, torch, train
@pytest.fixture
def model(device): return ConvNet().to(device)
@pytest.fixture
def optimizer(model): return torch.optim.SGD(model.parameters())
"""
    example = tmp_path / "sample_pipelines/with_torch/test_example.py"
    example.write_text(fixtures + page.split("```python")[1].split("```")[0])
    assert "1 passed in" in python("-m", "pytest", *PLUGINS, "--halprof", example)


def test_a_copy_budget_on_a_cpu_model_is_unobservable_not_met(project):
    source = """
        import torch
        def test_it(halprof):
            halprof.budget(func="Linear", max_count=1)
            halprof.budget(to_host="*", max_count=0)
            halprof(torch.nn.Linear(2, 2), torch.ones(2))
    """
    project.write(source, header="")
    message = failure(project.check())
    assert "to_host" in message
    assert "copies could not be observed" in message
    assert "func=" not in message


def test_a_script_that_imports_it_while_it_is_measured(python, tmp_path):
    (tmp_path / "script.py").write_text(
        "from torch_device import DEVICE\nimport torch\n"
        "model = torch.nn.Linear(4, 2).to(DEVICE)\nscores = model(torch.ones(4, device=DEVICE))\n"
        "scores.tolist()"
    )
    rows = [
        line.split() for line in python("-m", "pytest_halprof", "run", "script.py").splitlines()
    ]
    assert ["Linear"] in [row[:1] for row in rows]
    assert ["scores", "script.py:5", "8", "B"] in [row[:2] + row[-3:-1] for row in rows]


def test_the_doctors_self_test(python):
    run = "import runpy; runpy.run_module('pytest_halprof.cli.doctor', run_name='__main__')"
    lines = python("-c", f"import torch_device; {run}", "torch").splitlines()
    assert [line.split()[0] for line in lines] == ["works:"] * torch.accelerator.device_count()


def test_an_older_version_fails_only_the_calls_that_use_it(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.5.1+cu124")
    model, data = torch.nn.Tanh(), torch.ones(2).to(DEVICE)
    for call in ((model, data), (lambda: data @ data,), (operator.neg, data)):
        profile = measure(*call)
        assert profile.backends == ()
        assert profile.errors[0].startswith("PyTorch 2.5.1+cu124 is too old")
    assert not measure(sorted, [2, 1]).errors


def test_the_model_needs_a_newer_version_than_the_cuda_runtime(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.8.0")
    errors = measure(torch.neg, torch.ones(2).to(DEVICE)).errors
    assert not errors if DEVICE.type == "cuda" else errors[0].endswith("Install 2.9 or later.")


def test_compiled_code_hides_kernels_and_funcs_only_from_the_budgets_that_reach_into_it():
    def inner(tensor):
        return tensor.sin()

    @torch.compile(backend="eager")
    def compiled(tensor):
        return inner(tensor)

    def eager(tensor):
        return tensor.cos()

    profile = measure(lambda data: eager(compiled(data)), torch.ones(2).to(DEVICE))
    outcomes = [
        ({"kernel": "*", "max_count": 1}, "unobservable"),
        ({"kernel": "sin", "max_count": 0}, "unobservable"),
        ({"func": "inner", "max_count": 0}, "unobservable"),
        ({"func": "*", "within": "compiled", "max_count": 0}, "unobservable"),
        ({"kernel": "cos", "max_count": 1}, "passed"),
        ({"kernel": "*", "within": "eager", "max_count": 1}, "passed"),
        ({"func": "compiled", "max_count": 1}, "passed"),
        ({"func": "*", "max_count": 1}, "passed"),
        ({"to_host": "*", "max_count": 0}, "passed"),
    ]
    assert [(given, budget(profile, **given).outcome) for given, _ in outcomes] == outcomes


@pytest.mark.skipif(sys.platform != "linux", reason="CuPy is tested on Linux")
class TestWithCuPy:
    def test_each_part_is_counted_once(self):
        from cuda_device import cupy, pause

        weight, numbers = heavy_matrix(), cupy.ones(4, cupy.float32)

        def with_torch():
            return (weight @ weight)[0, :2].cpu()

        def with_cupy():
            pause(30)
            return numbers.get()

        profile = measure(lambda: (with_torch(), with_cupy()))
        assert profile.backends == ("cupy", "torch")
        assert [copy[2:] for copy in copies(profile)] == [(1, 8), (1, 16)]
        kernels = [s for s in profile.slots if s.kind == "kernel"]
        assert [(s.func, s.count) for s in kernels] == [("with_torch", 1), ("with_cupy", 1)]
        for kernel in kernels:
            whole = slot(profile, "func", kernel.func).time_s
            assert whole - kernel.time_s < kernel.time_s / 5

    def test_a_kernel_inside_a_custom_op_is_not_attributed_twice(self):
        from cuda_device import pause

        @torch.library.custom_op("tests::paused", mutates_args=())
        def paused(tensor: torch.Tensor) -> torch.Tensor:
            pause(50)
            return tensor.clone()

        profile = measure(paused, torch.ones(4).to(DEVICE))
        inner, outer = (slot(profile, "kernel", name) for name in ("pause_kernel", "tests.paused"))
        assert inner.time_s > 5 * outer.time_s

    def test_its_device_is_not_waited_for_during_a_cupy_capture(self):
        from cuda_device import cupy

        weight, stream = torch.ones(2).to(DEVICE), cupy.cuda.Stream(non_blocking=True)

        def pipeline():
            stream.begin_capture()
            weight.sin_()
            stream.end_capture()

        profile = measure(pipeline, rounds=1, warmup=0)
        assert slot(profile, "kernel", "sin_").time_s is None


class TestContract(BackendContract):
    backend = "torch"
