"""The samples and their committed baselines, in a copy of the checkout."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from projects import copy_samples
from pytest_halprof.storage.store import Store


@pytest.fixture
def checkout(pytestconfig, tmp_path):
    copy_samples(pytestconfig.rootpath, tmp_path)
    return tmp_path


def run(folder, module, *args):
    command = [sys.executable, "-m", module, *args]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return result.returncode, result.stdout


def line_of(path, text):
    (number,) = [n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line]
    return f"sample_pipelines/opencl/{path.name}:{number}"


def test_the_committed_baselines_hold_copies_and_no_times(pytestconfig):
    store = Store(pytestconfig.rootpath / ".halprof")
    entries = [entry for module in store.modules() for entry in store.read(module)]
    modules = pytestconfig.rootpath.glob("sample_pipelines/*/test_*.py")
    assert len(entries) == sum(module.read_text().count("def test_") for module in modules)
    assert all(entry.copies and not entry.machines for entry in entries)


def test_flipping_the_switches_fails_and_an_update_accepts_it(checkout, monkeypatch):
    check = ("pytest", "--halprof", "--halprof-strict", "--halprof-copies-only")
    samples = checkout / "sample_pipelines/opencl"
    assert run(samples, *check, "--halprof-fail-on=copies,stale")[0] == 0

    monkeypatch.setenv("PASS_ON_CPU", "1")
    monkeypatch.setenv("CHECK_EVERY_STEP", "1")
    status, output = run(samples, *check)
    blur, solver = samples / "blur.py", samples / "solver.py"
    assert status == 1
    assert f"source in blur_h: new, 1 copy of 4 MiB, at {line_of(blur, 'source.get()')}" in output
    assert f"rows in blur_h: new, 1 copy of 4 MiB, at {line_of(blur, 'queue, rows)')}" in output
    assert (
        f"50 copies averaging 4 B, against 1 copy of 4 B, at {line_of(solver, 'ge.get')}" in output
    )

    assert run(samples, "pytest_halprof", "update")[0] == 0
    assert run(samples, *check)[0] == 0


@pytest.mark.skipif(not find_spec("halide"), reason="needs Halide")
def test_the_halide_blurs_switch_fails_and_names_both_buffers(checkout, monkeypatch):
    monkeypatch.setenv("PASS_ON_CPU", "1")
    test = "sample_pipelines/with_halide/test_blur.py"
    status, output = run(checkout, "pytest", "--halprof", "--halprof-copies-only", test)
    assert status == 1
    assert "scaled in Blur.__call__: new, 1 copy of 1.03 MiB" in output
    assert "blur_h in Blur.__call__: new, 1 copy of 1.02 MiB" in output


def make(pytestconfig, folder, *args):
    command = ["make", "--silent", "--file", pytestconfig.rootpath / "Makefile", *args]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_the_demo_shows_no_output_of_the_compiler(pytestconfig, checkout, monkeypatch):
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-DTWICE=1 -DTWICE=2")
    monkeypatch.setenv("XDG_CACHE_HOME", str(checkout / "cache"))
    monkeypatch.setenv("PASS_ON_CPU", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k 'opencl and blur'")
    installed = f"VENV={sys.prefix}", f"--old-file={sys.prefix}/has-halide"
    output = make(pytestconfig, checkout, *installed, "demo")[1]
    assert "More copying to host" in output
    assert "warning" not in output.lower()


@pytest.mark.parametrize("has_another_driver", [True, False])
def test_nor_the_log_of_a_driver_that_another_replaces(pytestconfig, tmp_path, has_another_driver):
    scripts = {
        "python": "touch uninstalled" if has_another_driver else "true",
        "halprof": "test -e uninstalled || { echo unknown target CPU; exit 1; }",
    }
    (tmp_path / "bin").mkdir()
    for name, script in scripts.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    for name in ("pyproject.toml", "setup.py"):
        (tmp_path / name).touch()
    variables = f"VENV={tmp_path}", "PYTHON=true", "install=true"
    status, output = make(pytestconfig, tmp_path, *variables, f"{tmp_path}/has-device")
    assert (status != 0, "unknown target CPU" in output) == (not has_another_driver,) * 2
