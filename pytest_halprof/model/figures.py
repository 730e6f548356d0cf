"""Counts as they are stored and compared: in all, by region, by call path and by op."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from pytest_halprof.model.counts import COUNTS

Natural = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Varying(Struct, frozen=True, forbid_unknown_fields=True):
    highest: Natural
    sum: Natural


Figure = Natural | Varying
"""A plain number held in every counted call."""
ByCount = dict[str, Figure]


class Figures(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    counts: ByCount = {}
    regions: dict[str, ByCount] = {}
    paths: dict[str, ByCount] = {}
    ops: dict[str, ByCount] = {}
    """The `op_bytes` of each kind of op, on all its paths."""

    def __post_init__(self) -> None:
        tables = self.regions, self.paths, self.ops
        for figures in (self.counts, *(row for table in tables for row in table.values())):
            for name in figures.keys() - COUNTS.keys():
                raise ValueError(f"{name!r} is no count that this release of pytest-halprof knows")


def figure_of(series: Sequence[int]) -> Figure:
    return series[0] if len(set(series)) == 1 else Varying(max(series), sum(series))


def highest(figure: Figure) -> int:
    return figure.highest if isinstance(figure, Varying) else figure


def summed(figure: Figure, calls: int) -> int:
    return figure.sum if isinstance(figure, Varying) else figure * calls
