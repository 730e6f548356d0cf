"""Makes regions of the ranges that the user's code opens."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pytest_halprof.backend_api.extended import ExtendedRecorder, Variables

__tracebackhide__ = True

_RANGES = (
    ("torch.autograd.profiler", "record_function.__enter__", "record_function.__exit__"),
    ("torch.cuda.nvtx", "range_push", "range_pop"),
)


def watch_ranges(recorder: ExtendedRecorder) -> None:
    for module, push, pop in _RANGES:
        recorder.watch(module, push, partial(_push, recorder, module), sees_opaque=True)
        recorder.watch(module, pop, partial(_pop, recorder), sees_opaque=True)


@contextmanager
def _push(recorder: ExtendedRecorder, module: str, variables: Variables) -> Iterator[None]:
    given = variables()
    name = given["self"].name if "self" in given else given.get("msg")
    yield
    recorder.open_region(str(name), through=module)


@contextmanager
def _pop(recorder: ExtendedRecorder, variables: Variables) -> Iterator[None]:
    recorder.close_region()
    yield
