"""The rows of one measurement's table, which every report shows in its own way."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath
from statistics import median
from typing import NamedTuple

from pytest_halprof.model.counts import OTHER_COUNTS, Count
from pytest_halprof.model.figures import Varying
from pytest_halprof.model.measured import Node, host_time
from pytest_halprof.model.names import DIRECTIONS
from pytest_halprof.model.results import Profile, Slot
from pytest_halprof.reports.counts import figure_text
from pytest_halprof.reports.lines import (
    TONES,
    Tone,
    buffer_names,
    change_words,
    direction_words,
    figure_words,
)
from pytest_halprof.text import counted
from pytest_halprof.units import format_size, format_sizes, format_time

_MOST_ROWS = 60
# Without times, nothing else tells which funcs matter.
_SHOWN_DEPTH = 2


class Row(NamedTuple):
    name: str
    depth: int = 0
    """0 for the heading of a section."""
    slot: Slot | None = None
    site: str = ""
    time: str = ""
    host: str = ""
    """The host's part of a func's time, where the device's clock tells the rest."""
    share: str = ""
    calls: str = ""
    size: str = ""
    baseline: str = ""
    verdict: str = ""
    tone: Tone = "plain"


def table_rows(profile: Profile) -> Iterator[Row]:
    yield Row("funcs")
    yield from _func_rows(profile)
    for direction in DIRECTIONS:
        yield Row(f"copies {direction_words(direction)}")
        yield from _copy_rows(profile, direction)
    if profile.count_series:
        yield Row("counts")
        for name, count in OTHER_COUNTS.items():
            if name in profile.count_verdicts or not count.is_optional:
                yield _count_row(profile, count)


def without_minor_funcs(rows: list[Row]) -> list[Row]:
    """A large model has thousands of rows. Copies stay, and so do verdicts and their callers."""
    if len(rows) <= _MOST_ROWS:
        return rows
    kept: list[Row] = []
    for row in reversed(rows):
        is_func = row.slot is not None and row.slot.kind not in DIRECTIONS
        is_caller = bool(kept) and kept[-1].depth > row.depth
        is_minor = row.share == "0%" or (not row.share and row.depth > _SHOWN_DEPTH)
        if not is_func or is_caller or not is_minor or row.tone != "plain":
            kept.append(row)
    return kept[::-1]


def wall_row(profile: Profile) -> Row:
    return _row(profile, profile.totals[-1], "wall time")._replace(share="", calls="")


def _func_rows(profile: Profile) -> Iterator[Row]:
    depths: dict[int | None, int] = {None: 0}
    callers = Counter(node.slot for node in profile.tree)
    for index, node in enumerate(profile.tree):
        depths[index] = depths[node.parent] + 1
        slot = profile.slots[node.slot]
        if slot.kind in DIRECTIONS:
            continue
        row = _row(profile, slot, _func_name(slot), depths[index])
        yield row if callers[node.slot] == 1 else _part_of(row, profile, node, slot)
    for index, slot in enumerate(profile.slots):
        if slot.kind not in DIRECTIONS and index not in callers:
            yield _row(profile, slot, _func_name(slot))


def _func_name(slot: Slot) -> str:
    return ("kernel " if slot.kind == "kernel" else "") + slot.name


def _part_of(row: Row, profile: Profile, node: Node, slot: Slot) -> Row:
    """A slot that has several callers is shown under each, but judged as a whole."""
    seconds = median(node.samples_s) if node.samples_s else None
    counts = node.counts or ()
    whole = f"{row.verdict} (all callers: {row.time})" if row.baseline.strip("-") else row.verdict
    return row._replace(
        time=("~" if slot.sampling_error_s else "") + _time(seconds),
        host="",
        share=_share(profile, seconds),
        calls=_count(min(counts, default=None), max(counts, default=None)),
        verdict=whole.strip(),
    )


def _copy_rows(profile: Profile, direction: str) -> Iterator[Row]:
    names = {slot: name for slot, name in buffer_names(profile).items() if slot.kind == direction}
    for slot, name in names.items():
        yield _row(profile, slot, name)._replace(site=_site(slot))
    whole = next((slot for slot in profile.totals if slot.kind == direction), None)
    if whole and len(names) > 1:
        yield _row(profile, whole, "total")
    if not names:
        yield Row("none" if whole and whole.count is not None else "not observed", 1)


def _count_row(profile: Profile, count: Count) -> Row:
    name = count.name
    now, verdict = profile.counts.get(name), profile.count_verdicts.get(name)
    figure, before = figure_words(count.unit, now or 0, profile.baseline_counts.get(name, 0))
    words = "new" if verdict == "new" and profile.baseline != "none" else ""
    for change in (change for change in profile.count_changes if change.count == name):
        if change.region is not None and change.verdict != verdict:
            words, verdict = f"{change.verdict} in {change.region}", change.verdict
            break
        was = (
            figure_text(count, change.baseline) if isinstance(change.baseline, Varying) else before
        )
        words = f"{change.verdict}: was {was}"
    tone = TONES.get("regressed" if verdict == "gone" else verdict, "plain")
    row, least = Row(name, 1, verdict=words, tone=tone), min(profile.count_series.get(name) or [0])
    if count.unit == "bytes":
        return row._replace(size="-" if now is None else figure)
    return row._replace(calls=_count(least, now))


def _row(profile: Profile, slot: Slot, name: str, depth: int = 1) -> Row:
    verdicts = [] if profile.baseline == "none" else [_copies_verdict(slot)]
    # A buffer whose copies changed has a new time as well, which goes without saying.
    if profile.baseline == "times" and not (verdicts[0] and slot.time_verdict == "new"):
        verdicts.append(time_verdict_words(slot))
    tones = (TONES.get(verdict) for verdict in (slot.copies_verdict, slot.time_verdict))
    return Row(
        name,
        depth,
        slot,
        time=("~" if slot.sampling_error_s else "") + _time(slot.time_s),
        host=_time(host_time(slot)) if profile.clock == "device" and slot.kind == "func" else "",
        share=_share(profile, slot.time_s),
        calls=_count(slot.min_count, slot.count),
        size="" if slot.bytes is None else format_size(slot.bytes),
        baseline=_time(slot.baseline_time_s),
        verdict="; ".join(dict.fromkeys(filter(None, verdicts))),
        tone=min(filter(None, tones), default="plain"),
    )


def time_verdict_words(slot: Slot) -> str:
    if slot.time_verdict in (None, "unchanged"):
        return ""
    return f"{change_words(slot)} {slot.time_verdict}".strip()


def _copies_verdict(slot: Slot) -> str:
    if slot.copies_verdict in ("regressed", "improved"):
        if slot.count is None:
            is_more = slot.copies_verdict == "regressed"
            return f"{slot.copies_verdict}: {'more' if is_more else 'fewer'} buffers"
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
