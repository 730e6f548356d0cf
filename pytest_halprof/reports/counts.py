"""Counts in words, where they are no failure."""

from collections.abc import Iterator
from itertools import groupby

from pytest_halprof.model.counts import COUNTS, Count
from pytest_halprof.model.figures import Figure, Varying
from pytest_halprof.model.results import Profile
from pytest_halprof.reports.lines import Line, figure_words


def move_notes(profile: Profile) -> Iterator[Line]:
    for (source, destination), moves in groupby(profile.moves, lambda m: (m.source, m.destination)):
        amounts = ", ".join(f"{COUNTS[move.count].words} ({move.amount:,})" for move in moves)
        yield Line(
            f"note: Moved from {source} to {destination}: {amounts}. The totals are as they were. "
            "To gate a part by itself, make it a region.",
            "doubtful",
        )


def ungated_counts(profile: Profile) -> list[str]:
    """Those that were observed, and that the test's baseline lacks."""
    new = (name for name, verdict in profile.count_verdicts.items() if verdict == "new")
    return [] if profile.baseline == "none" else list(new)


def figure_text(count: Count, figure: Figure) -> str:
    if isinstance(figure, Varying):
        most, whole = figure_words(count.unit, figure.highest, figure.sum)
        return f"at most {most}, {whole} in all"
    return figure_words(count.unit, figure)[0]
