"""Sums the counts of each region."""

from collections.abc import Iterable

from pytest_halprof.model.call_paths import series_inside
from pytest_halprof.model.measured import Measured, region_funcs
from pytest_halprof.model.names import REGION, folded

_OF_THE_WHOLE_CALL = ("kept_bytes", "first_compiles")


def region_series(
    measured: Measured, declared: Iterable[str]
) -> dict[str, dict[str, tuple[int, ...]]]:
    """A `declared` name stands for the funcs that it matches, unless a range has that name."""
    regions: dict[str, set[str | None]] = {}
    for slot in measured.slots:
        module, _, name = (slot.func_id or "").partition(":")
        if slot.kind == "func" and module == REGION and slot.count != 0:
            regions.setdefault(folded(name), set()).add(slot.func_id)
    for name in declared:
        if folded(name) not in regions and (funcs := region_funcs(measured.slots, name)):
            regions[name] = funcs
    names = [name for name in measured.count_series if name not in _OF_THE_WHOLE_CALL]
    return {
        region: {name: series for name in names if (series := series_inside(measured, name, funcs))}
        for region, funcs in sorted(regions.items())
    }
