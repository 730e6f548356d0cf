"""Adds up the slots of a model's repeated layers, as `layers.*.mlp x24`."""

from collections.abc import Hashable, Iterable, Sequence
from math import hypot
from typing import Any

from msgspec.structs import replace

from pytest_halprof.model.measured import Site
from pytest_halprof.model.names import folded
from pytest_halprof.model.results import Slot

_SUMMED = (
    *("time_s", "device_s", "count", "min_count", "bytes"),
    *("baseline_time_s", "baseline_device_s", "baseline_count", "baseline_bytes"),
)


def likeness(slot: Slot) -> Hashable:
    """Equal for one slot of each layer. A layer whose verdict differs stands alone."""
    kind, name, func_id = slot.key
    return kind, name, folded(func_id), slot.time_verdict, slot.copies_verdict, slot.blamed


def layer_groups(slots: Iterable[Slot]) -> list[list[Slot]]:
    groups: dict[Hashable, list[Slot]] = {}
    for slot in slots:
        groups.setdefault(likeness(slot), []).append(slot)
    return list(groups.values())


def with_layers_folded(slots: Iterable[Slot]) -> list[Slot]:
    return list(map(merged, layer_groups(slots)))


def merged(slots: Sequence[Slot]) -> Slot:
    """One that stands for them all. They have one `likeness`."""
    first = slots[0]
    if len(slots) == 1:
        return first
    fields: dict[str, Any] = {name: _sum(slots, name) for name in _SUMMED}
    if (layers := len({slot.func_id for slot in slots})) > 1:
        names = ("func", "func_id", *["name"] * (first.kind == "func"))
        fields |= {name: f"{folded(getattr(first, name) or '')} x{layers}" for name in names}
    expected = [slot.time_s / slot.time_ratio for slot in slots if slot.time_s and slot.time_ratio]
    return replace(
        first,
        **fields,
        time_ratio=fields["time_s"] / sum(expected) if len(expected) == len(slots) else None,
        sampling_error_s=hypot(*(slot.sampling_error_s or 0 for slot in slots)) or None,
        sites=_sites(slots),
        samples_s=(),
        page_faults=(),
        baseline_samples_s=(),
    )


def _sum(items: Iterable[object], field: str) -> Any:
    values = [getattr(item, field) for item in items]
    return None if None in values else sum(values)


def _sites(slots: Sequence[Slot]) -> tuple[Site, ...]:
    lines: dict[tuple[str, int], list[Site]] = {}
    for site in (site for slot in slots for site in slot.sites):
        lines.setdefault((site.file, site.line), []).append(site)
    return tuple(Site(*line, _sum(on, "count"), _sum(on, "bytes")) for line, on in lines.items())
