"""A program of the user's, and one run of it."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from pytest_halprof.errors import CommandError, UsageError
from pytest_halprof.text import printable, printable_lines
from pytest_halprof.units import format_time

__tracebackhide__ = True

Word = str | os.PathLike[str]
Completed = subprocess.CompletedProcess[str]
_SHOWN_CHARACTERS = 2000


@dataclass(frozen=True)
class Command:
    args: Sequence[Word]
    cwd: Word | None
    env: Mapping[str, str] | None
    timeout: float

    def __post_init__(self) -> None:
        words = self.args if isinstance(self.args, list | tuple) else ()
        if not words or not all(isinstance(word, str | os.PathLike) for word in words):
            raise UsageError(
                "halprof.command needs a list of strings or paths, such as ['./blur', '100']. "
                "No shell is used."
            )
        if self.env is not None and not isinstance(self.env, Mapping):
            raise UsageError(f"env must be a dict, not a {type(self.env).__name__}.")

    def run(self, **variables: str) -> Completed:
        # Into files, since a process that it leaves behind would keep a pipe open.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            status = self._wait_for(self._start(variables, stdout, stderr))
            done = Completed(self.args, status or 0, _text_of(stdout), _text_of(stderr))
        if status is None:
            limit = format_time(self.timeout)
            raise self.error(f"was stopped after {limit}. If it needs longer, set timeout=.", done)
        if status:
            raise self.error(f"{_how_it_ended(status)}.", done)
        return done

    def error(self, what_happened: str, done: Completed | None = None) -> CommandError:
        lines = [
            printable(f"`{shlex.join(os.fspath(word) for word in self.args)}` {what_happened}")
        ]
        for name in ("stdout", "stderr") if done else ():
            if output := getattr(done, name)[-_SHOWN_CHARACTERS:].rstrip():
                lines += f"Its {name} ends:", printable_lines(output)
        return CommandError("\n".join(lines))

    def _start(
        self, variables: Mapping[str, str], stdout: IO[bytes], stderr: IO[bytes]
    ) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                self.args,
                cwd=self.cwd,
                env={**(os.environ if self.env is None else self.env), **variables},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except (OSError, ValueError, TypeError) as error:
            raise self.error(f"cannot be started: {error}. Check its path, cwd and env.") from None

    def _wait_for(self, child: subprocess.Popen[bytes]) -> int | None:
        """Its exit status, or None if it had to be stopped."""
        try:
            return child.wait(self.timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if child.returncode is None:
                if sys.platform != "win32":
                    with suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)
                child.kill()
                child.wait()


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace").replace("\r\n", "\n")


def _how_it_ended(status: int) -> str:
    if status > 0:
        return f"failed with exit status {status}"
    return f"crashed with signal {-status} ({signal.strsignal(-status)})"
