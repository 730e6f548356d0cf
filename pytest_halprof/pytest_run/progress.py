"""A line under pytest's own, while a long measurement runs."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import pytest

from pytest_halprof.text import counted, printable

_FIRST_AFTER_S, _EVERY_S = 1.0, 0.5
# Scroll if this is the last row, save the cursor, and clear the row below. Then come back.
_BELOW, _BACK = "\x1bD\x1bM\x1b7\x1bD\r\x1b[K", "\x1b8"


class Progress:
    """Create it while pytest captures nothing. It is drawn between rounds, never during one."""

    def __init__(self, config: pytest.Config) -> None:
        self._terminal: int | None = None
        is_shared = config.getoption("capture", "no") not in ("fd", "sys")
        is_wanted = config.get_verbosity() >= 0 and os.environ.get("TERM", "dumb") != "dumb"
        if is_wanted and not is_shared and sys.stdout.isatty():
            terminal = self._terminal = os.dup(sys.stdout.fileno())
            config.add_cleanup(lambda: os.close(terminal))

    @contextmanager
    def of(self, name: str) -> Iterator[Callable[[int], None]]:
        """Gives a function that takes the number of rounds so far."""
        start = time.monotonic()
        due, is_drawn = start + _FIRST_AFTER_S, False

        def on_round(rounds: int) -> None:
            nonlocal due, is_drawn
            if self._terminal is not None and (now := time.monotonic()) >= due:
                due, is_drawn = now + _EVERY_S, True
                state = counted(rounds, "round") if rounds else "warming up"
                self._draw(f"halprof: {now - start:.0f} s, {state}: {name}")

        try:
            yield on_round
        finally:
            if is_drawn:
                self._draw("")

    def _draw(self, text: str) -> None:
        if self._terminal is not None:
            with suppress(OSError):
                room = (os.get_terminal_size(self._terminal).columns or 80) - 1
                shown = printable(text).encode("ascii", "backslashreplace").decode()[:room]
                os.write(self._terminal, f"{_BELOW}{shown}{_BACK}".encode())
