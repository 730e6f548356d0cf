"""`halprof run`: profiles a script once."""

import os
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from msgspec.structs import replace

from pytest_halprof.backends.registry import watch_for_libraries
from pytest_halprof.checks.evaluate import Subject, evaluate
from pytest_halprof.checks.policy import Policy
from pytest_halprof.errors import UsageError
from pytest_halprof.model.measured import warning_fields, warnings_of
from pytest_halprof.model.results import RESULTS_FORMAT, Results
from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.workload import Workload
from pytest_halprof.text import storable

_MOST_EVENTS = 100_000
_COLD = "This is one cold run, so its times include imports and compilation."


def run_script(script: str, arguments: Sequence[str]) -> tuple[Results, int]:
    """Returns its profile and its exit status. What it raises is printed as Python would."""
    path = Path(os.path.abspath(script))
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise UsageError(f"There is no script to read at {script}. Name a Python file.")
    root = Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent
    watch_for_libraries()
    sys.argv[:] = [script, *arguments]
    sys.path[: 0 if sys.flags.safe_path else 1] = [os.path.dirname(os.path.realpath(path))]
    process, workload = os.getpid(), Workload(_exit_status, (str(path),))
    with Measurement(workload, Plan(1, 0), root, most_events=_MOST_EVENTS) as measurement:
        profile, status = measurement.sample(), measurement.result
    if os.getpid() != process:  # A child that the script has forked.
        sys.exit(status)
    measured = replace(profile, **warning_fields({**warnings_of(profile), _COLD: "single-run"}))
    subject = Subject(storable(script), has_passed=not status)
    profile = evaluate(subject, measured, (), Policy(muted=("no-device",)))
    return Results(RESULTS_FORMAT, (profile,)), status or int(bool(profile.errors))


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
