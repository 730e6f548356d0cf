"""Why a time is inconclusive, and what to do about it."""

from collections.abc import Iterator

from pytest_halprof.model.results import Doubt, Profile, Slot
from pytest_halprof.reports.lines import Line, slot_words

_MOST_NAMES = 4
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
    "untimed": "no sync was possible, so there is no time. The warnings say why.",
}


def doubt_words(slot: Slot) -> str:
    return _WORDS[slot.doubt or "noise"]


def render_doubts(profile: Profile) -> Iterator[Line]:
    ratio = profile.machine_ratio
    if ratio and max(ratio, 1 / ratio) > 1 + max(profile.tolerance or 0, 0.1):
        change = f"{ratio:.1f}x slower" if ratio > 1 else f"{1 / ratio:.1f}x faster"
        yield Line(f"note: This machine is {change} than it was for the baseline.")
    names: dict[str, list[str]] = {}
    for slot in (*profile.slots, *profile.totals):
        if slot.time_verdict == "inconclusive":
            name = slot_words(slot.kind, slot.name, slot.func_id)
            names.setdefault(doubt_words(slot), []).append(name)
    for words, slots in names.items():
        more = f" and {len(slots) - _MOST_NAMES} more" if len(slots) > _MOST_NAMES else ""
        yield Line(f"inconclusive: {', '.join(slots[:_MOST_NAMES])}{more}: {words}", "doubtful")
