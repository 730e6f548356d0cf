"""The table that the benchmarks print."""

from typing import NamedTuple

from tabulate import tabulate


class Row(NamedTuple):
    what: str
    target: str
    ours: str
    theirs: str = ""


def rate(outcomes):
    if not outcomes:
        return "no runs"
    return f"{sum(outcomes) / len(outcomes):.1%} ({sum(outcomes)} of {len(outcomes)})"


def as_markdown(rows):
    return tabulate(rows, ("", "Target", "halprof", "pytest-benchmark"), tablefmt="github")
