"""Parses the command line. Exit status: 0 fine, 1 a regression or failure, 2 bad input."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from pytest_halprof.errors import HalprofError
from pytest_halprof.text import printable, printable_lines


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = _parser()
    # What follows these commands is pytest's, and argparse would reorder it.
    if arguments[:1] in (["update"], ["prune"]) and not {"-h", "--help"} & set(arguments):
        return _run_pytest(arguments[0], arguments[1:])
    options = _parse(parser, arguments)
    try:
        text, status = _report(options)
    except HalprofError as error:
        if output := getattr(error, "output", ""):
            print(printable_lines(output), file=sys.stderr)
        print(f"halprof: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    _print(text)
    return status


def _parse(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    if arguments[:1] != ["against"]:
        return parser.parse_args(arguments)
    # Our options may stand anywhere. The first other word is the ref, and the rest are pytest's.
    ours = argparse.ArgumentParser(prog="halprof against", add_help=False, allow_abbrev=False)
    _add_against_options(ours)
    options, rest = ours.parse_known_args(arguments[1:])
    asks_for_help = {"-h", "--help"} & set(rest)
    if not asks_for_help and (not rest or rest[0].startswith("-")):
        parser.error("against needs a GIT_REF, before any arguments for pytest")
    ref = parser.parse_args(["against", *(asks_for_help or rest[:1])]).ref
    vars(options).update(command="against", ref=ref, pytest_args=rest[1:])
    return options


def _add_gate_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tolerance", metavar="PERCENT", help="as --halprof-tolerance")
    parser.add_argument("--fail-on", metavar="LIST", help="as --halprof-fail-on")


def _add_against_options(parser: argparse.ArgumentParser) -> None:
    _add_gate_options(parser)
    parser.add_argument("--build", metavar="COMMAND", help="first run this in the copy of the ref")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="halprof", description="GPU performance as a test.")
    parser.add_argument("--version", action="version", version=version("pytest-halprof"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    update = command("update", "record baselines: the same as pytest --halprof-update")
    update.add_argument("pytest_args", nargs="*", help="passed on to pytest")
    show = command("show", "print a results file, a baseline file or a folder of baselines")
    show.add_argument("path", nargs="?", type=Path, help="default: the nearest .halprof folder")
    compare = command("compare", "compare two runs; exit 1 if B has regressed")
    compare.add_argument("before", metavar="A", type=Path, help="results, or a baseline folder")
    compare.add_argument("after", metavar="B", type=Path, help="results")
    _add_gate_options(compare)
    against = command("against", "measure a git ref and the working tree; exit 1 on a regression")
    against.add_argument("ref", metavar="GIT_REF", help="a branch, tag or commit")
    against.add_argument("pytest_args", nargs="*", help="passed on to pytest")
    _add_against_options(against)
    prune = command("prune", "remove the baselines of tests that no longer exist")
    prune.add_argument("--dry-run", action="store_true", help="only list them")
    prune.add_argument("pytest_args", nargs="*", help="passed on to pytest")
    command("doctor", "try each back end and device; exit 1 if none works")
    return parser


def _run_pytest(command: str, arguments: list[str]) -> int:
    import pytest

    if command == "update":
        return int(pytest.main(["--halprof-update", *arguments]))
    rest = ["--dry-run-prune" if argument == "--dry-run" else argument for argument in arguments]
    plugin = "pytest_halprof.integration.prune"
    return int(pytest.main(["-p", plugin, "--collect-only", "-qqq", *rest]))


def _report(options: argparse.Namespace) -> tuple[str, int]:
    if options.command == "doctor":
        from pytest_halprof.cli.doctor import doctor

        return doctor()
    if options.command == "show":
        from pytest_halprof.cli.show import show

        return show(options.path), 0
    if options.command == "against":
        from pytest_halprof.cli.against import against

        given = {"tolerance": options.tolerance, "fail-on": options.fail_on}
        flags = [f"--halprof-{name}={value}" for name, value in given.items() if value is not None]
        return against(options.ref, [*flags, *options.pytest_args], options.build)
    from pytest_halprof.cli.compare import compare_files

    return compare_files(options.before, options.after, options.tolerance, options.fail_on)


def _print(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # As in `halprof show | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
