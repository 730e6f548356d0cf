"""More or less copying than the baseline's, and the buffers behind it."""

from collections.abc import Iterator, Sequence

from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.figures import Varying
from pytest_halprof.model.results import Profile, Slot
from pytest_halprof.reports.findings.counts import against, cause_lines
from pytest_halprof.reports.findings.finding import Finding, place_in, place_of, sources_of
from pytest_halprof.reports.folding import with_layers_folded
from pytest_halprof.reports.lines import copy_amount, direction_words, where
from pytest_halprof.text import counted
from pytest_halprof.units import format_sizes

_MOST_SITES = 4


def copy_findings(profile: Profile, failures: Sequence[str]) -> Iterator[Finding]:
    for total in profile.totals:
        if total.copies_verdict == "regressed" and "copies" in failures:
            yield _finding(profile, total, "More")._replace(notes=[COUNTS["copies_to_host"].remedy])
        elif total.copies_verdict == "improved" and "stale" in failures:
            yield _finding(profile, total, "The baseline is stale. Less")._replace(place="")


def _finding(profile: Profile, total: Slot, more_or_less: str) -> Finding:
    figures = "going by the number of buffers" if total.count is None else _totals(total)
    shown = (total.copies_verdict, "new", "gone")
    buffers = with_layers_folded(
        slot for slot in profile.slots if slot.kind == total.kind and slot.copies_verdict in shown
    )
    buffers.sort(key=lambda slot: -_growth(slot, by_count=total.count != total.baseline_count))
    place = place_in(buffers[0].func, buffers[0].sites) if buffers else ""
    risen = (c for c in profile.count_changes if c.region is None and c.verdict == "regressed")
    change = next((c for c in risen if COUNTS[c.count].storage == total.kind), None)
    paths: list[str] = []
    if change is not None:
        is_in_sum = isinstance(change.baseline, Varying)
        if is_in_sum or isinstance(change.figure, Varying):
            figures = against(change)
        # Only where they tell more than the buffers do.
        if change.causes and (is_in_sum or any(c.starts != c.ends for c in change.causes)):
            paths = cause_lines(change.causes, COUNTS[change.count].unit, change.calls)
            if change.causes[0].baseline == 0 or not place:
                place = place_of(change.causes)
    return Finding(
        f"{more_or_less} copying {direction_words(total.kind)} than the baseline",
        figures,
        place,
        [paths, list(map(_buffer_line, buffers))],
        # Each direction has buffers of its own to name.
        sources=sources_of(change.causes if change else ()) | {total.kind},
    )


def _buffer_line(slot: Slot) -> str:
    if len(slot.sites) < 2:
        return _change(slot) + where(slot.sites)
    # Any of them may be the new one, since a baseline holds no lines.
    sites = [f"{copy_amount(s.count, s.bytes)} at {s.file}:{s.line}" for s in slot.sites]
    more = [f"and {len(sites) - _MOST_SITES} more lines"] * (len(sites) > _MOST_SITES)
    return f"{_change(slot)}: {'; '.join(sites[:_MOST_SITES] + more)}"


def _growth(slot: Slot, by_count: bool) -> int:
    if by_count:
        return (slot.count or 0) - (slot.baseline_count or 0)
    return (slot.bytes or 0) - (slot.baseline_bytes or 0)


def _totals(slot: Slot) -> str:
    now, before = format_sizes(slot.bytes or 0, slot.baseline_bytes or 0)
    copies = counted(slot.count or 0, "copy", "copies")
    if slot.baseline_count == 0:
        return f"{copies} and {now}, against none"
    return f"{copies} and {now}, against {slot.baseline_count:,} and {before}"


def _change(slot: Slot) -> str:
    name = f"{slot.name} in {slot.func}" if slot.func else slot.name
    if slot.copies_verdict == "gone" or slot.count is None:
        return f"{name}: {slot.copies_verdict}"
    now = copy_amount(slot.count, slot.bytes)
    if slot.copies_verdict == "new":
        return f"{name}: new, {now}"
    before = copy_amount(slot.baseline_count, slot.baseline_bytes)
    return f"{name}: {_totals(slot) if now == before else f'{now}, against {before}'}"
