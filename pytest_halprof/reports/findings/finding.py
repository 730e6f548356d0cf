"""One thing that a check has found."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from pytest_halprof.model.measured import Site
from pytest_halprof.model.results import Cause

_MOST_LINES = 4
_INSTALLED = re.compile(r".*[/\\](site|dist)-packages[/\\]")


class Finding(NamedTuple):
    what: str
    figures: str = ""
    place: str = ""
    """Such as `in decode (model.py:42)`."""
    causes: Sequence[Sequence[str]] = ()
    """Lists of lines, each with the weightiest first."""
    notes: Sequence[str] = ()
    sources: frozenset[Hashable] = frozenset()
    """The call paths behind it, which another finding may share."""

    @property
    def sentence(self) -> str:
        return ", ".join(filter(None, (self.subject, self.place)))

    @property
    def subject(self) -> str:
        return f"{self.what}: {self.figures}" if self.figures else self.what


def sources_of(causes: Sequence[Cause]) -> frozenset[Hashable]:
    return frozenset((cause.steps, cause.starts, cause.ends) for cause in causes)


def place_of(causes: Sequence[Cause]) -> str:
    """Where the first leaves the baseline's paths. If it does not, the line that did the work."""
    for cause in causes[:1]:
        # A library that calls a new hook or callback has not changed.
        calls_back = _is_installed(cause.starts) and not _is_installed(cause.ends)
        if cause.starts and (cause.baseline == 0 or len(cause.starts) > 1) and not calls_back:
            return place_in(cause.steps[0], cause.starts)
        return place_in(cause.steps[-1], cause.ends)
    return ""


def place_in(func: str | None, sites: Sequence[Site]) -> str:
    if not sites:
        return f"in {func}" if func else ""
    lines = lines_of(sites)
    return f"in {func} ({lines})" if func else f"at {lines}"


def lines_of(sites: Sequence[Site]) -> str:
    """Those in the first site's file."""
    lines = [str(site.line) for site in sites if site.file == sites[0].file]
    more = ["..."] * (len(lines) > _MOST_LINES)
    return f"{_INSTALLED.sub('', sites[0].file)}:{', '.join(lines[:_MOST_LINES] + more)}"


def _is_installed(sites: Sequence[Site]) -> bool:
    return any(_INSTALLED.match(site.file) for site in sites)
