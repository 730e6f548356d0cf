"""A user's project in git, on the scripted clock."""

import os
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

# The processes inherit no patches, so the project's own conftest sets the scripted clock.
CONFTEST = """
from functools import partial
from profiling import CLOCK
from pytest_halprof.pytest_run import item_profiler
real = item_profiler.Measurement
scripted = {"clock": CLOCK, "calibrates": False}
item_profiler.Measurement = lambda *a, **k: real(*a, **k | scripted)
"""
FEWER_PAIRS = """
from pytest_halprof.cli.main import main
from pytest_halprof.revisions import comparison
comparison.FEWEST_PAIRS = comparison.CONFIRMING_PAIRS = {}
raise SystemExit(main())
"""
CODE = "from profiling import spend\ndef stage(): spend({})\n"
TEST = "from product import stage\ndef test_it(halprof):\n    halprof(stage)\n"


class Repository:
    def __init__(self, root):
        self.root, self.python = root, sys.executable
        self.variables = {"PYTHONPATH": str(Path(__file__).parent)}
        self.variables["PYTEST_ADDOPTS"] = "-p no:benchmark"  # It refreshes git's index.
        root.mkdir()
        self.git("init")
        self.write({"tests/conftest.py": CONFTEST, "tests/test_it.py": TEST})

    def git(self, *words):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        options = ("-c", "commit.gpgsign=false", "-c", "protocol.file.allow=always")
        command = ["git", *identity, *options, *words]
        run = subprocess.run(command, cwd=self.root, check=True, capture_output=True, text=True)
        return run.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(textwrap.dedent(text))

    def commit(self, files=(), subject="More"):
        self.write(dict(files))
        self.git("add", ".")
        self.git("commit", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")[:12]

    def install(self, *options):
        """Into an environment inside the checkout, which borrows this one's packages."""
        environment = self.root / ".venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
        packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
        ours = sysconfig.get_path("purelib")
        (packages / "borrowed.pth").write_text(f"import site; site.addsitedir({ours!r})")
        self.python = environment / "bin/python"
        pip = [self.python, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
        subprocess.run([*pip, *options, self.root], check=True, capture_output=True)

    def against(self, *arguments, **options):
        return self.halprof("against", *arguments, **options)

    def halprof(self, *arguments, folder=".", pairs=1):
        """On the scripted clock, one pair of processes tells as much as four."""
        start = ("-c", FEWER_PAIRS.format(pairs)) if pairs else ("-m", "pytest_halprof")
        run = subprocess.run(
            [self.python, "-B", "-P", *start, *map(str, arguments)],
            cwd=self.root / folder,
            env=os.environ | self.variables,
            capture_output=True,
            text=True,
        )
        assert "cli/main.py" not in run.stderr, run.stderr
        return run.returncode, run.stdout + run.stderr

    def snapshot(self):
        return {p: (p.stat().st_mtime_ns, p.stat().st_size) for p in self.root.rglob("*")}
