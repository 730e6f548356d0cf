"""Keeps the Python functions that a captured CUDA graph runs each time it is launched."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache

from pytest_halprof.virtual_gpu import runtime

_LAUNCH_FAILED = 719

_tasks: dict[int, list[Callable[[], object]]] = {}
_this_thread = threading.local()


def run_or_record(stream: int, task: Callable[[], object]) -> None:
    if runtime.quick_library().virtual_gpu_capture_of(stream):
        record(stream, task)
    else:
        task()


def record(stream: int, task: Callable[[], object]) -> None:
    """`stream` is being captured."""
    library = runtime.library()
    _connect()
    graph = library.virtual_gpu_capture_of(stream)
    if graph not in _tasks:
        for dead in [other for other in list(_tasks) if not library.virtual_gpu_has_graph(other)]:
            _tasks.pop(dead, None)
    tasks = _tasks.setdefault(graph, [])
    tasks.append(task)
    library.virtual_gpu_add_task(stream, len(tasks) - 1)


def tasks_so_far(stream: int) -> int:
    return len(_tasks.get(runtime.library().virtual_gpu_capture_of(stream), ()))


def raise_if_a_task_failed() -> None:
    """An exception cannot pass through the runtime, so a launch that failed asks for it."""
    if (error := vars(_this_thread).pop("error", None)) is not None:
        runtime.library().cudaGetLastError()
        raise error


def _run(graph: int, number: int) -> int:
    try:
        _tasks[graph][number]()
    except BaseException as error:
        _this_thread.error = error
        return _LAUNCH_FAILED
    return 0


@cache
def _connect() -> object:
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int64)(_run)
    place = ctypes.c_void_p.in_dll(runtime.library(), "virtual_gpu_run_task")
    place.value = ctypes.cast(callback, ctypes.c_void_p).value
    return callback
