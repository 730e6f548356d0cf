"""The report of one run: a table for each measurement, then a summary."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath
from statistics import median
from typing import NamedTuple

from tabulate import tabulate

from pytest_halprof.model.names import DIRECTIONS
from pytest_halprof.model.results import Node, Profile, Results, Slot, total
from pytest_halprof.reports.doubts import render_doubts
from pytest_halprof.reports.lines import (
    Line,
    Tone,
    budget_words,
    buffer_names,
    change_words,
    direction_words,
    title,
)
from pytest_halprof.text import counted, printable
from pytest_halprof.units import format_size, format_sizes, format_time

_TONES: dict[str | None, Tone] = {
    "regressed": "bad",
    "improved": "good",
    "inconclusive": "doubtful",
    "exceeded": "bad",
    "unobservable": "bad",
}


class _Row(NamedTuple):
    name: str
    site: str = ""
    time: str = ""
    share: str = ""
    calls: str = ""
    size: str = ""
    baseline: str = ""
    verdict: str = ""
    tone: Tone = "plain"


_HEADER = _Row("", "", "time", "share", "count", "bytes", "baseline")
_ALIGNMENT = ("left", "left", "right", "right", "right", "right", "right", "left")


def render(results: Results) -> Iterator[Line]:
    for profile in results.tests:
        yield from render_profile(profile)
        yield Line("")
    for blind_spot in dict.fromkeys(spot for test in results.tests for spot in test.blind_spots):
        yield Line(f"note: {blind_spot}")
    yield from _summary(results)


def render_profile(profile: Profile) -> Iterator[Line]:
    yield Line(title(profile.id, profile.label), "heading")
    yield _overview(profile)
    rows = [_HEADER, _Row("funcs"), *_func_rows(profile)]
    for direction in DIRECTIONS:
        rows += [_Row(f"copies {direction_words(direction)}"), *_copy_rows(profile, direction)]
    table = tabulate(
        [[printable(cell) for cell in row[:-1]] for row in rows],
        tablefmt="plain",
        colalign=_ALIGNMENT,
        disable_numparse=True,
        preserve_whitespace=True,
    )
    for text, row in zip(table.split("\n"), rows, strict=True):
        yield Line(text.rstrip(), row.tone)
    yield from render_doubts(profile)
    for budget in profile.budgets:
        if budget.outcome == "passed" and budget.reason:
            yield Line(f"warning: {budget_words(budget)}", "doubtful")
        else:
            yield Line(budget_words(budget), _TONES.get(budget.outcome, "plain"))
    for name in profile.vanished:
        yield Line(f"The baseline used {name}, and this run did not.", "bad")
    yield from (
        Line(f"warning: {warning}", "doubtful") for warning in dict.fromkeys(profile.warnings)
    )
    yield from (Line(f"error: {error}", "bad") for error in profile.errors)


def _overview(profile: Profile) -> Line:
    devices = f"{', '.join(profile.backends)}: {', '.join(profile.devices)}"
    parts = [devices if profile.backends else "host only", counted(profile.rounds, "round")]
    wall = total(profile, "wall")
    if profile.wall_s is not None:
        parts.append(f"wall {format_time(profile.wall_s)}")
    if wall and wall.baseline_time_s is not None:
        remarks = f"baseline {format_time(wall.baseline_time_s)}", _time_verdict(wall)
        parts[-1] += f" ({', '.join(filter(None, remarks))})"
    if profile.synced_s is not None:
        parts.append(f"synced {format_time(profile.synced_s)}")
    return Line("   ".join(parts), _TONES.get(wall.time_verdict if wall else None, "plain"))


def _func_rows(profile: Profile) -> Iterator[_Row]:
    depths: dict[int | None, int] = {None: 0}
    callers = Counter(node.slot for node in profile.tree)
    for index, node in enumerate(profile.tree):
        depths[index] = depths[node.parent] + 1
        slot = profile.slots[node.slot]
        if slot.kind in DIRECTIONS:
            continue
        row = _row(profile, slot, _func_name(slot, depths[index]))
        yield row if callers[node.slot] == 1 else _part_of(row, profile, node, slot)
    for index, slot in enumerate(profile.slots):
        if slot.kind not in DIRECTIONS and index not in callers:
            yield _row(profile, slot, _func_name(slot, 1))


def _func_name(slot: Slot, depth: int) -> str:
    return "  " * depth + ("kernel " if slot.kind == "kernel" else "") + slot.name


def _part_of(row: _Row, profile: Profile, node: Node, slot: Slot) -> _Row:
    """A slot that has several callers is shown under each, but judged as a whole."""
    seconds = median(node.samples_s) if node.samples_s else None
    counts = node.counts or ()
    whole = f"{row.verdict} (all callers: {row.time})" if row.baseline.strip("-") else row.verdict
    return row._replace(
        time=_time(seconds),
        share=_share(profile, seconds),
        calls=_count(min(counts, default=None), max(counts, default=None)),
        verdict=whole.strip(),
    )


def _copy_rows(profile: Profile, direction: str) -> Iterator[_Row]:
    names = {slot: name for slot, name in buffer_names(profile).items() if slot.kind == direction}
    for slot, name in names.items():
        yield _row(profile, slot, f"  {name}")._replace(site=_site(slot))
    whole = next((slot for slot in profile.totals if slot.kind == direction), None)
    if whole and len(names) > 1:
        yield _row(profile, whole, "  total")
    if not names:
        yield _Row("  none" if profile.backends else "  not observed")


def _row(profile: Profile, slot: Slot, name: str) -> _Row:
    verdicts = [] if profile.baseline == "none" else [_copies_verdict(slot)]
    # A buffer whose copies changed has a new time as well, which goes without saying.
    if profile.baseline == "times" and not (verdicts[0] and slot.time_verdict == "new"):
        verdicts.append(_time_verdict(slot))
    tones = (_TONES.get(verdict) for verdict in (slot.copies_verdict, slot.time_verdict))
    return _Row(
        name,
        time=_time(slot.time_s),
        share=_share(profile, slot.time_s),
        calls=_count(slot.min_count, slot.count),
        size="" if slot.bytes is None else format_size(slot.bytes),
        baseline=_time(slot.baseline_time_s),
        verdict="; ".join(dict.fromkeys(filter(None, verdicts))),
        tone=min(filter(None, tones), default="plain"),
    )


def _time_verdict(slot: Slot) -> str:
    if slot.time_verdict in (None, "unchanged"):
        return ""
    return f"{change_words(slot)} {slot.time_verdict}".strip()


def _copies_verdict(slot: Slot) -> str:
    if slot.copies_verdict in ("regressed", "improved"):
        size = format_sizes(slot.baseline_bytes or 0, slot.bytes or 0)[0]
        was = counted(slot.baseline_count or 0, "copy", "copies")
        return f"{slot.copies_verdict}: was {was}, {size}"
    return slot.copies_verdict if slot.copies_verdict in ("new", "gone") else ""


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else format_time(seconds)


def _share(profile: Profile, seconds: float | None) -> str:
    return f"{seconds / profile.synced_s:.0%}" if seconds is not None and profile.synced_s else ""


def _count(fewest: int | None, most: int | None) -> str:
    if most is None:
        return "-"
    return f"{most:,}" if fewest in (None, most) else f"{fewest:,}-{most:,}"


def _site(slot: Slot) -> str:
    if not slot.sites:
        return ""
    more = f" +{len(slot.sites) - 1}" if len(slot.sites) > 1 else ""
    return f"{PurePosixPath(slot.sites[0].file).name}:{slot.sites[0].line}{more}"


def _summary(results: Results) -> Iterator[Line]:
    tests = {profile.id for profile in results.tests}
    failed = {profile.id for profile in results.tests if profile.failures}
    reasons = {p.id: p.not_time_gated for p in results.tests if p.not_time_gated}
    noisy = {
        profile.id
        for profile in results.tests
        if any(slot.time_verdict == "inconclusive" for slot in (*profile.slots, *profile.totals))
    }
    yield Line(
        f"{counted(len(tests), 'test')} profiled, {len(failed)} failed a check, "
        f"{len(reasons)} not time-gated",
        "bad" if failed else "doubtful" if reasons or not tests else "good",
    )
    for reason, number in Counter(reasons.values()).most_common():
        yield Line(f"  {number} not time-gated: {reason}")
    if noisy:
        yield Line(f"  {len(noisy)} with inconclusive times: their reports say why")
    if results.unmeasured:
        yield Line(f"  {len(results.unmeasured)} more skipped, failed or ended without measuring")
