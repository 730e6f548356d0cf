"""Lines of a report, and the wording that the reports share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from pytest_halprof.model.counts import LIMIT_UNITS, Unit
from pytest_halprof.model.measured import Site
from pytest_halprof.model.names import DIRECTIONS, TOTAL, func_spellings
from pytest_halprof.model.results import BudgetResult, Slot
from pytest_halprof.text import counted, printable
from pytest_halprof.units import format_size, format_sizes, format_time

Tone = Literal["plain", "heading", "good", "bad", "doubtful"]
TONES: dict[str | None, Tone] = {
    "regressed": "bad",
    "improved": "good",
    "inconclusive": "doubtful",
    "exceeded": "bad",
    "unobservable": "bad",
    "not_applied": "doubtful",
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


def buffer_names(slots: Iterable[Slot]) -> dict[Slot, str]:
    """Each buffer's name, qualified by its func only where two collide."""
    buffers = [slot for slot in slots if slot.kind in DIRECTIONS]
    uses = Counter((slot.kind, slot.name) for slot in buffers)
    return {
        slot: f"{slot.func}.{slot.name}"
        if uses[slot.kind, slot.name] > 1 and slot.func
        else slot.name
        for slot in buffers
    }


def judged_ratio(slot: Slot) -> float | None:
    """Of its time to the baseline's: that of the two medians, unless the verdict had another."""
    if slot.time_s is None or not slot.baseline_time_s:
        return slot.time_ratio
    plain = slot.time_s / slot.baseline_time_s
    is_same = slot.time_ratio is None or abs(slot.time_ratio - plain) <= _SAME_CHANGE * plain
    return plain if is_same else slot.time_ratio


def change_words(slot: Slot, in_words: bool = False) -> str:
    """The change that was judged: `+50%`, or in words `50% slower`."""
    if (ratio := judged_ratio(slot)) is None:
        return ""
    is_plain = not slot.baseline_time_s or ratio == (slot.time_s or 0) / slot.baseline_time_s
    words = speed_words(ratio) if in_words else ratio_words(ratio)
    return words if is_plain else f"{words} at equal machine speed"


def speed_words(ratio: float) -> str:
    if abs(ratio - 1) < 0.005:
        return "the same"
    if ratio > 1:
        return f"{ratio:.1f}x slower" if ratio >= 1.995 else f"{ratio - 1:.0%} slower"
    if ratio > 0.9:
        return f"{1 - ratio:.0%} faster"
    return f"{1 / ratio:,.1f}x faster" if ratio else "no time left"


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


def copy_amount(count: int | None, size: int | None) -> str:
    if count and count > 1:
        return f"{count:,} copies averaging {format_size(round((size or 0) / count))}"
    return f"{counted(count or 0, 'copy', 'copies')} of {format_size(size or 0)}"


def usage_words(slot: Slot, with_time: bool) -> str:
    figures = [format_time(slot.time_s)] if with_time and slot.time_s is not None else []
    noun = ("launch", "launches") if slot.kind == "kernel" else ("call", "calls")
    if slot.count is not None and slot.kind in DIRECTIONS:
        figures.append(copy_amount(slot.count, slot.bytes))
    elif slot.count is not None:
        figures.append(counted(slot.count, *noun))
    subject = slot_words(slot.kind, slot.name, slot.func_id)
    return f"{subject}: {', '.join(figures)}{where(slot.sites)}"


def budget_words(budget: BudgetResult) -> str:
    return f"{budget_subject(budget)}: {budget_outcome(budget)}"


def budget_subject(budget: BudgetResult) -> str:
    return f"budget {budget.selector}, {budget.measure} {_budget_figures(budget)[0]}"


def budget_outcome(budget: BudgetResult) -> str:
    actual = _budget_figures(budget)[1]
    return {
        "passed": f"met, at {actual}. {budget.reason or ''}".removesuffix(". "),
        "exceeded": f"exceeded, at {actual}",
        "inconclusive": f"inconclusive, at {actual} but too noisy to be sure",
        "unobservable": f"cannot be checked. {budget.reason}",
        "not_applied": f"not applied. {budget.reason}",
    }[budget.outcome]


def _budget_figures(budget: BudgetResult) -> tuple[str, str]:
    return figure_words(LIMIT_UNITS.get(budget.measure, "number"), budget.limit, budget.actual or 0)
