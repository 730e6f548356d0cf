"""What pytest-xdist's controller tells its workers, so that they judge as it would."""

import os
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pytest

from pytest_halprof.errors import FileError, UsageError
from pytest_halprof.model.baseline import Entry
from pytest_halprof.pytest_run.gpu_lock import GpuLock
from pytest_halprof.pytest_run.project import project_root
from pytest_halprof.pytest_run.settings import Settings
from pytest_halprof.storage.store import Store

WORKER_INPUT = "halprof"
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_Baselines = Mapping[str, tuple[Entry, ...] | str]
"""Each module's entries, or why they cannot be read."""


class _WorkerInput(msgspec.Struct, forbid_unknown_fields=True):
    settings: Settings
    lock: str
    baselines: _Baselines | None = None
    """For a worker that has files of its own. xdist leaves out folders such as .halprof."""
    copy_of_root: str | None = None


class _SentStore(Store):
    def __init__(self, folder: Path, baselines: _Baselines) -> None:
        super().__init__(folder)
        self._baselines = baselines

    def read(self, module: str) -> tuple[Entry, ...]:
        entries = self._baselines.get(module, ())
        if isinstance(entries, str):
            raise FileError(entries)
        return entries


def read_worker_input(config: pytest.Config, text: bytes) -> tuple[Settings, Store, GpuLock]:
    try:
        given = msgspec.json.decode(text, type=_WorkerInput, dec_hook=lambda cls, raw: cls(raw))
    except msgspec.ValidationError as error:
        raise UsageError(
            f"This worker cannot read the controller's settings ({error}). Install the same "
            "version of pytest-halprof on both."
        ) from None
    settings = given.settings
    lock = GpuLock(None if settings.policy.untimed else given.lock)
    if given.baselines is None:
        return settings, Store(settings.folder), lock
    copy = given.copy_of_root and config.invocation_params.dir / given.copy_of_root
    settings = replace(settings, root=copy or project_root(config))
    return settings, _SentStore(settings.folder, given.baselines), lock


class Controller:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._run = secrets.token_hex(8)
        self._locks: set[str] = set()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        """A worker that replaces a dead one has its spec, and so its GPU."""
        on_host: Counter[str] = Counter()
        for spec in specs if self._settings.gpus else ():
            host = spec.ssh or (spec.socket or "").rpartition(":")[0] or spec.via or ""
            gpu = self._settings.gpus[on_host[host] % len(self._settings.gpus)]
            spec.env[_VISIBLE] = gpu if host else _among_visible(gpu)
            on_host[host] += 1

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        spec, settings = node.gateway.spec, self._settings
        gpu = spec.env[_VISIBLE] if settings.gpus else ""
        given = _WorkerInput(settings, f"{self._run}-{gpu.encode().hex()}")
        if not spec.popen or spec.chdir or spec.via:
            given.baselines = self._baselines
            if settings.root.resolve() in node.nodemanager.roots:
                given.copy_of_root = settings.root.resolve().name
        self._locks.add(given.lock)
        node.workerinput[WORKER_INPUT] = msgspec.json.encode(given, enc_hook=os.fspath)

    def pytest_unconfigure(self) -> None:
        for lock in self._locks:
            GpuLock(lock).remove()

    @cached_property
    def _baselines(self) -> _Baselines:
        baselines: dict[str, tuple[Entry, ...] | str] = {}
        for module in self._store.modules():
            try:
                baselines[module] = self._store.read(module)
            except FileError as error:
                baselines[module] = str(error)
        return baselines


def _among_visible(gpu: str) -> str:
    """A number counts within the GPUs that a scheduler has given to this job."""
    if _VISIBLE not in os.environ or not gpu.isdecimal():
        return gpu
    visible = os.environ[_VISIBLE].replace(",", " ").split()
    if int(gpu) >= len(visible):
        raise pytest.UsageError(
            f"--halprof-gpus has {gpu}, but {_VISIBLE} leaves only {len(visible)}. "
            "Count from 0 within those."
        )
    return visible[int(gpu)]
