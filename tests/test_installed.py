"""The package as others get it: from a wheel or a git URL, in an environment of their own."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.with_all_plugins

PIPELINE = """
import os, numpy as np, pyopencl as cl, pytest
from devices import OpenCL
device = OpenCL.shared()

def slow(): device.slow()
def fast(): device.fast()

def pipeline():
    out = np.empty(4, np.uint32)
    slow()
    if os.environ.get("STRAY"):
        cl.enqueue_copy(device.queue, out, device.state)
    fast()
    cl.enqueue_copy(device.queue, out, device.state)

@pytest.mark.halprof(rounds=5, warmup_rounds=1)
def test_pipeline(halprof):
    import pytest_halprof, sys
    assert pytest_halprof.__file__.startswith(sys.prefix)
    halprof(pipeline)
    seconds = {slot.name: slot.time_s for slot in halprof.profile.slots}
    assert seconds["slow"] > 10 * max(seconds["out"], seconds["fast"])
"""


def run(*command, cwd=None, status=0, **variables):
    result = subprocess.run(
        list(map(str, command)), cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(pytestconfig, tmp_path, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")  # It builds sooner.
    folder = tmp_path / "source"
    litter = shutil.ignore_patterns("__pycache__", "*.so")
    shutil.copytree(
        pytestconfig.rootpath / "pytest_halprof", folder / "pytest_halprof", ignore=litter
    )
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(pytestconfig.rootpath / name, folder)
    return folder


def wheel(source, **variables):
    """Built by way of the sdist, so that the sdist is tested too."""
    run(sys.executable, "-m", "build", "--no-isolation", source, **variables)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (("init",), ("add", "."), (*identity, "commit", "--no-gpg-sign", "-m", "All")):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_the_gate_works_in_a_project_of_its_own(source, tmp_path, requirement):
    environment, project = tmp_path / "environment", tmp_path / "project"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    python = environment / "bin/python"
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    # The dependencies come from this environment, so that no network is needed.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed")
    run(python, "-m", "pip", "install", *offline, requirement(source))
    assert (packages / "pytest_halprof/py.typed").exists()

    project.mkdir()
    (project / "test_pipeline.py").write_text(PIPELINE)
    shutil.copy(Path(__file__).parent / "support/devices.py", project)
    update = (environment / "bin/halprof", "update")
    check = (python, "-m", "pytest", "--halprof", "--halprof-strict", "--halprof-fail-on=copies")
    run(*update, cwd=project)
    output = run(*check, "--halprof-html=page.html", cwd=project, status=1, STRAY="1")
    assert "2 copies averaging 16 B" in (project / "page.html").read_text("utf-8")
    assert "out in pipeline: 2 copies averaging 16 B, against 1 copy of 16 B" in output
    assert "1 copy of 16 B at test_pipeline.py:13" in output
    run(*update, cwd=project, STRAY="1")
    run(*check, cwd=project, STRAY="1")


@pytest.mark.parametrize("has_compiler", [True, False])
def test_the_wheel_is_abi3_and_holds_the_helpers_if_they_could_be_built(source, has_compiler):
    built = wheel(source, **{} if has_compiler else {"CC": "no-such-compiler"})
    with zipfile.ZipFile(built) as archive:
        names = archive.namelist()
    assert "-cp311-abi3-" in built.name
    helpers = {Path(name).name.partition(".")[0] for name in names if name.endswith(".abi3.so")}
    expected = {"_event_log", "_profile_filter", "_relaunch", "_trampolines", "_forwarders"}
    expected |= {"_libcuda", "_native", "_observer"} if sys.platform == "linux" else set()
    assert "pytest_halprof/virtual_gpu/cupy/include/virtual_gpu/vectors.h" in names
    assert helpers == (expected if has_compiler else set())


def test_the_command_works_from_a_source_tree_that_is_not_installed(source, tmp_path):
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(word in package.name for word in ("halprof", "torch", "cupy", "halide")):
            (packages / package.name).symlink_to(package)
    halprof = environment / "bin/python", "-m", "pytest_halprof"
    assert run(*halprof, "doctor", cwd=source).startswith("pytest-halprof (not installed), pytest")
    (source / "test_it.py").write_text("def test_it(halprof): halprof.pedantic(list, rounds=1)")
    run(*halprof, "update", "test_it.py", cwd=source)
    assert (source / ".halprof/test_it.py.json").exists()
