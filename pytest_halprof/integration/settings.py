"""The flags and ini keys, checked."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_halprof.errors import UsageError
from pytest_halprof.gate.policy import Policy, parse_fail_on
from pytest_halprof.gate.store import BASELINE_FILES, DEFAULT_FOLDER
from pytest_halprof.integration.project import project_root
from pytest_halprof.model.checks import DEFAULT, DEFAULT_TOLERANCE, STRICT
from pytest_halprof.text import storable
from pytest_halprof.units import parse_tolerance


@dataclass(frozen=True)
class Settings:
    root: Path
    folder: Path
    machine: str | None
    tolerance: float
    policy: Policy
    json: Path | None
    packages: tuple[str, ...]
    update_flags: tuple[str, ...]
    """The flags that an update needs in order to write the baseline that this run reads."""


ADJUST_SETTINGS: pytest.StashKey[Callable[[Settings], Settings]] = pytest.StashKey()
"""For a `halprof` command that runs pytest for a purpose of its own."""


def read_settings(config: pytest.Config) -> Settings:
    def setting(name: str) -> tuple[Any, str]:
        flag = config.getoption(f"halprof_{name}")
        if flag is not None:
            return flag, f"--halprof-{name.replace('_', '-')}"
        try:
            return config.getini(f"halprof_{name}") or None, f"halprof_{name}"
        except (TypeError, ValueError, pytest.UsageError) as error:
            raise UsageError(f"halprof_{name} has a wrong value: {error}") from None

    def text(name: str) -> tuple[str | None, str]:
        value, what = setting(name)
        if isinstance(value, list) and name == "fail_on":
            value = ",".join(map(str, value))
        if value is not None and not str(value).strip():
            raise UsageError(f"{what} is empty. Give it a value, or leave it out.")
        return None if value is None else str(value), what

    def path(name: str) -> Path | None:
        value, what = text(name)
        base = config.invocation_params.dir if what.startswith("--") else root
        return None if value is None else Path(os.path.abspath(base / os.path.expanduser(value)))

    root = project_root(config)
    checks, what = text("fail_on")
    fail_on = frozenset(DEFAULT) if checks is None else parse_fail_on(checks, what)
    tolerance, what = text("tolerance")
    machine = text("machine")[0]
    settings = Settings(
        root=root,
        folder=path("dir") or root / DEFAULT_FOLDER,
        machine=machine and storable(machine),
        tolerance=DEFAULT_TOLERANCE if tolerance is None else parse_tolerance(tolerance, what),
        policy=Policy(
            fail_on=fail_on.union(STRICT if setting("strict")[0] else ()),
            updating=config.getoption("halprof_update"),
            copies_only=bool(setting("copies_only")[0]),
        ),
        json=path("json"),
        packages=tuple(" ".join(config.getini("halprof_modules")).replace(",", " ").split()),
        update_flags=tuple(_update_flags(config)),
    )
    if settings.folder.exists() and not settings.folder.is_dir():
        raise UsageError(f"{settings.folder} is not a folder. Choose another with --halprof-dir.")
    if settings.json is not None:
        _require_writable(settings.json)
        if settings.json.is_relative_to(settings.folder) and settings.json.match(BASELINE_FILES):
            raise UsageError(f"{settings.json} is a baseline's name. Write the results elsewhere.")
    return config.stash[ADJUST_SETTINGS](settings) if ADJUST_SETTINGS in config.stash else settings


def _update_flags(config: pytest.Config) -> list[str]:
    values = {name: config.getoption(f"halprof_{name}") for name in ("dir", "machine", "tolerance")}
    flags = [f"--halprof-{name}={shlex.quote(value)}" for name, value in values.items() if value]
    return flags + ["--halprof-copies-only"] * bool(config.getoption("halprof_copies_only"))


def _require_writable(path: Path) -> None:
    folder = next(parent for parent in path.parents if os.path.exists(parent))
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"The results cannot be written to {path}. Name a file that can be.")
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file. Name one for --halprof-json.")
