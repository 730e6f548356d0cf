"""Compares the copied buffers with the baseline's. The totals decide, and these explain."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from pytest_halprof.checks.counting.judge import verdict_of, worst
from pytest_halprof.model.baseline import Entry, StoredBuffer, StoredCopy
from pytest_halprof.model.counts import OF_COPIES, SLOT_FIELDS
from pytest_halprof.model.measured import Measured, MeasuredSlot, SlotKey
from pytest_halprof.model.names import TOTAL, folded
from pytest_halprof.model.results import Slot, Verdict


def with_layers_folded(copies: Iterable[StoredCopy]) -> Iterator[StoredCopy]:
    """One record stands for the layers that copy alike. Any that differ keep their own."""
    layers: dict[SlotKey, list[StoredCopy]] = {}
    for copy in copies:
        layers.setdefault(_folded_key(copy.key), []).append(copy)
    for (_, _, func_id), group in layers.items():
        alike = [replace(copy, func_id=func_id) for copy in group]
        usual, number = Counter(alike).most_common(1)[0]
        yield from [usual] * (number > 1)
        yield from (c for c, like in zip(group, alike, strict=True) if number == 1 or like != usual)


def _folded_key(key: SlotKey) -> SlotKey:
    return key[0], key[1], folded(key[2])


class CopyJudge:
    """A buffer gets a verdict only if it changed in the same way as its direction's total."""

    def __init__(
        self, measured: Measured, entry: Entry | None, verdicts: Mapping[str, Verdict]
    ) -> None:
        records = {copy.key: copy for copy in entry.copies} if entry else {}
        layers = {slot.key: _folded_key(slot.key) for slot in measured.slots}
        self.stored = {key: records[fold] for key, fold in layers.items() if fold in records}
        matched = set(layers.values()) - set(layers)
        self.stored |= {key: copy for key, copy in records.items() if key not in matched}
        self._totals = {slot.kind: self._change(slot, verdicts) for slot in measured.totals}

    def judge(self, slot: Slot) -> Slot:
        stored = self.stored.get(slot.key)
        if stored is None:
            # With no count, it was copied only after the counted calls.
            return replace(slot, copies_verdict="new") if slot.count or slot.name == TOTAL else slot
        total = self._totals.get(slot.kind)
        is_alike = slot.name == TOTAL or self._change(slot, {}) == total
        return replace(
            slot,
            copies_verdict=total if is_alike else "unchanged",
            baseline_count=stored.count,
            baseline_bytes=stored.bytes,
        )

    def _change(self, slot: MeasuredSlot, known: Mapping[str, Verdict]) -> Verdict:
        if (stored := self.stored.get(slot.key)) is None:
            return "new"
        fields = {n: SLOT_FIELDS[c.unit] for n, c in OF_COPIES.items() if c.storage == slot.kind}
        return worst(
            known.get(name) or verdict_of(getattr(slot, field) or 0, getattr(stored, field))
            for name, field in fields.items()
        )


class BufferJudge:
    """Where copies cannot be counted, the buffers that are copied still can."""

    def __init__(self, measured: Measured, entry: Entry | None) -> None:
        buffers: Iterable[StoredBuffer] = (entry and entry.uncounted) or ()
        self.stored = {buffer.key: buffer for buffer in buffers}
        self._has_baseline = entry is not None
        self._growth = Counter(slot.kind for slot in measured.slots)
        self._growth.subtract(buffer.kind for buffer in self.stored.values())

    def judge(self, slot: Slot) -> Slot:
        verdict: Verdict = "unchanged" if slot.key in self.stored else "new"
        if slot.key == (slot.kind, TOTAL, "") and self._has_baseline:
            growth = self._growth[slot.kind]
            verdict = "regressed" if growth > 0 else "improved" if growth < 0 else "unchanged"
        return replace(slot, copies_verdict=verdict)
