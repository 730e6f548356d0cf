from collections.abc import Callable
from typing import Any

from pytest_halprof.backend_api.extended import Clock, Launch
from pytest_halprof.profiler.thread_state import ThreadStates

class Relauncher:
    def __init__(
        self,
        clock: Clock,
        states: ThreadStates,
        acquire: Callable[[bool], bool],
        release: Callable[[], None],
        launches: list[Launch],
        otherwise: Callable[..., Any],
        wait_list_at: int,
        tiny_ns: int,
        /,
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
