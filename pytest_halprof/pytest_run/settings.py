"""The flags and ini keys, checked."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_halprof.checks.policy import Policy, parse_fail_on
from pytest_halprof.errors import UsageError
from pytest_halprof.model.timeline import EVENTS_FOR_ADVICE, MOST_EVENTS
from pytest_halprof.pytest_run.project import project_root, relative
from pytest_halprof.pytest_run.ranks import own_rank
from pytest_halprof.reports.files import FORMATS, ReportFiles
from pytest_halprof.reports.github import is_on_github
from pytest_halprof.storage.store import DEFAULT_FOLDER
from pytest_halprof.text import storable
from pytest_halprof.units import parse_tolerance
from pytest_halprof.virtual_gpu import DEVICE_NAME
from pytest_halprof.virtual_gpu.start import has_no_times

_GPU = re.compile(r"[0-9]{1,4}|(GPU|MIG)-[0-9A-Za-z/-]{1,60}")


@dataclass(frozen=True)
class Settings:
    root: Path
    invoked_in: str
    """Relative to the root, which a remote worker has elsewhere."""
    folder: Path
    machine: str | None
    policy: Policy
    reports: ReportFiles
    most_events: int
    github: bool
    gates_benchmarks: bool
    gates_all: bool
    gpus: tuple[str, ...]
    packages: tuple[str, ...]
    update_flags: tuple[str, ...]
    """The flags that an update needs in order to write the baseline that this run reads."""
    rank: int | None = None
    """Under torchrun."""
    always_reruns: bool = False
    """Whether to count each test a second time, for a comparison that is made elsewhere."""


ADJUST_SETTINGS: pytest.StashKey[Callable[[Settings], Settings]] = pytest.StashKey()
"""For a `halprof` command that runs pytest for a purpose of its own."""


def read_settings(config: pytest.Config) -> Settings:
    def setting(name: str) -> tuple[Any, str]:
        flag = config.getoption(f"halprof_{name}", None)
        if flag is not None:
            return flag, f"--halprof-{name.replace('_', '-')}"
        try:
            return config.getini(f"halprof_{name}") or None, f"halprof_{name}"
        except (TypeError, ValueError, pytest.UsageError) as error:
            raise UsageError(f"halprof_{name} has a wrong value: {error}") from None

    def text(name: str) -> tuple[str | None, str]:
        value, what = setting(name)
        if isinstance(value, list) and name in ("fail_on", "gpus"):
            value = ",".join(map(str, value))
        if value is not None and not str(value).strip():
            raise UsageError(f"{what} is empty. Give it a value, or leave it out.")
        return None if value is None else str(value), what

    def path(name: str) -> Path | None:
        value, what = text(name)
        base = config.invocation_params.dir if what.startswith("--") else root
        return None if value is None else Path(os.path.abspath(base / os.path.expanduser(value)))

    root = project_root(config)
    fail_on = parse_fail_on(*text("fail_on"), is_strict=bool(setting("strict")[0]))
    tolerance, what = text("tolerance")
    machine = text("machine")[0]
    reports = ReportFiles(**{name: str(file) for name in FORMATS if (file := path(name))})
    rank = own_rank()
    # Ranks must make equally many calls, and a sync of ours could block a send for good.
    untimed = f"the {DEVICE_NAME}" if has_no_times() else None if rank is None else "torchrun"
    settings = Settings(
        root=root,
        invoked_in=relative(config.invocation_params.dir, root),
        folder=path("dir") or root / DEFAULT_FOLDER,
        machine=machine and storable(machine),
        policy=Policy(
            fail_on=fail_on,
            tolerance=None if tolerance is None else parse_tolerance(tolerance, what),
            updating=config.getoption("halprof_update"),
            counts_only=bool(untimed or setting("counts_only")[0] or setting("copies_only")[0]),
            shows_times=not (untimed or setting("counts_only")[0]),
            untimed=untimed,
            keeps_results=reports.json is not None,
        ),
        reports=reports,
        most_events=MOST_EVENTS if reports.has_timelines else EVENTS_FOR_ADVICE,
        github=bool(setting("github")[0]) and is_on_github(),
        gates_benchmarks=bool(setting("benchmark")[0]),
        gates_all=bool(setting("all")[0]),
        gpus=_parse_gpus(*text("gpus")),
        packages=tuple(" ".join(config.getini("halprof_modules")).replace(",", " ").split()),
        update_flags=tuple(_update_flags(config)),
        rank=rank,
    )
    if rank is not None and getattr(config.option, "numprocesses", None):
        raise UsageError("Under torchrun, all ranks must run the same test at once. Leave out -n.")
    if settings.folder.exists() and not settings.folder.is_dir():
        raise UsageError(f"{settings.folder} is not a folder. Choose another with --halprof-dir.")
    return config.stash[ADJUST_SETTINGS](settings) if ADJUST_SETTINGS in config.stash else settings


def _update_flags(config: pytest.Config) -> list[str]:
    values = {name: config.getoption(f"halprof_{name}") for name in ("dir", "machine", "tolerance")}
    flags = [f"--halprof-{name}={shlex.quote(value)}" for name, value in values.items() if value]
    switches = [
        f"--halprof-{name}" for name in ("all", "counts-only", "copies-only", "virtual-gpu")
    ]
    return flags + [flag for flag in switches if config.getoption(flag)]


def _parse_gpus(text: str | None, what: str) -> tuple[str, ...]:
    gpus = tuple((text or "").replace(",", " ").split())
    if text is not None and not (gpus and all(map(_GPU.fullmatch, gpus))):
        raise UsageError(f"{what} must list GPUs by number or UUID, such as 0,1, not {text!r}.")
    return gpus
