"""This package may be installed, or be run from its source tree."""

from functools import cache
from importlib import metadata

PACKAGE = "pytest-halprof"


@cache
def own_version() -> str:
    try:
        return metadata.version(PACKAGE)
    except metadata.PackageNotFoundError:
        return "(not installed)"


def plugin_arguments() -> list[str]:
    """pytest finds only an installed plugin by itself."""
    is_found = metadata.entry_points(group="pytest11", name="halprof")
    return [] if is_found else ["-p", "pytest_halprof.plugin"]
