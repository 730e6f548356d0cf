"""Where the project is, and what its tests are called, wherever pytest is started from."""

import os
from functools import cache
from pathlib import Path

import pytest

from pytest_halprof.storage.store import DEFAULT_FOLDER
from pytest_halprof.text import storable

_ROOT_MARKERS = (DEFAULT_FOLDER, "pytest.ini", "pyproject.toml", "setup.py", "setup.cfg", "tox.ini")


def project_root(config: pytest.Config) -> Path:
    """The rootdir if something pins it. Otherwise it would move with the command line."""
    if config.inipath or config.getoption("rootdir"):
        return config.rootpath
    start = config.invocation_params.dir
    targets = [os.path.abspath(start / arg.partition("::")[0]) for arg in config.args]
    common = Path(os.path.commonpath([t for t in targets if os.path.exists(t)] or [str(start)]))
    for folder in (common, *common.parents):
        if any((folder / name).exists() for name in _ROOT_MARKERS):
            return folder
        if (folder / ".git").exists():
            break
    return start if common.is_relative_to(start) else config.rootpath


def module_id(node: pytest.Item | pytest.Collector, root: Path) -> str:
    return _module_id(node.path, root)


@cache
def _module_id(file: Path, root: Path) -> str:
    for path, base in ((file, root), (file.resolve(), root.resolve())):
        if path.is_relative_to(base):
            return path.relative_to(base).as_posix()
    # Outside the project, as with --pyargs: its path within its package is what stays the same.
    package = file.parent
    while (package / "__init__.py").exists() and package != package.parent:
        package = package.parent
    return f"_external/{file.relative_to(package).as_posix()}"


def name_in_module(node: pytest.Item | pytest.Collector) -> str:
    """Built from the node's names, because plugins add to its node id."""
    chain = node.listchain()
    files = [index for index, link in enumerate(chain) if isinstance(link, pytest.File)]
    return "::".join(link.name for link in chain[max(files, default=len(chain) - 2) + 1 :])


def stable_id(item: pytest.Item, root: Path) -> str:
    return f"{module_id(item, root)}::{storable(name_in_module(item))}"


def relative(path: Path, start: Path) -> str:
    try:
        return os.path.relpath(path, start)
    except ValueError:  # On another drive.
        return str(path)
