"""`--halprof-virtual-gpu`, in processes of their own."""

import json
import subprocess
import sys

import pytest

from projects import passes

FLAG = "--halprof-virtual-gpu"
HEADER = "import cupy as cp, numpy as np, pytest\n"
PIPELINE = """
def pipeline(host):
    x = cp.asarray(host)
    for _ in range(3):
        x += 1
        pass  # in the loop
    return x.get()

def test_it(halprof):
    halprof.budget(max_time="1ns")
    assert halprof(pipeline, np.zeros(4))[0] == 3
"""
STALLED = PIPELINE.replace("pass  # in the loop", "cp.cuda.Device().synchronize()")


def halprof(*args):
    return subprocess.run(
        [sys.executable, "-m", "pytest_halprof", *args], capture_output=True, text=True
    )


def times_in(value):
    """The figures in seconds, anywhere in a results file."""
    if isinstance(value, list):
        return [time for each in value for time in times_in(each)]
    if not isinstance(value, dict):
        return []
    own = [v for name, v in value.items() if name.endswith("_s") and v]
    return own + times_in(list(value.values()))


def test_it_gates_counts_and_gives_no_time(project):
    project.write(PIPELINE, header=HEADER)
    assert "CUDA is a virtual GPU, with 16 GiB" in passes(project.spawn(FLAG))
    passes(project.spawn(FLAG, "--halprof-update"))
    assert "virtual GPU" in project.baseline.read_text()
    project.write(STALLED, header=HEADER)
    result = project.spawn(FLAG, "--halprof", "--halprof-json=results.json")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [f"More waits*4, against 1, in *{project.line_of('synchronize')}*", f"*update {FLAG} *"]
    )
    (profile,) = json.loads((project.root / "results.json").read_text())["tests"]
    assert (profile["devices"], times_in(profile)) == (["virtual GPU"], [])
    assert [budget["outcome"] for budget in profile["budgets"]] == ["not_applied"]


def test_rounds_make_as_many_calls_as_ever_and_give_no_time(project):
    source = """
    def test_it(halprof):
        calls = []
        halprof.pedantic(lambda: calls.append(cp.zeros(1).get()), rounds=4, warmup_rounds=1)
        assert len(calls) == 9
    """
    project.write(source, header=HEADER)
    passes(project.spawn(FLAG, "--halprof", "--halprof-json=results.json"))
    (profile,) = json.loads((project.root / "results.json").read_text())["tests"]
    assert (profile["counts"]["waits"], times_in(profile)) == (1, [])


def test_ini_keys_start_and_shape_it(project):
    project.pytester.makeini(
        "[pytest]\nhalprof_virtual_gpu = true\nhalprof_virtual_gpu_memory = 64MiB\n"
        "halprof_virtual_gpu_capability = 8.9"
    )
    source = """
    def test_it():
        device = cp.cuda.Device()
        assert (device.compute_capability, device.mem_info[1]) == ("89", 1 << 26)
        pytest.raises(MemoryError, cp.empty, 1 << 24)
    """
    project.write(source, header=HEADER)
    passes(project.spawn())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("halprof_virtual_gpu=maybe", "halprof_virtual_gpu has a wrong value"),
        ("halprof_virtual_gpu_memory=16", "halprof_virtual_gpu_memory"),
        ("halprof_virtual_gpu_capability=sm_80", "from 7.0 to 12.9, such as 8.6, not 'sm_80'"),
    ],
)
def test_a_wrong_setting_is_a_usage_error(project, setting, message):
    result = project.spawn("-o", "halprof_virtual_gpu=true", "-o", setting)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr.str()


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        ("import cupy", "cupy was imported before the virtual GPU could start. Put `-p pytest_"),
        ("import sys; sys.platform = 'darwin'", "needs Linux, not darwin. Use a Linux container"),
    ],
)
def test_it_says_why_it_cannot_start(project, plugin, message):
    project.write(plugin, "early.py", header="")
    result = project.spawn("-p", "early", FLAG)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert message in result.stderr.str()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            "__version__, cuda = '2.13.0+cpu', None",
            "2.13.0+cpu was built without it. Install a CUDA",
        ),
        ("__version__, cuda = '2.8.0', '12.8'", "needs PyTorch 2.9 or later, and this is 2.8.0"),
    ],
)
def test_a_pytorch_that_will_not_do_is_named(project, build, message):
    project.write("", "torch/__init__.py", header="")
    project.write(build, "torch/version.py", header="")
    project.write("import torch", header="")
    result = project.spawn(FLAG)
    assert result.ret == pytest.ExitCode.INTERRUPTED
    assert message in result.stdout.str()


def test_workers_have_it_and_the_summary_lists_what_was_refused(project):
    source = """
    @pytest.mark.xfail(strict=True)
    def test_refused():
        cp.RawKernel('extern "C" __global__ void odd() { asm("exit;"); }', "odd")((1,), (1,), ())
    """
    project.write(source, "test_other.py", HEADER)
    project.write(PIPELINE, header=HEADER)
    result = project.spawn(FLAG, "--halprof-update", "-p", "xdist", "-n", "2")
    result.assert_outcomes(passed=1, xfailed=1)
    result.stdout.fnmatch_lines(
        ["*could not run*", "the kernel odd: in test_other.py::test_refused"]
    )
    assert "virtual GPU" in project.baseline.read_text()


def test_a_script_runs_on_it(project):
    project.write("print(cp.arange(4).sum())", "script.py", HEADER)
    result = halprof("run", "--virtual-gpu", "--json=results.json", "script.py")
    assert (result.returncode, result.stdout) == (0, "6\n")
    assert "virtual GPU" in result.stderr
    (profile,) = json.loads((project.root / "results.json").read_text())["tests"]
    assert (profile["counts"]["launches"], times_in(profile)) == (2, [])


def test_a_revision_is_compared_on_it(project):
    project.write(PIPELINE, header=HEADER)
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    for command in ("init", "-q"), ("add", "."), ("commit", "-qm", "First"):
        subprocess.run(["git", *identity, *command], check=True)
    assert halprof("against", "HEAD", FLAG).returncode == 0
    project.write(STALLED, header=HEADER)
    result = halprof("against", "HEAD", FLAG)
    assert result.returncode == 1
    assert "More waits" in result.stdout
