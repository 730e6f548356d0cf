"""Facts about the machine that times depend on."""

import platform
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

_CLOCK_SPEED = re.compile(r"\s*@?\s*\d+(\.\d+)?\s*[GM]Hz", re.IGNORECASE)


def machine_name(devices: Iterable[str]) -> str:
    """The models of the devices and the CPU: never a host name or a clock speed."""
    models = [*sorted(set(map(model_name, devices))), model_name(_cpu_model())]
    return " + ".join(models)


def page_faults() -> int:
    """So far, in this process. Always 0 on Windows."""
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def model_name(text: str) -> str:
    return " ".join(_CLOCK_SPEED.sub("", text).split())


@cache
def _cpu_model() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout
        if model := model_from_cpuinfo(Path("/proc/cpuinfo").read_text(errors="replace")):
            return model
    return platform.processor() or platform.machine()


def model_from_cpuinfo(text: str) -> str | None:
    fields: dict[str, str] = {}
    for line in text.splitlines():
        key, _, value = line.partition(":")
        fields.setdefault(key.strip(), value.strip())
    if "CPU part" in fields:  # Arm reports numbers, not a name.
        return f"Arm {fields.get('CPU implementer', '?')}/{fields['CPU part']}"
    return fields.get("model name") or fields.get("cpu")
