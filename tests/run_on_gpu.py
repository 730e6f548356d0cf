"""`make test-gpu`: the tests and benchmarks for a GPU, within a time limit and with no network."""

import argparse
import os
import signal
import subprocess
import sys
import time
import zipfile
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parent.parent
UNPACKED = ROOT / "build" / "unpacked-wheels"
PYTEST = "-m", "pytest", "-p", "no:cacheprovider", "-rfEs", "--tb=short", "-v"
GATE = *PYTEST, "--halprof", "--halprof-counts-only"
VERSIONS = """import sys, pytest, msgspec, filelock, tabulate, jinja2
print(sys.version)
from importlib.metadata import distributions
print(*sorted(f"{d.name} {d.version}" for d in distributions()), sep=", ")"""

# Each has the library that it needs, its most seconds, and Python's arguments.
STEPS = {
    "dependencies": (None, 10, "-c", VERSIONS),
    "our figures beside other tools'": (None, 65, "-m", "pytest_halprof", "doctor", "--verify"),
    "CuPy's tests": ("cupy", 90, *PYTEST, "tests/cupy_backend"),
    "PyTorch's tests": ("torch", 130, *PYTEST, "tests/torch_backend"),
    "JAX's tests": ("jax", 80, *PYTEST, "tests/jax_backend"),
    "JAX's benchmark": ("jax", 20, "benchmarks/jax_launches.py", "1"),
    "CuPy's benchmark": ("cupy", 15, "benchmarks/cupy_gpu.py"),
    "PyTorch's benchmark": ("torch", 20, "benchmarks/torch_ops.py"),
    "what counting costs PyTorch": ("torch", 20, "benchmarks/torch_counting.py"),
    "the virtual GPU beside it": (
        *("torch", 20),
        *(*GATE, "--halprof-virtual-gpu", "sample_pipelines/with_torch"),
    ),
}


def environment(wheels):
    for wheel in sorted(wheels.glob("*.whl")) if wheels else ():
        with zipfile.ZipFile(wheel) as archive:  # The machine may have no pip.
            archive.extractall(UNPACKED)
    paths = ROOT, wheels and UNPACKED, os.environ.get("PYTHONPATH")
    return os.environ | {
        "HALPROF_TEST_GPU": os.environ.get("HALPROF_TEST_GPU", "1"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "pytest_halprof.plugin",
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # Its workers can delay the exit by minutes.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "PYTHONUNBUFFERED": "1",
    }


def run(arguments, seconds, variables, log):
    child = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=variables,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )
    try:
        return "failed" if child.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "stopped"
    finally:
        if child.returncode is None:
            os.killpg(child.pid, signal.SIGKILL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=Path, help="a folder of our dependencies' wheels")
    parser.add_argument("--results", type=Path, required=True, help="the file for all output")
    options = parser.parse_args()
    if options.wheels and not any(options.wheels.glob("*.whl")):
        parser.error(f"{options.wheels} holds no wheels. `make gpu-wheels` downloads them.")
    if not any(map(find_spec, ("cupy", "jax", "torch"))):
        parser.error(f"{sys.executable} has no CuPy, JAX or PyTorch. Name another with PYTHON=.")
    variables, outcomes, spare = environment(options.wheels), [], 0
    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.write_text("")
    with options.results.open("a", buffering=1) as log:
        for name, (library, seconds, *arguments) in STEPS.items():
            print(f"\n##### {name}", file=log)
            start, is_possible = time.monotonic(), not library or find_spec(library)
            if "--verify" in arguments and variables["HALPROF_TEST_GPU"] == "virtual":
                is_possible = False
            outcome = run(arguments, seconds + spare, variables, log) if is_possible else "left out"
            took = time.monotonic() - start
            spare += seconds - took
            outcomes.append(outcome)
            for stream in (log, sys.stdout):
                print(f"{name}: {outcome}, in {took:.0f} s", file=stream, flush=True)
            if name == "dependencies" and outcome != "passed":
                print("Where there is a network, run `make gpu-wheels`. Then give WHEELS=.")
                break
    print(f"All output is in {options.results}.")
    return int(not set(outcomes) <= {"passed", "left out"})


if __name__ == "__main__":
    sys.exit(main())
