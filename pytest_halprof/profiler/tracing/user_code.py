"""Decides which code is the user's."""

import configparser
import json
import os
import re
import sys
import sysconfig
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from pytest_halprof.profiler.discovery import installed

_NEVER = {"pytest_halprof", "pytest", "_pytest", "pluggy", "numpy"}
_STANDARD_LIBRARY = Path(os.path.realpath(sysconfig.get_path("stdlib")))
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_INTERACTIVE = re.compile(r"^<(stdin|i?python-input-)|ipykernel_\d+[/\\]")
# Scripts, and the finders by which editable installs point at the source.
_NO_PACKAGE = re.compile(r"\.\.|_.*editable")


class UserCode:
    """Files under `root` outside any environment, the project's distribution, and `packages`."""

    def __init__(self, root: Path, packages: Iterable[str] = ()) -> None:
        self._root = Path(os.path.realpath(root))
        self._device_libraries = {spec.library for spec in installed().packages}
        homes = (spec.adapter.rpartition(".")[0] or spec.adapter for spec in installed().packages)
        self._backends = tuple(f"{home}." for home in homes)
        self._never = _NEVER | self._device_libraries
        self._prefixes = tuple(f"{name}." for name in (*packages, *_project_packages(self._root)))

    def includes(self, filename: str, module: str) -> bool:
        if module == "__main__" and _INTERACTIVE.search(filename):
            return True
        if not self.is_package(filename, module):
            return False
        return f"{module}.".startswith(self._prefixes) or _is_project_file(filename, self._root)

    def is_package(self, filename: str, module: str) -> bool:
        """Whether it is the user's code or an installed package's, and not what all runs share."""
        # "<string>" and the like: generated code, such as a dataclass's methods.
        if filename.startswith("<") or module.partition(".")[0] in self._never:
            return False
        return not _is_standard_library(filename)

    def is_device_library(self, module: str) -> bool:
        return module.partition(".")[0] in self._device_libraries

    def is_backend(self, module: str) -> bool:
        return f"{module}.".startswith(self._backends)

    def display_path(self, filename: str) -> str:
        if _INTERACTIVE.search(filename):
            with suppress(KeyError, AttributeError, TypeError):  # No IPython, or an old one.
                shell = sys.modules["IPython"].get_ipython()
                return str(shell.compile.format_code_name(filename)[1])  # Such as In[2].
            return os.path.basename(filename)
        path = _real_path(filename)
        return (
            path.relative_to(self._root) if path.is_relative_to(self._root) else path
        ).as_posix()


@cache
def _real_path(filename: str) -> Path:
    return Path(os.path.realpath(filename))


@cache
def _is_standard_library(filename: str) -> bool:
    path = _real_path(filename)
    return path.is_relative_to(_STANDARD_LIBRARY) and not _PACKAGE_FOLDERS & set(path.parts)


@cache
def _is_project_file(filename: str, root: Path) -> bool:
    path = _real_path(filename)
    # Cython gives its frames relative names, which would resolve to the working directory.
    if not path.is_relative_to(root) or not (os.path.isabs(filename) or path.exists()):
        return False
    folders = [root / folder for folder in path.relative_to(root).parents[:-1]]
    return not any(map(is_environment, folders))


def is_environment(folder: Path) -> bool:
    markers = ("pyvenv.cfg", "conda-meta")
    return folder.name in _PACKAGE_FOLDERS or any((folder / name).exists() for name in markers)


@cache
def _project_packages(root: Path) -> frozenset[str]:
    """The top-level packages of the root project, when it is installed outside its checkout."""
    return installed_packages([root])


def installed_packages(roots: Sequence[Path], within: Path | None = None) -> frozenset[str]:
    """Of the projects in `roots`, and of any that was installed from a folder in `within`."""

    def is_from_there(distribution: metadata.Distribution) -> bool:
        url = _origin(distribution)
        is_within = within is not None and url.startswith(f"{within.as_uri()}/")
        is_folder = not url.endswith((".whl", ".tar.gz", ".zip"))
        return url in (root.as_uri() for root in roots) or (is_within and is_folder)

    distributions = list(filter(is_from_there, metadata.distributions()))
    for name in (name for root in roots for name in _declared_names(root)):
        with suppress(metadata.PackageNotFoundError):
            distributions.append(metadata.distribution(name))
    return frozenset(
        file.parts[0].partition(".")[0]
        for distribution in distributions
        for file in distribution.files or ()
        if file.suffix in (".py", ".so", ".pyd") and not _NO_PACKAGE.match(file.parts[0])
    )


def _origin(distribution: metadata.Distribution) -> str:
    with suppress(ValueError, AttributeError):
        return str(json.loads(distribution.read_text("direct_url.json") or "{}").get("url"))
    return ""


def _declared_names(root: Path) -> list[str]:
    names = []
    with suppress(OSError, ValueError, AttributeError):
        settings = tomllib.loads((root / "pyproject.toml").read_text("utf-8-sig"))
        tables = settings.get("project", {}), settings.get("tool", {}).get("poetry", {})
        names += [table.get("name") for table in tables]
    with suppress(OSError, ValueError, configparser.Error):
        parser = configparser.ConfigParser(interpolation=None)
        parser.read(root / "setup.cfg", "utf-8-sig")
        names.append(parser.get("metadata", "name"))
    return [name for name in names if isinstance(name, str) and name]
