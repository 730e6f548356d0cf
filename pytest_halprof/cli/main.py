"""The `halprof` command. Exit status: 0 fine, 1 a regression or failure, 2 bad input."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from pytest_halprof.cli.arguments import parse
from pytest_halprof.cli.output import complain, emit
from pytest_halprof.errors import HalprofError
from pytest_halprof.installation import plugin_arguments
from pytest_halprof.reports.files import FORMATS, ReportFiles
from pytest_halprof.reports.view import View


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(list(sys.argv[1:] if argv is None else argv))
    if options.command in ("update", "update-from", "prune"):
        import pytest

        return int(pytest.main([*plugin_arguments(), *_pytest_arguments(options)]))
    try:
        if options.command == "run":
            from pytest_halprof.cli.run import run_script

            return run_script(options.script, _files(options), options.verbose, options.virtual_gpu)
        text, status = _report(options)
    except HalprofError as error:
        return complain(error)
    except KeyboardInterrupt:
        return 130
    emit(text)
    return status


def _pytest_arguments(options: Namespace) -> list[str]:
    arguments = options.pytest_args
    if options.command == "update":
        return ["--halprof-update", *arguments]
    if options.command == "update-from":
        files = [f"--accept-results={path}" for path in options.results]
        plugin = "pytest_halprof.cli.update_from"
        return ["-p", plugin, "--noconftest", "-s", *files, *arguments]
    rest = ["--dry-run-prune" if argument == "--dry-run" else argument for argument in arguments]
    return ["-p", "pytest_halprof.cli.prune", "--collect-only", "-qqq", *rest]


def _report(options: Namespace) -> tuple[str, int]:
    if options.command == "doctor" and options.verify:
        from pytest_halprof.cli.verify.compare import verify

        return verify()
    if options.command == "doctor":
        from pytest_halprof.cli.doctor import doctor

        return doctor()
    if options.command == "history":
        from pytest_halprof.cli.history import history

        return history(options.dir, options.test, _files(options), options.verbose), 0
    if options.command in ("against", "bisect"):
        from pytest_halprof.revisions.bisection import bisect
        from pytest_halprof.revisions.comparison import against

        given = {"tolerance": options.tolerance, "fail-on": options.fail_on}
        flags = [f"--halprof-{name}={value}" for name, value in given.items() if value is not None]
        measure = against if options.command == "against" else bisect
        return measure(options.ref, [*flags, *options.pytest_args], options.build)
    view = View(_files(options), options.verbose, Path.cwd() if options.github else None)
    if options.command == "show":
        from pytest_halprof.cli.show import show

        return show(options.path, view), 0
    from pytest_halprof.cli.compare import compare_files

    return compare_files(options.before, options.after, options.tolerance, options.fail_on, view)


def _files(options: Namespace) -> ReportFiles:
    paths = {name: getattr(options, name, None) for name in FORMATS}
    return ReportFiles(**{k: os.path.abspath(v) for k, v in paths.items() if v is not None})
