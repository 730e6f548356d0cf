"""A copy of the benchmarks' project, and fresh processes that run either tool on it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path


class Project:
    def __init__(self, folder, names, module):
        self._names, self._module = names, f"suite/{module}.py"
        self.root, self._report = Path(folder, "project"), Path(folder, "report.json")
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(__file__).parent / "suite", self.root / "suite", ignore=ignored)
        (self.root / "pytest.ini").write_text("[pytest]\n")
        self.plant(None)

    def plant(self, plant):
        (self.root / "suite/planted.json").write_text(json.dumps(plant.settings if plant else {}))

    def commit(self):
        identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com")
        for words in (("init",), ("add", "."), (*identity, "commit", "--no-gpg-sign", "-m", "All")):
            subprocess.run(["git", *words], cwd=self.root, check=True, capture_output=True)

    def ours(self, flag="--halprof", *flags, names=()):
        """Each pipeline's entry in the results file, and the seconds that its test took."""
        flags = flag, *flags, f"--halprof-json={self._report}"
        output = self._run("pytest", *flags, *self._ids("ours", names))
        return self._tests(), _durations(output)

    def against(self, name, tolerance):
        options = f"--tolerance={tolerance}", f"--halprof-json={self._report}"
        self._run("pytest_halprof", "against", "HEAD", *options, *self._ids("ours", [name]))
        return self._tests()[name]

    def theirs(self, names=()):
        """Each pipeline's median by pytest-benchmark, and the seconds that its test took."""
        output = self._run(
            "pytest", f"--benchmark-json={self._report}", *self._ids("theirs", names)
        )
        rows = json.loads(self._report.read_text())["benchmarks"]
        return {row["param"]: row["stats"]["median"] for row in rows}, _durations(output)

    def _ids(self, tool, names):
        return [f"{self._module}::test_{tool}[{name}]" for name in names or self._names]

    def _tests(self):
        tests = json.loads(self._report.read_text())["tests"]
        assert not any(test["errors"] for test in tests)
        return {_pipeline_of(test["id"]): test for test in tests}

    def _run(self, module, *arguments):
        self._report.unlink(missing_ok=True)
        plugins = {
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "pytest_halprof.plugin,pytest_benchmark.plugin",
            "PYTHONPATH": str(Path(__file__).parents[1] / "tests/support"),
        }
        command = [sys.executable, "-m", module, *arguments, "--durations=0"]
        child = subprocess.run(
            command, cwd=self.root, env=os.environ | plugins, capture_output=True, text=True
        )
        assert child.returncode in (0, 1), child.stdout + child.stderr
        return child.stdout


@contextmanager
def fresh_project(names, module="test_pipelines"):
    with tempfile.TemporaryDirectory() as folder:
        yield Project(folder, names, module)


@contextmanager
def cpu_hog(is_wanted=True):
    hog = subprocess.Popen([sys.executable, "-c", "while True: pass" if is_wanted else ""])
    try:
        yield
    finally:
        hog.kill()
        hog.wait()


def _durations(output):
    rows = (line.split() for line in output.splitlines())
    return {_pipeline_of(row[2]): float(row[0][:-1]) for row in rows if row[1:2] == ["call"]}


def _pipeline_of(test_id):
    return test_id.partition("[")[2].rstrip("]")
