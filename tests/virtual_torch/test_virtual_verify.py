"""`halprof doctor --verify`, with the scripted GPU in place of a real one."""

import re

PRELUDE = """
import scripted_gpu
from pytest_halprof.cli.verify import programs
programs._SMALL, programs._LARGE = 2**10, 2**12
"""


def test_it_runs_every_program_and_misses_the_profiler(
    halprof_command, tmp_path, monkeypatch, pytestconfig
):
    (tmp_path / "sitecustomize.py").write_text(PRELUDE)
    monkeypatch.setenv("HALPROF_TEST_GPU", "virtual")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{pytestconfig.rootpath / 'tests/support'}")
    status, output = halprof_command("doctor", "--verify")
    assert status == 1
    assert "failed" not in output
    assert re.findall(r"(\w+) on virtual GPU", output) == ["torch", "cupy"]
    rows = re.findall(r"^(.+?)  +(\w+) +(\S+) +not seen +(\S+)  DIFFERS", output, re.M)
    assert len({program for program, *_ in rows}) == 10
    assert all(ours == virtual for *_, ours, virtual in rows)
    assert ("item() on a thread", "waits", "1", "1") in rows
