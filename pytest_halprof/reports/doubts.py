"""What a run could have seen; why a time is inconclusive, and what to do about it."""

from collections.abc import Iterator

from pytest_halprof.model.results import Doubt, Profile, Slot
from pytest_halprof.reports.lines import Line, ratio_words, slot_words

_MOST_NAMES, _MOST_CATCHES = 4, 3
_OTHER_MACHINE = (
    "Run it again later; if the change lasts, use `halprof against`, or record under a new "
    "--halprof-machine."
)
_WORDS: dict[Doubt, str] = {
    "noise": "the times vary too much to tell. Use a quieter machine, or a longer measure_for.",
    "borderline": (
        "the change is too near the tolerance to tell. Measure for longer, or change the tolerance."
    ),
    "noisy_baseline": (
        "the baseline's times vary too much to tell. Run `halprof update` on a quiet machine."
    ),
    "slower_machine": (
        "the machine is slower than it was for the baseline, by enough to explain the change. "
        + _OTHER_MACHINE
    ),
    "faster_machine": (
        "the machine is faster than it was for the baseline, which could hide a slowdown. "
        + _OTHER_MACHINE
    ),
    "page_faults": (
        "page faults differ from the baseline's, by enough to explain the change. Reuse buffers "
        "between calls to make it steady."
    ),
    "few_samples": (
        "too few samples fell in it to tell, now or for the baseline. Use a longer measure_for, "
        "or let the program run the pipeline more often."
    ),
    "busy_machine": (
        "other processes are busy, which can take overlap away. Run it again when all is quiet."
    ),
    "throttled": "the GPU was throttled. The warnings say by what.",
    "untimed": "no sync was possible, so there is no time. The warnings say why.",
}


def doubt_words(slot: Slot) -> str:
    return _WORDS[slot.doubt or "noise"]


def sensitivity(profile: Profile) -> Iterator[Line]:
    """For the longest kernels and copies, or else funcs, and for the wall time."""
    known = [slot for slot in profile.slots if slot.would_catch is not None and slot.time_s]
    longest = sorted(known, key=lambda slot: (slot.kind == "func", -(slot.time_s or 0)))
    shown = [s for s in (*longest[:_MOST_CATCHES], profile.totals[-1]) if s.would_catch is not None]
    names: dict[str, list[str]] = {}
    for slot in shown:
        names.setdefault(ratio_words(1 + (slot.would_catch or 0)), []).append(_name(slot, profile))
    if catches := [f"{change} in {', '.join(each)}" for change, each in names.items()]:
        yield Line(f"would catch {'; '.join(catches)}")


def _name(slot: Slot, profile: Profile) -> str:
    if slot.kind == "func":
        return slot.name
    is_shared = sum((s.kind, s.name) == (slot.kind, slot.name) for s in profile.slots) > 1
    return slot_words(slot.kind, slot.name, slot.func_id if is_shared else None)


def render_doubts(profile: Profile) -> Iterator[Line]:
    ratio = profile.machine_ratio
    if ratio and max(ratio, 1 / ratio) > 1 + max(profile.tolerance or 0, 0.1):
        change = f"{ratio:.1f}x slower" if ratio > 1 else f"{1 / ratio:.1f}x faster"
        yield Line(f"note: This machine is {change} than it was for the baseline.", "doubtful")
    names: dict[str, list[str]] = {}
    for slot in (*profile.slots, *profile.totals):
        if slot.time_verdict == "inconclusive":
            name = slot_words(slot.kind, slot.name, slot.func_id)
            names.setdefault(doubt_words(slot), []).append(name)
    for words, slots in names.items():
        more = f" and {len(slots) - _MOST_NAMES} more" if len(slots) > _MOST_NAMES else ""
        yield Line(f"inconclusive: {', '.join(slots[:_MOST_NAMES])}{more}: {words}", "doubtful")
