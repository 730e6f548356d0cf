"""Counts compiles, and passes on JAX's own reason for a retrace."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any
from unittest.mock import patch

import jax
from jax._src.interpreters import partial_eval

from pytest_halprof.backend_api import Recorder

_COMPILE = "/jax/core/compile/backend_compile_duration"
_OPTION = "jax_explain_cache_misses"
# That option also turns the notes of the cache on disk into warnings.
_LOGGERS = "jax._src.interpreters.partial_eval", "jax._src.compiler", "jax._src.compilation_cache"
_OF_THE_OPTION = (
    "TRACING CACHE MISS",
    "PERSISTENT COMPILATION CACHE MISS",
    "Not writing persistent",
)
_FUNCTION = re.compile(
    r"(?:  for |function:\n\s+)(\S+)(?: id=\d+)? defined at (.+):(\d+)\n(.+)", re.S
)
_NO_REASON = "cache miss explanation unavailable"
_STATIC = "JAX finds no other shape, type or setting, so look for a static argument's new value."
_KIND, _LONGEST = 40, 300
_LAST_RANK = 5


class Retraces:
    def __init__(self, recorder: Recorder, hears: Callable[[], bool]) -> None:
        self._recorder, self._hears = recorder, hears
        self._reasons: dict[tuple[str, str], str] = {}
        """The first of each kind, for each function. Later ones differ only in their values."""
        self._is_wanted_by_user = False

    @contextmanager
    def watched(self) -> Iterator[None]:
        self._is_wanted_by_user = getattr(jax.config, _OPTION)
        with ExitStack() as undo:
            jax.monitoring.register_event_duration_secs_listener(listener := self._on_event)
            undo.callback(_unregister, listener)
            for logger in map(logging.getLogger, _LOGGERS):
                logger.addFilter(self._on_record)
                undo.callback(logger.removeFilter, self._on_record)
            if not self._is_wanted_by_user:
                jax.config.update(_OPTION, True)
                undo.callback(jax.config.update, _OPTION, False)
                compare = partial(_compare_keys, partial_eval.diff_tracing_cache_keys)
                undo.enter_context(patch.object(partial_eval, "diff_tracing_cache_keys", compare))
            yield

    def _on_event(self, event: str, seconds: float, **details: Any) -> None:
        if event == _COMPILE and self._hears():
            self._recorder.count("compiles")

    def _on_record(self, record: logging.LogRecord) -> bool:
        """Returns whether the user is to see it."""
        text = str(record.msg)
        if record.levelno != logging.WARNING or not text.startswith(_OF_THE_OPTION):
            return True
        if self._hears() and (found := _FUNCTION.search(text)):
            name, file, line, reason = found.groups()
            function = f"{name} ({os.path.basename(file)}:{line})"
            reason = " ".join(reason.rpartition("previous key:")[2].split()).removeprefix("but ")
            kind = function, re.sub(r"\d+", "", reason)[:_KIND]
            reason = self._reasons.setdefault(kind, reason[:_LONGEST])
            reason = _STATIC if reason == _NO_REASON else f"JAX says: {reason}"
            self._recorder.warn("recompile", f"{function} was traced again. {reason}")
        return bool(self._is_wanted_by_user)


def _compare_keys(real: Callable[..., Any], *keys: Any) -> Any:
    """JAX compares the user's values to explain a retrace, and the user did not ask for that."""
    try:
        return real(*keys)
    except Exception as error:
        return _LAST_RANK, 0, f"it cannot compare the two calls: {error}"


def _unregister(listener: Callable[..., None]) -> None:
    with suppress(AssertionError, ValueError):  # The call may have cleared all listeners.
        jax.monitoring.unregister_event_duration_listener(listener)
