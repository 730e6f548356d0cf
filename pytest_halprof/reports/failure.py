"""Why a test failed: the cause first, then where it is."""

from collections.abc import Iterator, Sequence

from pytest_halprof.model.checks import NO_DEVICE, OWN, TIME_CHECK, budget_check
from pytest_halprof.model.counts import COUNTS, LIMIT_UNITS, SLOT_FIELDS
from pytest_halprof.model.figures import Varying
from pytest_halprof.model.measured import host_time, library_versions, outermost, warnings_of
from pytest_halprof.model.names import DIRECTIONS, TOTAL
from pytest_halprof.model.results import Profile, Slot, slowdown_s
from pytest_halprof.reports import counts
from pytest_halprof.reports.doubts import doubt_words
from pytest_halprof.reports.lines import (
    Line,
    as_text,
    budget_words,
    change_words,
    direction_words,
    slot_words,
    where,
)
from pytest_halprof.text import counted
from pytest_halprof.units import format_size, format_sizes, format_time

_MOST_OFFENDERS = 8


def explain(profile: Profile) -> str:
    prefix = "" if profile.label is None else f"[{profile.label}] "
    causes = cause_lines(profile, profile.failures)
    lines = [text if text.startswith(" ") else prefix + text for text in causes]
    return as_text(map(Line, (*lines, *how_to_accept(profile))))


def how_to_accept(profile: Profile) -> list[str]:
    """The line with the update command, or none where that would not mend the failure."""
    command = profile.accept_command
    can_be_accepted = command and set(profile.failures) - {"inconclusive", *OWN}
    return [f"To accept this as the baseline: {command}"] if can_be_accepted else []


def cause_lines(profile: Profile, failures: Sequence[str]) -> Iterator[str]:
    """What these checks have found."""
    yield from profile.errors
    yield from _budgets(profile, failures)
    if "empty" in failures and profile.tree:
        unwatched = f" It uses {', '.join(profile.unwatched)}." if profile.unwatched else ""
        yield f"Nothing was profiled on a device.{unwatched}"
        yield f"  {NO_DEVICE}"
    elif "empty" in failures:
        yield "Nothing was profiled: no func of yours ran, and no back end saw device work."
    if "vanished" in failures:
        yield (
            f"The baseline used {', '.join(profile.vanished)}, but this run did no work there. "
            "Has it fallen back to the CPU? See `halprof doctor`."
        )
    for total in profile.totals:
        if total.copies_verdict == "regressed" and "copies" in failures:
            yield from _copies(profile, total, "More")
    if "copies" in failures and any(t.copies_verdict == "regressed" for t in profile.totals):
        yield f"  {COUNTS['copies_to_host'].remedy}"
    yield from counts.count_failures(profile, failures)
    if counts.has_count_failure(profile, failures):
        yield from _versions(profile.counted_with, library_versions(profile))
        if profile.is_whole_test and profile.rerun:
            yield "  It is still so in a second run."
    yield from _times(profile, failures)
    if "first-call" in failures:
        times = profile.first_call_s, profile.baseline_first_call_s
        now, before = (format_time(seconds or 0) for seconds in times)
        yield f"The first call is slower than the baseline: {now} against {before}"
        yield "  Look for more compiling or loading, or for a cache on disk that was empty."
    if "stale" in failures:
        yield from _improvements(profile)
    if "inconclusive" in failures:
        for slot in (*profile.slots, *profile.totals):
            if slot.time_verdict == "inconclusive":
                yield f"{_timing(slot, 'is inconclusive')}: {doubt_words(slot)}"
    if "missing" in failures:
        what = "baseline" if profile.baseline == "none" else f"times from {profile.machine}"
        yield f"This test has no {what}."


def _budgets(profile: Profile, failures: Sequence[str]) -> Iterator[str]:
    for budget in profile.budgets:
        if budget_check(budget) in failures:
            yield budget_words(budget)
            if budget.outcome == "exceeded":
                unit = LIMIT_UNITS.get(budget.measure, "number")
                slots = [profile.slots[index] for index in budget.slots]
                slots.sort(key=lambda slot: -(getattr(slot, SLOT_FIELDS[unit]) or 0))
                yield from _offenders([_usage(slot, unit == "seconds") for slot in slots])
                yield from counts.cause_lines(budget.causes, unit, 1)


