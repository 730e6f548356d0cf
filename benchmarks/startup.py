"""What the plugin adds to the start-up of a pytest run that does not use it."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from table import Row

PAIRS = 60


def seconds(folder: str, *flags: str) -> float:
    # Other plugins would only make our share look smaller.
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", *flags]
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def rows():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_nothing.py").write_text("def test_nothing(): pass\n")
        seconds(folder, "-p", "halprof")
        # In both runs pytest looks for an entry point, so that only loading ours differs.
        pairs = [
            (seconds(folder, "-p", "halprof"), seconds(folder, "-p", "test_nothing"))
            for _ in range(PAIRS)
        ]
    ratio = statistics.median(ours / plain for ours, plain in pairs)
    yield Row(
        "pytest's start-up with the plugin, without `--halprof`", "at most 1.05x", f"{ratio:.2f}x"
    )
