"""How funcs, slots and tests are identified and matched."""

from fnmatch import fnmatchcase
from typing import Literal

Direction = Literal["to_device", "to_host"]
Kind = Literal["func", "kernel", "to_device", "to_host", "wall"]
DIRECTIONS: tuple[Direction, ...] = ("to_device", "to_host")

TOTAL = "<total>"
UNNAMED = "<temp>"


def func_id(module: str, qualname: str) -> str:
    return f"{module}:{qualname}"


def func_spellings(identity: str) -> tuple[str, str, str]:
    """The ways to write a func's name, shortest first."""
    module, _, qualname = identity.partition(":")
    short = qualname.rpartition("<locals>.")[2]
    return short, f"{module}.{short}", f"{module}.{qualname}"


def matches(pattern: str, short: str, *qualified: str) -> bool:
    """Qualified names are tried only for a dotted pattern: `blur*` is not all of blur.py."""
    names = (short, *qualified) if "." in pattern else (short,)
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def split_test_id(test_id: str) -> tuple[str, str]:
    """The module's path, and the test's name within it."""
    module, _, name = test_id.partition("::")
    return module, name
