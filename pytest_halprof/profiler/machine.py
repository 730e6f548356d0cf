"""Facts about the machine that times depend on."""

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

if sys.platform != "win32":
    import resource

_CLOCK_SPEED = re.compile(r"\s*@?\s*\d+(\.\d+)?\s*[GM]Hz", re.IGNORECASE)
# The kernel counts in hundredths of a second.
_SHORTEST_LOAD_S = 0.2


def machine_name(devices: Iterable[str]) -> str:
    """The models of the devices and the CPU: never a host name or a clock speed."""
    models = [*sorted(set(map(model_name, devices))), model_name(_cpu_model())]
    return " + ".join(models)


def page_faults() -> int:
    """The minor page faults of this process so far. Always 0 on Windows."""
    if sys.platform == "win32":
        return 0
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


class LoadMeter:
    """The share of the machine's processor time that other processes have taken since its start.

    Linux alone tells. Our own finished children are not others, and stolen time is.
    """

    def __init__(self) -> None:
        self._start, self._ticks = time.monotonic(), self._read()

    def share(self) -> float | None:
        then, now = self._ticks, self._read()
        if not (then and now) or time.monotonic() - self._start < _SHORTEST_LOAD_S:
            return None
        others, whole = now[0] - then[0], now[1] - then[1]
        return round(min(max(others / whole, 0), 1), 2) if whole > 0 else None

    @staticmethod
    def _read() -> tuple[float, float] | None:
        try:
            with open("/proc/stat", "rb") as file:
                ticks = [int(field) for field in file.readline().split()[1:9]]
            idle = ticks[3] + ticks[4]
        except (OSError, ValueError, IndexError):
            return None
        own = sum(os.times()[:4]) * os.sysconf("SC_CLK_TCK")
        return sum(ticks) - idle - own, sum(ticks)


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
