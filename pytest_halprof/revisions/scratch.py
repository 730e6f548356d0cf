"""A temporary folder that goes even when a CI job is cancelled or its terminal is closed."""

import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_ENDINGS = [s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    # One that is ignored, as under nohup, stays so.
    endings = [ending for ending in _ENDINGS if signal.getsignal(ending) != signal.SIG_IGN]

    def ignore_endings() -> None:
        """A closed terminal sends SIGHUP twice, and the second must not stop the removal."""
        for ending in endings:
            signal.signal(ending, signal.SIG_IGN)

    def leave(number: int, frame: object) -> None:
        ignore_endings()
        sys.exit(128 + number)

    with ExitStack() as stack:
        for ending in endings:
            stack.callback(signal.signal, ending, signal.signal(ending, leave))
        folder = tempfile.TemporaryDirectory(prefix="halprof-", ignore_cleanup_errors=True)
        path = Path(stack.enter_context(folder)).resolve()
        stack.callback(ignore_endings)
        yield path
