"""Makes regions of the ranges of the `nvtx` package, which serves every CUDA library."""

from collections.abc import Iterator
from contextlib import contextmanager

from pytest_halprof.backend_api.extended import ExtendedRecorder, Variables
from pytest_halprof.backend_api.patching import instance_attributes

MODULE = "nvtx.nvtx"


def watch_nvtx(recorder: ExtendedRecorder) -> None:
    @contextmanager
    def push(variables: Variables) -> Iterator[None]:
        given = variables()
        arguments = instance_attributes(given.get("self")).get("init_args", [given.get("message")])
        yield
        recorder.open_region(arguments[0] if type(arguments[0]) is str else "range", MODULE)

    @contextmanager
    def pop(variables: Variables) -> Iterator[None]:
        recorder.close_region()
        yield

    for name in ("annotate.__enter__", "push_range"):
        recorder.watch(MODULE, name, push, sees_opaque=True)
    for name in ("annotate.__exit__", "pop_range"):
        recorder.watch(MODULE, name, pop, sees_opaque=True)