def _usage(slot: Slot, with_time: bool) -> str:
    figures = [format_time(slot.time_s)] if with_time and slot.time_s is not None else []
    noun = ("launch", "launches") if slot.kind == "kernel" else ("call", "calls")
    is_copy = slot.kind in DIRECTIONS
    if slot.count is not None:
        figures.append(_amount(slot.count, slot.bytes) if is_copy else counted(slot.count, *noun))
    subject = slot_words(slot.kind, slot.name, slot.func_id)
    return f"{subject}: {', '.join(figures)}{where(slot.sites)}"


def _copies(profile: Profile, total: Slot, more_or_fewer: str) -> Iterator[str]:
    finding = f"{more_or_fewer} copying {direction_words(total.kind)} than the baseline"
    how = "going by the number of buffers" if total.count is None else _totals(total)
    changes = counts.copy_changes(profile, total.kind)
    for change in changes[:1]:
        if isinstance(change.figure, Varying) or isinstance(change.baseline, Varying):
            how = counts.against(change)
    yield f"{finding}: {how}"
    yield from counts.copy_paths(profile, total.kind)
    shown = (total.copies_verdict, "new", "gone")
    slots = [s for s in profile.slots if s.kind == total.kind and s.copies_verdict in shown]
    by_count = total.count != total.baseline_count
    slots.sort(key=lambda slot: -_growth(slot, by_count))
    for index, line in enumerate(_offenders([_copy_change(slot) for slot in slots])):
        sites = slots[index].sites if index < _MOST_OFFENDERS else ()
        if len(sites) < 2:
            yield line + where(sites)
            continue
        # Any of them may be the new one, since a baseline holds no lines.
        yield line
        yield from (f"    {_amount(s.count, s.bytes)} at {s.file}:{s.line}" for s in sites)


def _growth(slot: Slot, by_count: bool) -> int:
    if by_count:
        return (slot.count or 0) - (slot.baseline_count or 0)
    return (slot.bytes or 0) - (slot.baseline_bytes or 0)


def _totals(slot: Slot) -> str:
    now, before = format_sizes(slot.bytes or 0, slot.baseline_bytes or 0)
    copies = counted(slot.count or 0, "copy", "copies")
    return f"{copies} and {now}, against {slot.baseline_count:,} and {before}"


def _copy_change(slot: Slot) -> str:
    name = f"{slot.name} in {slot.func}" if slot.func else slot.name
    if slot.copies_verdict == "gone" or slot.count is None:
        return f"{name}: {slot.copies_verdict}"
    now = _amount(slot.count, slot.bytes)
    if slot.copies_verdict == "new":
        return f"{name}: new, {now}"
    before = _amount(slot.baseline_count, slot.baseline_bytes)
    change = _totals(slot) if now == before else f"{now}, against {before}"
    return f"{name}: {change}"


def _amount(count: int | None, size: int | None) -> str:
    if count and count > 1:
        return f"{count:,} copies averaging {format_size(round((size or 0) / count))}"
    return f"{counted(count or 0, 'copy', 'copies')} of {format_size(size or 0)}"


