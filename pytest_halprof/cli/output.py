"""Prints to whatever the command's output is."""

import os
import sys
from typing import TextIO

from pytest_halprof.errors import HalprofError
from pytest_halprof.text import printable, printable_lines


def emit(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:  # As in `halprof show | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def complain(error: HalprofError) -> int:
    """Returns the exit status for bad input."""
    if output := getattr(error, "output", ""):
        emit(printable_lines(output), sys.stderr)
    emit(f"halprof: {printable(str(error))}", sys.stderr)
    return 2
