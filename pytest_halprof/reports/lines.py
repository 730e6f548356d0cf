"""Lines of a report, and the wording that the reports share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from pytest_halprof.model.counts import LIMIT_UNITS, Unit
from pytest_halprof.model.measured import Site
from pytest_halprof.model.names import DIRECTIONS, TOTAL, func_spellings
from pytest_halprof.model.results import BudgetResult, Profile, Slot
from pytest_halprof.text import printable
from pytest_halprof.units import format_sizes, format_time

Tone = Literal["plain", "heading", "good", "bad", "doubtful"]
TONES: dict[str | None, Tone] = {
    "regressed": "bad",
    "improved": "good",
    "inconclusive": "doubtful",
    "exceeded": "bad",
    "unobservable": "bad",
}
_SAME_CHANGE = 0.03


class Line(NamedTuple):
    text: str
    tone: Tone = "plain"


def as_text(lines: Iterable[Line]) -> str:
    return "\n".join(printable(line.text) for line in lines)


def title(test_id: str, label: str | None) -> str:
    return test_id if label is None else f"{test_id} (label {label})"


def direction_words(kind: str) -> str:
    return kind.replace("_", " ")


def slot_words(kind: str, name: str, func_id: str | None) -> str:
    """A slot in a sentence."""
    if kind == "wall":
        return "wall time"
    if name == TOTAL:
        return f"all copies {direction_words(kind)}"
    place = f" in {func_spellings(func_id)[0]}" if func_id and kind != "func" else ""
    if kind in DIRECTIONS:
        return f"{name} {direction_words(kind)}{place}"
    return f"{kind} {name}{place}"


def buffer_names(profile: Profile) -> dict[Slot, str]:
    """Each buffer's name, qualified by its func only where two collide."""
    buffers = [slot for slot in profile.slots if slot.kind in DIRECTIONS]
    uses = Counter((slot.kind, slot.name) for slot in buffers)
    return {
        slot: f"{slot.func}.{slot.name}"
        if uses[slot.kind, slot.name] > 1 and slot.func
        else slot.name
        for slot in buffers
    }


def change_words(slot: Slot) -> str:
    """The change that was judged. It says so where the two medians would give another."""
    if slot.time_s is None or not slot.baseline_time_s:
        return ""
    plain = slot.time_s / slot.baseline_time_s
    if slot.time_ratio is None or abs(slot.time_ratio - plain) <= _SAME_CHANGE * plain:
        return ratio_words(plain)
    return f"{ratio_words(slot.time_ratio)} like for like"


def ratio_words(ratio: float) -> str:
    return f"{ratio:.1f}x" if ratio >= 3 else f"{ratio - 1:+.0%}"


def where(sites: Sequence[Site]) -> str:
    places = [f"{site.file}:{site.line}" for site in sites[:3]]
    more = f" and {len(sites) - 3} more" if len(sites) > 3 else ""
    return f", at {', '.join(places)}{more}" if places else ""


def figure_words(unit: Unit, first: float, second: float = 0) -> tuple[str, str]:
    """Two figures that are to be read side by side."""
    if unit == "seconds":
        return format_time(first), format_time(second)
    return (
        format_sizes(int(first), int(second))
        if unit == "bytes"
        else (f"{first:,.0f}", f"{second:,.0f}")
    )


def budget_words(budget: BudgetResult) -> str:
    unit = LIMIT_UNITS.get(budget.measure, "number")
    limit, actual = figure_words(unit, budget.limit, budget.actual or 0)
    stated = f"budget {budget.selector}, {budget.measure} {limit}"
    return {
        "passed": f"{stated}: met, at {actual}. {budget.reason or ''}".removesuffix(". "),
        "exceeded": f"{stated}: exceeded, at {actual}",
        "inconclusive": f"{stated}: inconclusive, at {actual} but too noisy to be sure",
        "unobservable": f"{stated}: cannot be checked. {budget.reason}",
        "not_applied": f"{stated}: not applied. {budget.reason}",
    }[budget.outcome]
