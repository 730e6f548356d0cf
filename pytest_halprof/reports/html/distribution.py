"""A slot's samples beside the baseline's."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pytest_halprof.model.results import Slot
from pytest_halprof.text import counted
from pytest_halprof.units import format_time

_BINS, _HALF_HEIGHT = 40, 12
# The axis covers at least this much of the time, so that steady samples look steady.
_LEAST_SPAN = 0.5


class Distribution(NamedTuple):
    """Histograms on one axis, as SVG paths: this run's upwards and the baseline's downwards."""

    now: str
    before: str
    low: str
    high: str
    description: str


def distribution(slot: Slot) -> Distribution | None:
    series = [sorted(samples) for samples in (slot.samples_s, slot.baseline_samples_s) if samples]
    if not series or not (high := max(s[-1 - len(s) // 20] for s in series)):
        return None
    low = min(samples[0] for samples in series)
    margin = max(_LEAST_SPAN * high - (high - low), (high - low) / 10) / 2
    low, high = max(low - margin, 0), high + margin
    return Distribution(
        _histogram(slot.samples_s, low, high, -1),
        _histogram(slot.baseline_samples_s, low, high, 1),
        format_time(low),
        format_time(high),
        f"{counted(len(slot.samples_s), 'sample')} now, {len(slot.baseline_samples_s)} stored",
    )


def _histogram(samples: Sequence[float], low: float, high: float, direction: int) -> str:
    """What lies beyond the axis falls into the last bin."""
    bins = Counter(min(int((sample - low) / (high - low) * _BINS), _BINS - 1) for sample in samples)
    tallest = max(bins.values(), default=1)
    return "".join(
        f"M{index} 0v{direction * max(_HALF_HEIGHT * count / tallest, 1.5):.1f}h.85V0z"
        for index, count in sorted(bins.items())
    )
