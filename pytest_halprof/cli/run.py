"""`halprof run`: profiles a script once."""

import os
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from pytest_halprof.checks.evaluate import with_failed_test
from pytest_halprof.cli.output import complain, emit
from pytest_halprof.errors import UsageError
from pytest_halprof.model.results import RESULTS_FORMAT, Results
from pytest_halprof.profiler.profiler import Profiler
from pytest_halprof.reports.files import ReportFiles
from pytest_halprof.reports.lines import as_text
from pytest_halprof.reports.terminal import render_alone, terminal_width
from pytest_halprof.text import printable
from pytest_halprof.virtual_gpu import refusals, start


def run_script(argv: Sequence[str], files: ReportFiles, in_full: bool, is_virtual: bool) -> int:
    """Returns its exit status. The report goes to stderr, since stdout is the script's."""
    path, process, stream = Path(os.path.abspath(argv[0])), os.getpid(), sys.stderr
    files.check(path)
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise UsageError(f"There is no script to read at {argv[0]}. Name a Python file.")
    if is_virtual:
        start.install()
        start.require_a_library()
    sys.argv[:] = argv
    sys.path[: 0 if sys.flags.safe_path else 1] = [os.path.dirname(os.path.realpath(path))]
    with Profiler(
        argv[0], root="." if path.is_relative_to(Path.cwd()) else path.parent
    ) as profiler:
        status = _exit_status(str(path))
        if os.getpid() != process:  # A child that the script has forked.
            sys.exit(status)
    profile = with_failed_test(profiler.profile) if status else profiler.profile
    if stream.closed:  # By the script.
        stream = sys.stderr = open(2, "w", closefd=False)  # noqa: SIM115
    emit(as_text(render_alone(profile, terminal_width(stream), in_full)), stream)
    for what in refusals.take() if is_virtual else ():
        emit(printable(f"The virtual GPU could not run {what}."), stream)
    errors = files.write(Results(RESULTS_FORMAT, (profile,)))
    return max(map(complain, errors), default=status or int(bool(profile.errors)))


def _exit_status(path: str) -> int:
    # Not runpy, which would replace sys.argv[0], and the script's module before its exit handlers.
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = path
    try:
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(main))
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    finally:
        # As Python does at exit. A plain join would wait for ever for an idle thread pool.
        threading._shutdown()  # type: ignore[attr-defined]
    return 0
