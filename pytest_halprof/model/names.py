"""How funcs, slots and tests are identified and matched."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Literal

Direction = Literal["to_device", "to_host"]
Kind = Literal["func", "kernel", "to_device", "to_host", "wall"]
DIRECTIONS: tuple[Direction, ...] = ("to_device", "to_host")

TOTAL = "<total>"
UNNAMED = "<temp>"
REGION = "region"
"""Stands for the module in a region's func id."""
_INDEX = re.compile(r"(?<![^\s._/\[])\d+(?![^\s._/\]])")
_INLINE_REDUCTION = re.compile(r"((saturating_)?sum|product|m(ax|in)imum|argm(ax|in))(#\d+)?")


def func_id(module: str, qualname: str) -> str:
    return f"{module}:{qualname}"


def func_spellings(identity: str) -> tuple[str, str, str]:
    """The ways to write a func's name, shortest first."""
    module, _, qualname = identity.partition(":")
    short = qualname.rpartition("<locals>.")[2]
    return short, f"{module}.{short}", f"{module}.{qualname}"


def without_rank(identity: str) -> str:
    """Python functions that share a qualified name are `f`, `f#2` and so on, and all answer to `f`.

    Halide's `level#2` and PyTorch's `Net#2` answer only to themselves.
    """
    is_a_librarys = re.match(r"(halide|torch)[.:]", identity)
    return identity if is_a_librarys else re.sub(r"#\d+$", "", identity)


def folded(name: str) -> str:
    """`layers.3.mlp` and its like become `layers.*.mlp`, and `step 7` becomes `step *`."""
    return _INDEX.sub("*", name)


def is_func_named(identity: str, pattern: str) -> bool:
    names = {identity, without_rank(identity)}
    return any(matches(pattern, *func_spellings(name)) for name in names)


def inline_reductions_beside(identity: str, others: Iterable[str]) -> list[str]:
    """The funcs that `hl.sum` and the like made in this Halide Func's pipeline."""
    module, _, name = identity.partition(":")
    if module.partition(".")[0] != "halide" or name.startswith("pipeline "):
        return []
    names = (other.removeprefix(f"{module}:") for other in others)
    return list(filter(_INLINE_REDUCTION.fullmatch, names))


def matches(pattern: str, short: str, *qualified: str) -> bool:
    """Qualified names are tried only for a dotted pattern: `blur*` is not all of blur.py."""
    names = (short, *qualified) if "." in pattern else (short,)
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def split_test_id(test_id: str) -> tuple[str, str]:
    """The module's path, and the test's name within it."""
    module, _, name = test_id.partition("::")
    return module, name
