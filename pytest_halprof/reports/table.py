"""The rows of one measurement's table, which every report shows in its own way."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from pytest_halprof.model.counts import OTHER_COUNTS, Count
from pytest_halprof.model.figures import Varying
from pytest_halprof.model.measured import host_time
from pytest_halprof.model.names import DIRECTIONS
from pytest_halprof.model.results import Profile, Slot
from pytest_halprof.reports.call_tree import Frame, frames_of, weightiest
from pytest_halprof.reports.counts import figure_text
from pytest_halprof.reports.folding import with_layers_folded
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

_FUNCS_FOR_EACH_BUFFER = 3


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


def table_rows(profile: Profile, most_funcs: int | None = None) -> Iterator[Row]:
    """With `most_funcs`, layers are folded, and what is small and unchanged is summed."""
    yield Row("funcs")
    yield from _func_rows(profile, most_funcs)
    for direction in DIRECTIONS:
        yield Row(f"copies {direction_words(direction)}")
        yield from _copy_rows(
            profile, direction, most_funcs and most_funcs // _FUNCS_FOR_EACH_BUFFER
        )
    if profile.count_series:
        yield Row("counts")
        for name, count in OTHER_COUNTS.items():
            if name in profile.count_verdicts or not count.is_optional:
                yield _count_row(profile, count)


def wall_row(profile: Profile) -> Row:
    return _slot_row(profile, profile.totals[-1], "wall time")._replace(share="", calls="")


def frame_row(profile: Profile, frame: Frame) -> Row:
    name = ("kernel " if frame.slot.kind == "kernel" else "") + frame.slot.name
    row = _slot_row(profile, frame.slot, name, frame.depth)
    is_shared = frame.is_part and row.tone != "plain"
    return row._replace(verdict=f"{row.verdict}, over all its callers") if is_shared else row


def _func_rows(profile: Profile, most: int | None) -> Iterator[Row]:
    frames = frames_of(profile, folds=most is not None)
    shown = weightiest(frames, most or len(frames))
    left_out: dict[int | None, list[Slot]] = {}
    for frame in (frame for index, frame in enumerate(frames) if index not in shown):
        left_out.setdefault(frame.parent, []).append(frame.slot)
    callers: list[int | None] = []

    def sums_down_to(depth: int) -> Iterator[Row]:
        while len(callers) > depth:
            if rest := left_out.get(callers.pop()):
                yield _sum_row(profile, rest, len(callers) + 1)

    for index in sorted(shown):
        frame = frames[index]
        yield from sums_down_to(frame.depth)
        callers[frame.depth - 1 :] = [frame.parent]
        yield frame_row(profile, frame)
    yield from sums_down_to(0)


def _sum_row(profile: Profile, slots: Sequence[Slot], depth: int) -> Row:
    times = [slot.time_s for slot in slots if slot.time_s is not None]
    seconds, sizes = sum(times) if times else None, [slot.bytes for slot in slots]
    regressed = sum("regressed" in (slot.time_verdict, slot.copies_verdict) for slot in slots)
    return Row(
        f"{len(slots):,} more",
        depth,
        time=_time(seconds),
        share=_share(profile, seconds),
        calls=_count(None, sum(slot.count or 0 for slot in slots) or None),
        size="" if None in sizes else format_size(sum(filter(None, sizes))),
        verdict=f"{regressed:,} regressed" * bool(regressed),
        tone="bad" if regressed else "plain",
    )


def _copy_rows(profile: Profile, direction: str, most: int | None) -> Iterator[Row]:
    buffers = [slot for slot in profile.slots if slot.kind == direction]
    names = buffer_names(buffers if most is None else with_layers_folded(buffers))
    rows = [_slot_row(profile, s, name)._replace(site=_site_words(s)) for s, name in names.items()]
    weights = [
        (bool(row.verdict), s.time_s or 0, s.bytes or 0) for row, s in zip(rows, names, strict=True)
    ]
    shown = set(sorted(range(len(rows)), key=weights.__getitem__, reverse=True)[:most])
    yield from (row for index, row in enumerate(rows) if index in shown)
    if rest := [slot for index, slot in enumerate(names) if index not in shown]:
        yield _sum_row(profile, rest, 1)
    whole = next((slot for slot in profile.totals if slot.kind == direction), None)
    if whole and len(names) > 1:
        yield _slot_row(profile, whole, "total")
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
    row = Row(count.words, 1, verdict=words, tone=tone)
    if now is None:
        return row._replace(verdict=f"not observed; was {before}" if words else "not observed")
    if count.unit == "bytes":
        return row._replace(size=figure)
    return row._replace(calls=_count(min(profile.count_series.get(name) or [0]), now))


def _slot_row(profile: Profile, slot: Slot, name: str, depth: int = 1) -> Row:
    verdicts = [] if profile.baseline == "none" else [_copies_verdict(slot)]
    # A buffer whose copies changed has a new time as well, which goes without saying.
    if profile.baseline == "times" and not (verdicts[0] and slot.time_verdict == "new"):
        verdicts.append(time_verdict_words(slot))
    tones = (TONES.get(verdict) for verdict in (slot.copies_verdict, slot.time_verdict))
    return Row(
        name,
        depth,
        slot,
        time="about " * bool(slot.sampling_error_s) + _time(slot.time_s),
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
    change = change_words(slot, in_words=True)
    if not change or slot.time_verdict in ("new", "gone"):
        return slot.time_verdict
    return f"{slot.time_verdict}: {'seems ' * (slot.time_verdict == 'inconclusive')}{change}"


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
    return f"{most:,}" if fewest in (None, most) else f"{fewest:,} to {most:,}"


def _site_words(slot: Slot) -> str:
    if not slot.sites:
        return ""
    more = f" and {len(slot.sites) - 1} more" if len(slot.sites) > 1 else ""
    return f"{PurePosixPath(slot.sites[0].file).name}:{slot.sites[0].line}{more}"
