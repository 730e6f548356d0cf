"""Times that have changed: the slots to blame, and then the totals."""

from collections.abc import Iterator, Sequence

from pytest_halprof.model.checks import TIME_CHECK
from pytest_halprof.model.measured import host_time, outermost
from pytest_halprof.model.names import DIRECTIONS, TOTAL
from pytest_halprof.model.results import Profile, Slot, slowdown_s
from pytest_halprof.reports.doubts import doubt_words
from pytest_halprof.reports.findings.finding import Finding
from pytest_halprof.reports.folding import layer_groups, merged, with_layers_folded
from pytest_halprof.reports.lines import change_words, slot_words, usage_words, where
from pytest_halprof.text import counted
from pytest_halprof.units import format_time


def slowdowns(profile: Profile, failures: Sequence[str]) -> Iterator[Finding]:
    regressed = [
        slot
        for slot in (*profile.slots, *profile.totals)
        if slot.time_verdict == "regressed" and TIME_CHECK[slot.kind] in failures
    ]
    blamed = [slot for slot in profile.slots if slot.blamed and TIME_CHECK[slot.kind] in failures]
    groups = layer_groups(blamed)
    groups.sort(key=lambda group: (group[0].kind == "kernel", -sum(map(slowdown_s, group))))
    for group in groups:
        yield _cause(profile, group)
    for total in regressed:
        if total.name == TOTAL and not any(slot.kind == total.kind for slot in blamed):
            yield _slower_total(profile, total)


def other_time_findings(profile: Profile, failures: Sequence[str]) -> Iterator[Finding]:
    if "first-call" in failures:
        times = profile.first_call_s, profile.baseline_first_call_s
        now, before = (format_time(seconds or 0) for seconds in times)
        yield Finding(
            "The first call is slower than the baseline",
            f"{now} against {before}",
            notes=["Look for more compiling or loading, or for a cache on disk that was empty."],
        )
    if not {"stale", "inconclusive"} & set(failures):
        return
    for slot in with_layers_folded((*profile.slots, *profile.totals)):
        if slot.time_verdict == "improved" and "stale" in failures:
            yield Finding(f"The baseline is stale: {_name(slot)} got faster", _figures(slot))
        elif slot.time_verdict == "inconclusive" and "inconclusive" in failures:
            figures = f"{_figures(slot)}: {doubt_words(slot)}"
            yield Finding(f"{_name(slot)} is inconclusive", figures)


def _cause(profile: Profile, layers: list[Slot]) -> Finding:
    slot = merged(layers)
    has_regressed = slot.time_verdict == "regressed"
    what = "is slower than the baseline" if has_regressed else "makes its caller slower"
    new = [s for s in _new_inside(profile, layers) if (s.time_s or 0) >= slowdown_s(slot) / 4]
    return Finding(
        f"{_name(slot)} {what}",
        _figures(slot) + _more_often(slot),
        where(slot.sites).removeprefix(", "),
        [list(_in_host_code(slot)), [f"new in it: {usage_words(s, with_time=True)}" for s in new]],
    )


def _slower_total(profile: Profile, total: Slot) -> Finding:
    verb = "is" if total.kind == "wall" else "are"
    buffers = with_layers_folded(
        slot for slot in profile.slots if slot.kind == total.kind and slot.time_s is not None
    )
    buffers.sort(key=lambda buffer: -(buffer.time_s or 0))
    return Finding(
        f"{_name(total)} {verb} slower than the baseline",
        _figures(total),
        causes=[[usage_words(buffer, with_time=True) for buffer in buffers]],
        notes=list(_unexplained_wall(profile)) if total.kind == "wall" else (),
    )


def _in_host_code(func: Slot) -> Iterator[str]:
    """Says so if that is where most of a func's slowdown lies."""
    if func.baseline_device_s is None or not func.device_s:
        return
    now, before = host_time(func) or 0, max((func.baseline_time_s or 0) - func.baseline_device_s, 0)
    if now - before > func.device_s - func.baseline_device_s:
        yield f"It is the host code: {format_time(now)} against {format_time(before)}"


def _more_often(slot: Slot) -> str:
    if slot.count is None or slot.baseline_count is None or slot.count == slot.baseline_count:
        return ""
    return f", run {counted(slot.count, 'time')} against {slot.baseline_count:,}"


def _new_inside(profile: Profile, funcs: list[Slot]) -> list[Slot]:
    """Their new funcs and kernels, which may only be renamed."""
    keys, slots, tree = {func.key for func in funcs}, profile.slots, profile.tree
    inner = {
        node.slot: slots[node.slot]
        for node in tree
        if node.parent is not None and slots[tree[node.parent].slot].key in keys
    }
    return with_layers_folded(
        slot
        for slot in inner.values()
        if slot.kind not in DIRECTIONS and slot.time_verdict == "new"
    )


def _unexplained_wall(profile: Profile) -> Iterator[str]:
    *copies, wall = profile.totals
    if any(slot.time_verdict == "regressed" for slot in (*profile.slots, *copies)):
        return
    outer = (profile.slots[index] for index in outermost(profile))
    parts = [slot for slot in outer if slot.kind not in DIRECTIONS] + copies
    is_known = all(slot.baseline_time_s is not None for slot in parts)
    if is_known and sum(map(slowdown_s, parts)) < slowdown_s(wall) / 2:
        yield (
            "No func or copy is slower on its own, so overlap was lost. Look for a new wait: a "
            "synchronize or finish, a blocking copy, or work moved onto one stream or queue."
        )
    else:
        yield "No func or copy has regressed on its own: see the smaller changes and new slots."


def _name(slot: Slot) -> str:
    return slot_words(slot.kind, slot.name, slot.func_id)


def _figures(slot: Slot) -> str:
    now = "no time" if slot.time_s is None else format_time(slot.time_s)
    change = change_words(slot)
    return f"{now} against {format_time(slot.baseline_time_s or 0)}{f' ({change})' * bool(change)}"
