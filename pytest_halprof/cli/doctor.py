"""`halprof doctor`: profiles a known pipeline on every device, and checks what was seen."""

import platform
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec

from pytest_halprof.backend_api import BackendSpec, SelfTest
from pytest_halprof.installation import own_version
from pytest_halprof.profiler.discovery import adapter_of, installed
from pytest_halprof.profiler.machine import machine_name
from pytest_halprof.profiler.profiler import Profiler
from pytest_halprof.text import printable

_TIMEOUT_S = 120
_WORKS = "works: "


def doctor() -> tuple[str, int]:
    import pytest

    versions = f"pytest-halprof {own_version()}", f"pytest {pytest.__version__}"
    lines = [", ".join((*versions, f"Python {platform.python_version()}", machine_name(())))]
    if errors := installed().errors:
        return "\n".join(map(printable, (*lines, *errors))), 1
    works = False
    for spec in installed().packages:
        if find_spec(spec.library) is None:
            lines += [f"{spec.name}: {spec.library} is not installed. {spec.install_hint}"]
            continue
        findings = list(_examine(spec))
        usable = any(finding.startswith(_WORKS) for finding in findings)
        findings.append(f"cannot see: {spec.blind_spots}" if usable else spec.device_hint)
        lines += [f"{spec.name}:", *(f"  {finding}" for finding in findings)]
        works |= usable
    lines.append("Host funcs are always profiled." if works else "No device works here.")
    return "\n".join(map(printable, lines)), int(not works)


def _examine(spec: BackendSpec) -> Iterator[str]:
    """In a child process, because a broken driver may abort or hang."""
    command = [sys.executable, "-m", __name__, spec.name]
    try:
        child = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        yield f"fails: no answer within {_TIMEOUT_S} s"
        return
    yield from child.stdout.splitlines()
    if child.returncode:
        last_words = child.stderr.strip().splitlines()[-1:] or [f"exit status {child.returncode}"]
        yield f"fails: {last_words[0]}"
    elif not child.stdout:
        yield "no device found"


def _finding(test: SelfTest) -> str:
    try:
        with Profiler() as profiler:
            test.run()
        profile = profiler.profile
    except Exception as error:
        return f"fails: {test.device}: {' '.join(str(error).split())[:300]}"
    if profile.errors:
        return f"fails: {test.device}: {profile.errors[0]}"
    seen = [(slot.kind, slot.count, slot.bytes) for slot in profile.slots if slot.kind != "func"]
    if any(slot.count is None for slot in profile.totals[:-1]):
        return f"{_WORKS}{test.device}, in part. {profile.warnings[0]}"
    kernels = [("kernel", 1, None)] * test.launches
    if seen != [("to_device", 1, test.size), *kernels, ("to_host", 1, test.size)]:
        return f"fails: {test.device}: an upload, a kernel and a download were seen as {seen}"
    return f"{_WORKS}{test.device}"


if __name__ == "__main__":
    with adapter_of(next(s for s in installed().packages if s.name == sys.argv[1])) as adapter:
        self_tests = adapter.self_tests
    for self_test in self_tests():
        print(_finding(self_test), flush=True)
