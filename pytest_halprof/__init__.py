"""GPU performance as a pytest test.

PYTEST_DONT_REWRITE, or pytest warns when this package was imported before it started.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_halprof.errors import HalprofError
    from pytest_halprof.model.results import Profile, Slot
    from pytest_halprof.profiler.profiler import Profiler
    from pytest_halprof.pytest_run.fixture import Halprof

__all__ = ["Halprof", "HalprofError", "Profile", "Profiler", "Slot"]

# Every pytest run imports this package, so nothing is loaded until it is asked for.
_HOMES = {
    "Halprof": "pytest_run.fixture",
    "HalprofError": "errors",
    "Profile": "model.results",
    "Profiler": "profiler.profiler",
    "Slot": "model.results",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
