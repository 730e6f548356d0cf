"""Thrust's sorts, along the last axis."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_halprof.virtual_gpu.cupy.libraries.host import Library, view


def redirect() -> None:
    module, library = vars(sys.modules["cupy.cuda.thrust"]), Library("Thrust", "cupy.cuda.stream")
    for function in (sort, argsort, lexsort):
        module[function.__name__] = library.launching(function)


def sort(dtype: Any, data: int, keys: int, shape: Sequence[int]) -> None:
    view(data, shape, dtype).sort(kind="stable")


def argsort(dtype: Any, indices: int, data: int, keys: int, shape: Sequence[int]) -> None:
    view(indices, shape, np.intp)[...] = view(data, shape, dtype).argsort(kind="stable")


def lexsort(dtype: Any, indices: int, keys: int, key_count: int, size: int) -> None:
    view(indices, (size,), np.intp)[...] = np.lexsort(view(keys, (key_count, size), dtype))
