"""Thrust's sorts, along the last axis."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_halprof.virtual_gpu.cupy.libraries.host import Array, Library, view


def redirect() -> None:
    module, library = vars(sys.modules["cupy.cuda.thrust"]), Library("Thrust", "cupy.cuda.stream")
    for function in (sort, argsort, lexsort):
        module[function.__name__] = library.launching(function)


def sort(dtype: Any, data: int, keys: int, shape: Sequence[int], descending: bool = False) -> None:
    values = view(data, shape, dtype)
    values[...] = np.take_along_axis(values, _order(values, descending), -1)


def argsort(
    dtype: Any, indices: int, data: int, keys: int, shape: Sequence[int], descending: bool = False
) -> None:
    view(indices, shape, np.intp)[...] = _order(view(data, shape, dtype), descending)


def _order(values: Array, descending: bool) -> Array:
    """In either direction it is stable, and NaN comes last."""
    if descending:
        values = ~values if values.dtype.kind in "biu" else -values
    return values.argsort(kind="stable")


def lexsort(dtype: Any, indices: int, keys: int, key_count: int, size: int) -> None:
    view(indices, (size,), np.intp)[...] = np.lexsort(view(keys, (key_count, size), dtype))
