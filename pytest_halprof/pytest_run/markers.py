"""Reads the `halprof` and `halprof_budget` markers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import pytest

from pytest_halprof.checks.budget_keywords import Budget, parse_budget
from pytest_halprof.errors import UsageError, suggest
from pytest_halprof.runner.plan import Plan
from pytest_halprof.units import parse_count, parse_time, parse_tolerance

__tracebackhide__ = True


def _parse_switch(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{what} must be True or False, not {value!r}.")
    return value


_PARSERS: dict[str, Callable[..., float]] = {
    "rounds": partial(parse_count, least=1),
    "warmup_rounds": parse_count,
    "measure_for": parse_time,
    "tolerance": parse_tolerance,
    "host_only": _parse_switch,
    "counted": _parse_switch,
    "cold_cache": _parse_switch,
}


@dataclass(frozen=True)
class Options:
    plan: Plan = Plan()  # noqa: RUF009 (it is frozen)
    tolerance: float | None = None
    host_only: bool = False
    counted: bool | None = None

    def with_keywords(self, keywords: Mapping[str, object]) -> "Options":
        for key in keywords:
            if key not in _PARSERS:
                raise UsageError(f"The halprof marker has no {key!r}. {suggest(key, _PARSERS)}")
        values = {key: _PARSERS[key](v, key) for key, v in keywords.items() if v is not None}
        tolerance = values.pop("tolerance", self.tolerance)
        host_only = bool(values.pop("host_only", self.host_only))
        counted = bool(values.pop("counted")) if "counted" in values else self.counted
        # Both say how long to measure, so the closer of the two wins.
        plan = replace(self.plan, rounds=None) if "measure_for" in values else self.plan
        return Options(replace(plan, **values), tolerance, host_only, counted)  # type: ignore[arg-type]


def marked_options(item: pytest.Item) -> Options:
    """For each keyword, the marker closest to the test wins."""
    options = Options()
    for keywords in reversed(_keywords(item, "halprof")):
        options = options.with_keywords(keywords)
    return options


def marked_budgets(item: pytest.Item) -> list[Budget]:
    return [parse_budget(keywords) for keywords in reversed(_keywords(item, "halprof_budget"))]


def _keywords(item: pytest.Item, name: str) -> list[Mapping[str, object]]:
    """Closest first."""
    marks = list(item.iter_markers(name))
    if any(mark.args for mark in marks):
        raise UsageError(f"The {name} marker takes keywords only.")
    return [mark.kwargs for mark in marks]
