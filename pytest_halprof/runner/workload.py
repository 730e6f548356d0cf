"""The callable under test, with its arguments, setup and teardown."""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinFunctionType, MethodType
from typing import Any, cast

from pytest_halprof.errors import UsageError

__tracebackhide__ = True

Call = partial[Any]
_WRAP_ASYNC = "Pass a plain function that runs it, such as lambda: asyncio.run(...)."
_WRAP_GENERATOR = "Pass a plain function that consumes it, such as lambda: list(...)."


@dataclass(frozen=True)
class Workload:
    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    setup: Callable[[], Any] | None = None
    teardown: Callable[..., object] | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UsageError(
                f"halprof needs a callable, not a {type(self.function).__name__}. Pass the "
                "function and its arguments apart: halprof(blur, image), not halprof(blur(image))."
            )
        if not isinstance(self.args, tuple | list):
            raise UsageError(
                f"args must be a tuple, not a {type(self.args).__name__}. Write args=(value,)."
            )
        if not isinstance(self.kwargs, Mapping):
            raise UsageError(f"kwargs must be a dict, not a {type(self.kwargs).__name__}.")
        _require_plain(self.function, "The measured callable")
        for name, hook in (("setup", self.setup), ("teardown", self.teardown)):
            if hook is not None and not callable(hook):
                raise UsageError(f"{name} must be a callable, not a {type(hook).__name__}.")
            _require_plain(hook, name)

    @property
    def target(self) -> object:
        """What the user means by the callable: inside any partial."""
        return _unwrapped(self.function)

    def run(self, around: Callable[[Call], Any] = operator.call) -> Any:
        """One round. `around` makes the call, between setup and teardown."""
        args, kwargs = self._arguments()
        try:
            result = around(partial(_looked_up_again(self.function), *args, **kwargs))
        except BaseException:
            # The pipeline's own exception is the one to show.
            with suppress(Exception):
                self._tear_down(args, kwargs)
            raise
        self._tear_down(args, kwargs)
        if inspect.iscoroutine(result):
            result.close()
            raise UsageError(f"The measured callable only returned a coroutine. {_WRAP_ASYNC}")
        return result

    def _arguments(self) -> tuple[Sequence[Any], Mapping[str, Any]]:
        made = None if self.setup is None else self.setup()
        if made is None:
            return self.args, self.kwargs
        match made:
            case [tuple() | list() as args, Mapping() as kwargs]:
                if self.args or self.kwargs:
                    raise UsageError(
                        "setup returned arguments, but args or kwargs were given too. Use one."
                    )
                return args, kwargs
        raise UsageError(
            f"setup returned a {type(made).__name__}. It must return None or (args, kwargs), "
            "such as ((image,), {})."
        )

    def _tear_down(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if self.teardown is not None:
            self.teardown(*args, **kwargs)


def _unwrapped(function: object) -> object:
    while isinstance(function, partial):
        function = function.func
    return function


def _looked_up_again(function: Callable[..., Any]) -> Callable[..., Any]:
    """A method of an extension's class, such as `output.realize`, was bound before our hooks."""
    if type(function) is partial:
        return partial(_looked_up_again(function.func), *function.args, **function.keywords)
    if type(function) is MethodType and type(function.__func__) is BuiltinFunctionType:
        hook = getattr(type(function.__self__), function.__name__, None)
        if getattr(hook, "__wrapped__", None) is function.__func__:
            return MethodType(cast(Callable[..., Any], hook), function.__self__)
    return function


def _require_plain(function: object, what: str) -> None:
    inner = _unwrapped(function)
    for candidate in (inner, inspect.getattr_static(type(inner), "__call__", None)):
        if inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate):
            raise UsageError(f"{what} is an `async def`, so calling it runs nothing. {_WRAP_ASYNC}")
        if inspect.isgeneratorfunction(candidate):
            raise UsageError(
                f"{what} is a generator function, so calling it runs nothing. {_WRAP_GENERATOR}"
            )