def _times(profile: Profile, failures: Sequence[str]) -> Iterator[str]:
    regressed = [
        slot
        for slot in (*profile.slots, *profile.totals)
        if slot.time_verdict == "regressed" and TIME_CHECK[slot.kind] in failures
    ]
    causes = [s for s in profile.slots if s.blamed and TIME_CHECK[s.kind] in failures]
    causes.sort(key=lambda slot: (slot.kind == "kernel", -slowdown_s(slot)))
    for slot in causes[:_MOST_OFFENDERS]:
        finding = "is slower than the baseline" if slot in regressed else "makes its caller slower"
        yield _timing(slot, finding) + _more_often(slot) + where(slot.sites)
        yield from _in_host_code(slot)
        yield from _offenders([f"new in it: {_usage(s, True)}" for s in _new_inside(profile, slot)])
    for slot in regressed:
        if slot.name == TOTAL and not any(cause.kind == slot.kind for cause in causes):
            verb = "is" if slot.kind == "wall" else "are"
            yield _timing(slot, f"{verb} slower than the baseline")
            buffers = [s for s in profile.slots if s.kind == slot.kind and s.time_s is not None]
            buffers.sort(key=lambda buffer: -(buffer.time_s or 0))
            yield from _offenders([_usage(buffer, with_time=True) for buffer in buffers])
    if any(slot.kind == "wall" for slot in regressed):
        yield from _unexplained_wall(profile)
    if regressed:
        growing = (text for text, code in warnings_of(profile).items() if code == "growing-time")
        yield from (f"  {text}" for text in growing)
        yield from _versions(profile.baseline_versions, profile.versions)


def _in_host_code(func: Slot) -> Iterator[str]:
    """Says so if that is where most of a func's slowdown lies."""
    if func.baseline_device_s is None or not func.device_s:
        return
    now, before = host_time(func) or 0, max((func.baseline_time_s or 0) - func.baseline_device_s, 0)
    if now - before > func.device_s - func.baseline_device_s:
        yield f"  It is the host code: {format_time(now)} against {format_time(before)}"


def _versions(stored: Sequence[str], current: Sequence[str]) -> Iterator[str]:
    if stored and (changed := set(stored) ^ set(current)):
        then, now = (", ".join(sorted(changed & set(side))) for side in (stored, current))
        yield f"  The baseline was recorded with {then}; this run has {now}."


def _more_often(slot: Slot) -> str:
    if slot.count is None or slot.baseline_count is None or slot.count == slot.baseline_count:
        return ""
    return f", run {counted(slot.count, 'time')} against {slot.baseline_count:,}"


def _new_inside(profile: Profile, func: Slot) -> list[Slot]:
    """Its new funcs and kernels that are large enough to matter. They may only be renamed."""
    inner = {
        profile.slots[node.slot]: None
        for node in profile.tree
        if node.parent is not None and profile.slots[profile.tree[node.parent].slot] is func
    }
    return [
        slot
        for slot in inner
        if slot.kind not in DIRECTIONS
        and slot.time_verdict == "new"
        and (slot.time_s or 0) >= slowdown_s(func) / 4
    ]


def _unexplained_wall(profile: Profile) -> Iterator[str]:
    *copies, wall = profile.totals
    if any(slot.time_verdict == "regressed" for slot in (*profile.slots, *copies)):
        return
    outer = (profile.slots[index] for index in outermost(profile))
    parts = [slot for slot in outer if slot.kind not in DIRECTIONS] + copies
    is_known = all(slot.baseline_time_s is not None for slot in parts)
    if is_known and sum(map(slowdown_s, parts)) < slowdown_s(wall) / 2:
        yield (
            "  No func or copy is slower on its own, so overlap was lost. Look for a new wait: a "
            "synchronize or finish, a blocking copy, or work moved onto one stream or queue."
        )
    else:
        yield "  No func or copy has regressed on its own: see the smaller changes and new slots."


def _improvements(profile: Profile) -> Iterator[str]:
    for slot in (*profile.slots, *profile.totals):
        if slot.name == TOTAL and slot.copies_verdict == "improved":
            yield from _copies(profile, slot, "The baseline is stale. Less")
        if slot.time_verdict == "improved":
            yield f"The baseline is stale: {_timing(slot, 'got faster')}"


def _timing(slot: Slot, predicate: str) -> str:
    now = "no time" if slot.time_s is None else format_time(slot.time_s)
    change = change_words(slot)
    return (
        f"{slot_words(slot.kind, slot.name, slot.func_id)} {predicate}: {now} against "
        f"{format_time(slot.baseline_time_s or 0)}{f' ({change})' if change else ''}"
    )


def _offenders(lines: list[str]) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:_MOST_OFFENDERS])
    if len(lines) > _MOST_OFFENDERS:
        yield f"  and {len(lines) - _MOST_OFFENDERS} more"
