"""What the rest of the package may use of the Halide back end."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import halide as hl
import numpy

from pytest_halprof.backend_api import Backend, HookError, SelfTest
from pytest_halprof.backend_api.extended import ExtendedRecorder
from pytest_halprof.backends.halide.apis import APIS
from pytest_halprof.backends.halide.memory import memory_of

__all__ = ["create", "memory_of", "self_tests"]

_LENGTH = 1024


def create(recorder: ExtendedRecorder) -> Backend:
    try:
        from pytest_halprof.backends.halide.backend import HalideBackend

        return HalideBackend(recorder)
    except (AttributeError, KeyError) as error:
        raise HookError(
            f"This Halide cannot be profiled ({error}). Install Halide 19 or later."
        ) from None


def self_tests() -> Iterator[SelfTest]:
    for api in APIS:
        if _is_usable(api):
            yield SelfTest(api.feature, 4 * _LENGTH, partial(_double, api.target), launches=0)


@cache  # Asking twice about an interface that is missing crashes Halide.
def _is_usable(api: Any) -> bool:
    try:
        return bool(hl.host_supports_target_device(api.target))
    except (AttributeError, hl.HalideError):
        return False


def _double(target: Any) -> None:
    numbers = numpy.arange(_LENGTH, dtype=numpy.int32)
    source, twice, x = hl.Buffer(numbers), hl.Func("twice"), hl.Var("x")
    twice[x] = 2 * source[x]
    doubled = twice.gpu_tile(x, hl.Var("thread"), 16).realize([_LENGTH], target)
    if not (numpy.asarray(doubled) == 2 * numbers).all():
        raise RuntimeError("a test kernel gave wrong results")
