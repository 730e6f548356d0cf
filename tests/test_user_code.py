import json

import numpy as np
import pytest

from pytest_halprof.profiler.machine import machine_name, model_from_cpuinfo, model_name
from pytest_halprof.profiler.tracing.user_code import UserCode


@pytest.mark.parametrize(
    ("file", "module", "expected"),
    [
        ("root/src/app/blur.py", "app.blur", True),
        ("root/env/src/other.py", "other", False),
        ("root/conda/lib/other.py", "other", False),
        ("root/.tox/py/site-packages/other.py", "other", False),
        ("rooted/other.py", "other", False),
        ("site-packages/listed/sub/a.py", "listed.sub.a", True),
        ("site-packages/listed/other.py", "listed.other", False),
        ("site-packages/listed/subtle.py", "listed.subtle", False),
        ("root/vendor/pyopencl/array.py", "pyopencl.array", False),
    ],
)
def test_which_files_are_the_users(tmp_path, file, module, expected):
    (tmp_path / "root/conda/conda-meta").mkdir(parents=True)
    (tmp_path / "root/env").mkdir()
    (tmp_path / "root/env/pyvenv.cfg").touch()
    user_code = UserCode(tmp_path / "root", ["listed.sub"])
    assert user_code.includes(str(tmp_path / file), module) is expected


def test_numpy_and_the_standard_library_never_are(tmp_path):
    user_code = UserCode(tmp_path, ["numpy", "json"])
    assert not user_code.includes(np.__file__, "numpy")
    assert not user_code.includes(json.__file__, "json")


@pytest.mark.parametrize("declared", [True, False])
def test_the_root_projects_installed_distribution_is(tmp_path, monkeypatch, declared):
    root, info = tmp_path / "root", tmp_path / "site-packages/my_app-1.dist-info"
    root.mkdir()
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: my-app\nVersion: 1\n")
    (info / "RECORD").write_text("imaging/blur.py,,\n")
    (info.parent / "imaging").mkdir()
    (info.parent / "imaging/blur.py").touch()
    if declared:
        (root / "pyproject.toml").write_text('[project]\nname = "My.App"')
    else:
        (info / "direct_url.json").write_text(json.dumps({"url": root.resolve().as_uri()}))
    monkeypatch.syspath_prepend(info.parent)
    assert UserCode(root).includes(str(info.parent / "imaging/blur.py"), "imaging.blur")
    assert not UserCode(root).includes(str(info.parent / "other.py"), "other")


def test_a_machine_is_its_models_without_clock_speeds():
    assert model_name("cpu-Intel(R) Xeon(R) CPU  @ 2.20GHz") == "cpu-Intel(R) Xeon(R) CPU"
    assert machine_name(["B", "A", "B"]) == f"A + B + {machine_name([])}"
    assert model_from_cpuinfo("model\t: 1\nmodel name\t: EPYC\ncpu MHz\t: 2445.4") == "EPYC"
    assert model_from_cpuinfo("CPU implementer\t: 0x41\nCPU part\t: 0xd0c") == "Arm 0x41/0xd0c"
