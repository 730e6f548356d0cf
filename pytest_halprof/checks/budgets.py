"""Checks budgets against a measurement."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import hypot
from statistics import median
from typing import Literal, cast

from pytest_halprof.checks.budget_keywords import Budget, Selector
from pytest_halprof.checks.counting.blame import Blame
from pytest_halprof.checks.timing.statistics import by_pass, median_interval, sampling_margins
from pytest_halprof.errors import suggest
from pytest_halprof.model.call_paths import passing_through, series_inside
from pytest_halprof.model.counts import COUNT_LIMITS, LIMIT_UNITS, OTHER_COUNTS, Count, Unit
from pytest_halprof.model.measured import (
    Measured,
    MeasuredSlot,
    Node,
    Tally,
    Unobserved,
    add_rounds,
    has_no_wall_time,
    has_uncounted_copies,
    region_funcs,
    why_unobserved,
)
from pytest_halprof.model.names import (
    DIRECTIONS,
    inline_reductions_beside,
    is_func_named,
    matches,
    without_rank,
)
from pytest_halprof.model.results import BudgetResult, Cause

_NO_FIRST_CALL = "Only a function that is given to the halprof fixture has a first call to time."


def check_budgets(
    measured: Measured, budgets: Iterable[Budget], untimed: str | None = None
) -> tuple[BudgetResult, ...]:
    return tuple(_check(measured, b, measure, untimed) for b in budgets for measure in b.limits)


def _check(measured: Measured, budget: Budget, measure: str, untimed: str | None) -> BudgetResult:
    limit, unit, count = budget.limits[measure], LIMIT_UNITS[measure], COUNT_LIMITS.get(measure)
    result = partial(BudgetResult, selector=str(budget), measure=measure, limit=limit)
    if untimed and unit == "seconds":
        return result(slots=(), outcome="not_applied", reason=f"There are no times with {untimed}.")
    series: Sequence[float] | None
    slots: tuple[int, ...] = ()
    causes: tuple[Cause, ...] = ()
    nodes: list[Node] = []
    if measure == "max_first_call":
        series = [measured.first_call_s or 0]
        obstacle = _NO_FIRST_CALL if measured.first_call_s is None else None
    elif count and count.name in OTHER_COUNTS:
        series, tallies = _count_series(measured, count.name, budget.within)
        obstacle = _count_obstacle(measured, budget, count, series)
        causes = Blame(measured).among(count.name, tallies) if max(series or [0]) > limit else ()
    else:
        if count:
            budget = replace(budget, kind=cast(Selector, count.storage), pattern="*")
        nodes, searched = _select(measured, budget)
        slots = tuple(dict.fromkeys(node.slot for node in nodes))
        obstacle = _obstacle(measured, budget, nodes, searched)
        series = _series(measured, budget, nodes, unit)
    result = partial(result, slots=slots, causes=causes)
    if budget.device and not any(matches(budget.device, name) for name in measured.devices):
        devices = ", ".join(measured.devices) or "no device"
        return result(outcome="not_applied", reason=f"It ran on {devices}.")
    if obstacle or series is None:
        return result(
            outcome="unobservable", reason=obstacle or _why_unseen(measured, budget, unit)
        )
    is_unmatched = budget.kind and not nodes and budget.pattern != "*"
    reason = _no_match(measured, budget) if is_unmatched else None
    if measure != "max_time":
        most = max(series)
        return result(actual=most, outcome="exceeded" if most > limit else "passed", reason=reason)
    error = hypot(*(measured.slots[index].sampling_error_s or 0 for index in slots))
    outcome = _time_outcome(series, measured.passes, limit, error)
    outcome = "inconclusive" if outcome == "exceeded" and measured.is_throttled else outcome
    return result(
        actual=median(series), outcome=outcome, reason=reason or _left_out(measured, slots)
    )


def _count_series(
    measured: Measured, name: str, within: str | None
) -> tuple[Sequence[int] | None, Sequence[Tally]]:
    whole = measured.count_series.get(name)
    if whole is None or within is None:
        return whole, measured.tallies
    funcs = region_funcs(measured.slots, within)
    tallies = list(passing_through(measured.steps, measured.tallies, funcs))
    return series_inside(measured, name, funcs), tallies


def _count_obstacle(
    measured: Measured, budget: Budget, count: Count, series: Sequence[float] | None
) -> str | None:
    for unobserved in measured.unobserved:
        if count.name in unobserved.counts and (unobserved.is_certain or not any(series or ())):
            return unobserved.reason
    if obstacle := _obstacle(measured, budget, [], set()):
        return obstacle
    return why_unobserved(measured, count.name) if series is None else None


def _time_outcome(
    samples: Sequence[float], passes: Sequence[int], limit: float, sampling_error: float
) -> Literal["passed", "exceeded", "inconclusive"]:
    is_always_over = all(median(part) > limit for part in by_pass(samples, passes))
    to_pass, to_fail = sampling_margins(sampling_error)
    if is_always_over and median_interval(samples).low - to_fail > limit:
        return "exceeded"
    return "passed" if median(samples) + to_pass <= limit else "inconclusive"


def _left_out(measured: Measured, indices: Sequence[int]) -> str | None:
    """Halide does not say which Func on the CPU an inline reduction belongs to."""
    funcs = {i: slot for i, slot in enumerate(measured.slots) if slot.kind == "func"}
    others = [slot.func_id or "" for index, slot in funcs.items() if index not in indices]
    on_cpu = (s for i, s in funcs.items() if i in indices and not _is_mostly_on_device(s))
    found = {name for s in on_cpu for name in inline_reductions_beside(s.func_id or "", others)}
    if not found:
        return None
    return f"Halide times inline reductions apart, so this leaves out {', '.join(sorted(found))}."


def _is_mostly_on_device(slot: MeasuredSlot) -> bool:
    return (slot.device_s or 0) > (slot.time_s or 0) / 2 and not slot.sampling_error_s


def _matches(slot: MeasuredSlot, pattern: str) -> bool:
    identity = slot.func_id or ""
    shared = without_rank(identity)
    if slot.kind == "func":
        return is_func_named(identity, pattern)
    func = str(slot.func)
    funcs = func, func.removesuffix(identity.removeprefix(shared))
    return matches(pattern, slot.name, *(f"{name}.{slot.name}" for name in funcs))


def _select(measured: Measured, budget: Budget) -> tuple[list[Node], set[str | None]]:
    """The outermost matches, and the funcs in which more could lie."""
    selected, searched = [], set()
    inside: dict[int | None, bool] = {None: budget.within is None}
    covered: dict[int | None, bool] = {None: False}
    for index, node in enumerate(measured.tree):
        slot = measured.slots[node.slot]
        is_match = slot.kind == budget.kind and _matches(slot, budget.pattern)
        if is_match and inside[node.parent] and not covered[node.parent]:
            selected.append(node)
        covered[index] = covered[node.parent] or (is_match and inside[node.parent])
        inside[index] = inside[node.parent] or _is_func(slot, budget.within)
        if slot.kind == "func" and inside[index] and not covered[index]:
            searched.add(slot.func_id)
    return selected, searched


def _is_func(slot: MeasuredSlot, pattern: str | None) -> bool:
    return pattern is not None and slot.kind == "func" and _matches(slot, pattern)


def _obstacle(
    measured: Measured, budget: Budget, nodes: list[Node], searched: set[str | None]
) -> str | None:
    """Why a pass would be vacuous."""
    if budget.kind not in (None, "func") and not measured.backends:
        what = "kernels" if budget.kind == "kernel" else "copies"
        return (
            f"No back end saw any device work, so {what} could not be observed. Check that the "
            "pipeline runs on a device, and see `halprof doctor`."
        )
    for unobserved in measured.unobserved:
        if _is_missed_by(budget, unobserved, bool(nodes), searched):
            return unobserved.reason
    if budget.kind == "func" and budget.pattern == "*" and not _names(measured, "func"):
        return "No func of yours ran. Limit the wall time, or add its package to halprof_modules."
    if budget.within and not any(_is_func(slot, budget.within) for slot in measured.slots):
        funcs = _names(measured, "func")
        return f"No func matches within={budget.within!r}. {suggest(budget.within, funcs)}"
    may_be_empty = budget.pattern == "*" or 0 in budget.limits.values()
    return None if nodes or not budget.kind or may_be_empty else _no_match(measured, budget)


def _is_missed_by(
    budget: Budget, unobserved: Unobserved, has_matches: bool, searched: set[str | None]
) -> bool:
    """Whether the budget could match that unseen work. Not if it names a slot that was seen."""
    if unobserved.is_certain and not unobserved.func_ids:
        needs_funcs = budget.within is not None or "." in budget.pattern
        return budget.kind in unobserved.kinds or (needs_funcs and "func" in unobserved.kinds)
    is_elsewhere = unobserved.func_ids and searched.isdisjoint(unobserved.func_ids)
    if budget.kind not in unobserved.kinds or is_elsewhere:
        return False
    signs = budget.pattern == "*", not has_matches
    return any(signs) if unobserved.is_certain else all(signs)


def _no_match(measured: Measured, budget: Budget) -> str:
    noun = "buffer" if budget.kind in DIRECTIONS else budget.kind
    elsewhere = {slot.kind for slot in measured.slots if _matches(slot, budget.pattern)}
    if budget.kind in elsewhere:
        hint = f"There is one outside {budget.within}."
    elif elsewhere:
        hint = f"Did you mean {' or '.join(f'{kind}=' for kind in sorted(elsewhere))}?"
    else:
        hint = suggest(budget.pattern, _names(measured, budget.kind))
    return f"No {noun} matches {budget.pattern!r}. {hint}"


def _names(measured: Measured, kind: str | None) -> list[str]:
    return [slot.name for slot in measured.slots if slot.kind == kind]


def _series(
    measured: Measured, budget: Budget, nodes: list[Node], unit: Unit
) -> Sequence[float] | None:
    is_uncounted = budget.kind in DIRECTIONS and has_uncounted_copies(measured)
    if is_uncounted and (unit != "seconds" or not nodes):
        return None
    if unit == "seconds" and has_no_wall_time(measured):
        return None
    if budget.kind is None:
        return measured.totals[-1].samples_s
    field = {"seconds": "samples_s", "number": "counts", "bytes": "bytes"}[unit]
    series = [getattr(node, field) for node in nodes]
    calls = measured.rounds if unit == "seconds" else measured.counted_calls or measured.rounds
    return None if None in series else add_rounds(series, calls)


def _why_unseen(measured: Measured, budget: Budget, unit: Unit) -> str:
    if unit == "seconds" and has_no_wall_time(measured):
        return "One cold call gives no time to judge. Allow more rounds, or drop max_time."
    if unit != "seconds" and has_uncounted_copies(measured):
        return "Counts and bytes are not available from Halide's report. Use max_time."
    if budget.kind in DIRECTIONS and has_uncounted_copies(measured):
        return "Halide's report has no such copy, and leaves out those outside a pipeline."
    return "That figure could not be observed. The warnings in the report say why."
