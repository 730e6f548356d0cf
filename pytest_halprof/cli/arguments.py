"""The `halprof` command's arguments."""

import argparse
from pathlib import Path

from pytest_halprof.installation import own_version

_REPORTS = {
    "markdown": "write a report for a pull request",
    "html": "write a page",
    "trace": "write a trace for Perfetto",
}
_REFS = {"against": "GIT_REF", "bisect": "GOOD_REF"}


def parse(arguments: list[str]) -> argparse.Namespace:
    """For `update` and `prune`, `pytest_args` is all that is not ours, in its order."""
    parser, (command, *rest) = _parser(), arguments or [""]
    if command in ("update", "prune") and not {"-h", "--help"} & set(rest):
        if command == "update" and any(word.partition("=")[0] == "--from" for word in rest):
            return _update_from_parser().parse_args(rest)
        return argparse.Namespace(command=command, pytest_args=rest)
    if command not in _REFS:
        return parser.parse_args(arguments)
    # Our options may stand anywhere. The first other word is the ref, and the rest are pytest's.
    ours = argparse.ArgumentParser(prog=f"halprof {command}", add_help=False, allow_abbrev=False)
    _add_against_options(ours)
    options, rest = ours.parse_known_args(rest)
    asks_for_help = {"-h", "--help"} & set(rest)
    if not asks_for_help and (not rest or rest[0].startswith("-")):
        parser.error(f"{command} needs a {_REFS[command]}, before any arguments for pytest")
    ref = parser.parse_args([command, *(asks_for_help or rest[:1])]).ref
    vars(options).update(command=command, ref=ref, pytest_args=rest[1:])
    return options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="halprof", description="GPU performance as a test.")
    parser.add_argument("--version", action="version", version=own_version())
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    update = command("update", "record baselines: the same as pytest --halprof-update")
    update.add_argument("pytest_args", nargs="*", help="passed on to pytest")
    _add_from(update)
    show = command("show", "print a results file, a Halide report, a baseline or a folder of them")
    show.add_argument("path", nargs="?", type=Path, help="default: the nearest .halprof folder")
    _add_view_options(show)
    compare = command("compare", "compare two runs; exit 1 if B has regressed")
    compare.add_argument("before", metavar="A", type=Path, help="as B, or a baseline folder")
    compare.add_argument("after", metavar="B", type=Path, help="results, or a Halide report")
    _add_gate_options(compare)
    _add_view_options(compare)
    for name, summary in (
        ("against", "measure a git ref and the working tree; exit 1 on a regression"),
        ("bisect", "find the first commit that is worse than a git ref; exit 1 if there is one"),
    ):
        measuring = command(name, summary)
        measuring.add_argument("ref", metavar=_REFS[name], help="a branch, tag or commit")
        measuring.add_argument("pytest_args", nargs="*", help="passed on to pytest")
        _add_against_options(measuring)
    history = command("history", "list the commits at which a baseline's count or time changed")
    history.add_argument("test", metavar="TEST", nargs="?", help="a part of the tests' ids")
    history.add_argument("--dir", type=Path, help="default: the nearest .halprof folder")
    history.add_argument("--html", metavar="FILE", help="write a page that plots them")
    history.add_argument("-v", "--verbose", action="store_true", help="list every test and figure")
    run = command("run", "profile a script once, with no test")
    _add_report_options(run)
    run.add_argument("--json", metavar="FILE", help="write a results file")
    run.add_argument("--virtual-gpu", action="store_true", help="run its CUDA code on the CPU")
    run.add_argument("script", metavar="SCRIPT", nargs=argparse.PARSER, help="and its arguments")
    prune = command("prune", "remove the baselines of tests that no longer exist")
    prune.add_argument("--dry-run", action="store_true", help="only list them")
    prune.add_argument("pytest_args", nargs="*", help="passed on to pytest")
    doctor = command("doctor", "try each back end and device; exit 1 if none works")
    text = "on an NVIDIA GPU, compare our counts and times with other tools'; exit 1 if they differ"
    doctor.add_argument("--verify", action="store_true", help=text)
    return parser


def _update_from_parser() -> argparse.ArgumentParser:
    """Few of pytest's options: one such as -k would seem to choose tests, and do nothing."""
    parser = argparse.ArgumentParser(prog="halprof update", allow_abbrev=False)
    parser.set_defaults(command="update-from", pytest_args=[])
    _add_from(parser)
    for flag, metavar in (
        ("--halprof-dir", "DIR"),
        ("--rootdir", "DIR"),
        ("--config-file", "FILE"),
    ):
        parser.add_argument(
            *["-c"] * (flag == "--config-file"),
            flag,
            metavar=metavar,
            dest="pytest_args",
            action="append",
            type=f"{flag}={{}}".format,
        )
    only = "--halprof-counts-only"
    parser.add_argument(
        only, "--halprof-copies-only", dest="pytest_args", action="append_const", const=only
    )
    return parser


def _add_from(parser: argparse.ArgumentParser) -> None:
    text = "accept these results files, and run no test"
    parser.add_argument(
        "--from", dest="results", metavar="FILE", nargs="+", action="extend", help=text
    )


def _add_gate_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tolerance", metavar="PERCENT", help="as --halprof-tolerance")
    parser.add_argument("--fail-on", metavar="LIST", help="as --halprof-fail-on")


def _add_against_options(parser: argparse.ArgumentParser) -> None:
    _add_gate_options(parser)
    parser.add_argument(
        "--build", metavar="COMMAND", help="first run this in each copy of a commit"
    )


def _add_report_options(parser: argparse.ArgumentParser) -> None:
    for name, text in _REPORTS.items():
        parser.add_argument(f"--{name}", metavar="FILE", help=text)
    parser.add_argument("-v", "--verbose", action="store_true", help="print every table and row")


def _add_view_options(parser: argparse.ArgumentParser) -> None:
    _add_report_options(parser)
    parser.add_argument("--github", action="store_true", help="write a job summary and annotations")
