"""Every selector and measure, on every back end: a limit of nothing is never met by real work."""

import json
import os
import platform
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

PROJECT = """
import numpy as np, pytest
import budget_subjects

def test_it(halprof):
    subject = budget_subjects.{subject}()
    for budget in {budgets!r}:
        halprof.budget(**budget)
    if isinstance(subject, list):
        halprof.command(subject, rounds=5)
    else:
        halprof.pedantic(lambda: subject(np.ones((64, 64), "f4")), rounds=5)
"""
LIMITS = {"max_time": "1ns", "max_count": 0, "max_bytes": 0}
PAIRS = [
    ("wall", "max_time"),
    *((kind, measure) for kind in ("func", "kernel") for measure in ("max_time", "max_count")),
    *((kind, measure) for kind in ("to_device", "to_host") for measure in LIMITS),
]
NAMES = {"func": "stage", "to_device": "image", "to_host": "result", "within": "stage"}
OTHER_NAMES = {
    "opencl": {"kernel": "bump"},
    "cupy": {"kernel": "pause_kernel"},
    "halide_program": {"func": "A", "to_device": "C", "to_host": "B", "within": "pipeline chain"},
}

KERNELS = {pair for pair in PAIRS if pair[0] == "kernel"}
COPIES = {pair for pair in PAIRS if pair[0].startswith("to_")}
COPY_COUNTS = {pair for pair in COPIES if pair[1] != "max_time"}
UNOBSERVABLE = {
    "no_device": KERNELS | COPIES,
    "opencl": set(),
    "cupy": set(),
    "torch": set(),
    "torch_on_the_cpu": KERNELS | COPIES,
    "torch_compiled": KERNELS,
    "halide": KERNELS,
    "halide_callable": KERNELS,
    # The download follows the pipeline, and the upload is too short to be sampled for certain.
    "halide_report": KERNELS | COPY_COUNTS | {("to_host", "max_time")},
    "halide_program": KERNELS | COPY_COUNTS | {("func", "max_count")},
}


def is_available(subject):
    library = subject.partition("_")[0]
    is_halides_platform = (sys.platform, platform.machine()) == ("linux", "x86_64")
    if library == "halide" and not is_halides_platform:
        return False
    return library in ("no", "opencl") or bool(find_spec(library))


def budgets_for(subject, kind, measure):
    """By name and by `*`, the latter also inside a func."""
    limit, names = {measure: LIMITS[measure]}, {"kernel": "sin", **NAMES}
    names |= OTHER_NAMES.get(subject, {})
    if kind == "wall":
        return [limit]
    inside = [] if kind == "func" else [{kind: "*", "within": names["within"], **limit}]
    return [{kind: names[kind], **limit}, {kind: "*", **limit}, *inside]


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """Gives each budget's result. All the budgets of one back end share a run."""

    @cache
    def run(subject):
        folder = tmp_path_factory.mktemp(subject)
        budgets = [(pair, budget) for pair in PAIRS for budget in budgets_for(subject, *pair)]
        source = PROJECT.format(subject=subject, budgets=[budget for _, budget in budgets])
        (folder / "test_it.py").write_text(source)
        here = Path(__file__).parent
        environment = os.environ | {"PYTHONPATH": f"{here / 'support'}{os.pathsep}{here.parent}"}
        environment.pop("GITHUB_ACTIONS", None)
        flags = ["--halprof", "--halprof-json=out", "-o", "halprof_modules=budget_subjects"]
        flags += ["--halprof-copies-only"] * (subject == "halide_callable")
        command = [sys.executable, "-m", "pytest", *flags]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        tests = json.loads((folder / "out").read_text())["tests"]
        assert (done.returncode, [test["errors"] for test in tests]) == (1, [[]]), done.stdout
        return list(zip((pair for pair, _ in budgets), tests[0]["budgets"], strict=True))

    return run


@pytest.mark.parametrize("pair", PAIRS, ids="-".join)
@pytest.mark.parametrize("subject", UNOBSERVABLE)
def test_a_budget_observes_or_fails_as_unobservable(checked, subject, pair):
    if not is_available(subject):
        pytest.skip("its library is not installed")
    results = [result for of, result in checked(subject) if of == pair]
    assert results
    for result in results:
        if pair in UNOBSERVABLE[subject]:
            assert (result["outcome"], result["actual"]) == ("unobservable", None), result
        elif subject in ("halide_report", "halide_program") and pair[1] == "max_time":
            # A sampled time may have too few samples to be sure.
            assert result["outcome"] in ("exceeded", "inconclusive"), result
        else:
            assert (result["outcome"], result["actual"] > 0) == ("exceeded", True), result
