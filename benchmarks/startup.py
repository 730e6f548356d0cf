"""What the plugin adds to the start-up of a pytest run that does not use it."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PAIRS = 60
TARGET = 1.05


def seconds(folder: str, *flags: str) -> float:
    # Other plugins would only make our share look smaller.
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", *flags]
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_nothing.py").write_text("def test_nothing(): pass\n")
        seconds(folder, "-p", "halprof")
        # In both runs pytest looks for an entry point, so that only loading ours differs.
        pairs = [
            (seconds(folder, "-p", "halprof"), seconds(folder, "-p", "test_nothing"))
            for _ in range(PAIRS)
        ]
    ratio = statistics.median(ours / plain for ours, plain in pairs)
    plain_ms = statistics.median(plain for _, plain in pairs) * 1e3
    print(
        f"start-up: {ratio:.3f}x of {plain_ms:.0f} ms, median of {PAIRS} pairs (target {TARGET}x)"
    )


if __name__ == "__main__":
    main()
