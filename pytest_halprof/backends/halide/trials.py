"""Wrong arguments abort a profiled pipeline that is not hooked, so the plain one goes first."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import halide as hl

__tracebackhide__ = True

Trial = Callable[[Callable[[], Any]], Any]
"""Makes the plain call, and notes how it ended."""


class Trials:
    def __init__(self) -> None:
        self._has_worked: WeakKeyDictionary[Any, dict[Hashable, bool]] = WeakKeyDictionary()

    def due(self, owner: Any, arguments: Iterable[Any], is_spare_call: bool) -> Trial | None:
        """For arguments that have failed, and for new ones if the call's profile is not needed."""
        has_worked, shapes = self._has_worked.setdefault(owner, {}), _shape(list(arguments))
        if has_worked.get(shapes, not is_spare_call):
            return None

        def trial(call: Callable[[], Any]) -> Any:
            has_worked[shapes] = False
            result = call()
            has_worked[shapes] = True
            return result

        return trial


def _shape(value: Any) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(map(_shape, value))
    if isinstance(value, hl.Buffer) and value.defined():
        return str(value.type()), *(value.dim(i).extent() for i in range(value.dimensions()))
    if hasattr(value, "__array_interface__"):
        return str(value.dtype), value.shape
    return value if isinstance(value, int) else None
