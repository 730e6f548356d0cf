"""Finds the installed back ends by their entry points, without importing their libraries."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module, metadata
from typing import NamedTuple, cast

from pytest_halprof import backends
from pytest_halprof.backend_api import Adapter, BackendSpec, MemoryRange
from pytest_halprof.errors import HookError
from pytest_halprof.import_watch import ImportWatch, imported_library
from pytest_halprof.installation import PACKAGE

__tracebackhide__ = True

_GROUP = "halprof.backends"


class Installed(NamedTuple):
    packages: dict[BackendSpec, str]
    """The back ends that could be loaded, each with the package that it came from."""
    errors: list[str]


@cache
def installed() -> Installed:
    points, found = list(metadata.entry_points(group=_GROUP)), Installed({}, [])
    if not any(point.value.startswith(backends.__name__) for point in points):  # A source tree.
        packages = (module.name for module in pkgutil.iter_modules(backends.__path__))
        names = (n for n in packages if hasattr(import_module(f"{backends.__name__}.{n}"), "SPEC"))
        points += (metadata.EntryPoint(n, f"{backends.__name__}.{n}:SPEC", _GROUP) for n in names)
    for point in sorted(points, key=lambda p: (not p.value.startswith(backends.__name__), p.name)):
        package = point.dist.name if point.dist else PACKAGE
        try:
            spec = point.load()
            if not isinstance(spec, BackendSpec):
                raise TypeError(f"{point.value} is not a BackendSpec")
            for other, its_package in found.packages.items():
                if spec.name == other.name or spec.library == other.library:
                    raise ValueError(f"{its_package} has the same name or library")
            found.packages[spec] = package
        except Exception as error:
            found.errors.append(
                f"The back end {point.name!r} of the package {package} cannot be loaded "
                f"({type(error).__name__}: {error}). Upgrade or uninstall {package}."
            )
    return found


def require_all_loaded() -> None:
    """We cannot know which tests need one that is broken, so none may pass without it."""
    if errors := installed().errors:
        raise HookError(" ".join(errors))


@contextmanager
def adapter_of(spec: BackendSpec) -> Iterator[Adapter]:
    """Whatever goes wrong inside the block becomes a HookError that names the package."""
    package = installed().packages[spec]
    try:
        yield cast(Adapter, import_module(spec.adapter))
    except HookError as error:
        raise error if package == PACKAGE else HookError(f"{package}: {error}") from None
    except Exception as error:
        raise HookError(
            f"{spec.library} cannot be hooked: {error}. Upgrade {package}, or install a "
            f"release of {spec.library} that it supports."
        ) from None


def watch_for_libraries() -> ImportWatch:
    """Prepares for the libraries that can be hooked only while they are being imported."""
    specs = installed().packages
    watch = ImportWatch(
        {name: call for spec in specs for name, call in spec.after_import.items()},
        {name: call for spec in specs for name, call in spec.before_import.items()},
    )
    watch.start()
    return watch


def memory_finders() -> Iterator[Callable[[object], MemoryRange | None]]:
    """The `memory_of` of each library in use."""
    for spec in installed().packages:
        if imported_library(spec.library):
            # A failure is reported to the tests that use the library.
            with suppress(HookError), adapter_of(spec) as adapter:
                yield adapter.memory_of
