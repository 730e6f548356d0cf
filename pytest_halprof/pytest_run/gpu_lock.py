"""Lets one worker at a time have a device."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_halprof.errors import FileError


class GpuLock:
    """A lock file that workers with the same name share. Without a name it never waits."""

    def __init__(self, name: str | None) -> None:
        self._path = Path(tempfile.gettempdir(), f"halprof-{name}.lock") if name else None
        self._is_held = False

    @contextmanager
    def hold(self) -> Iterator[None]:
        if self._path is None or self._is_held:
            yield
            return
        with _locked(self._path):
            self._is_held = True
            try:
                yield
            finally:
                self._is_held = False

    def remove(self) -> None:
        """Call this once no worker can take the lock again."""
        if self._path is not None:
            with suppress(OSError):
                self._path.unlink()


if sys.platform == "win32":
    from filelock import FileLock as _locked
else:
    import fcntl

    @contextmanager
    def _locked(path: Path) -> Iterator[None]:
        """Not flock: a child that a killed worker had forked would go on holding that."""
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError as error:
            raise FileError(
                f"Workers cannot share the GPU through {path}: {error.strerror}. "
                "Set TMPDIR to a local folder that they can write to."
            ) from None
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
