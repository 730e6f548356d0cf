"""Which of a measurement's baselines applies, given the back ends that it used."""

from collections.abc import Sequence

from msgspec.structs import replace

from pytest_halprof.model.baseline import Entry, StoredCopy
from pytest_halprof.model.measured import Measured
from pytest_halprof.model.names import DIRECTIONS, TOTAL


def entry_for(measured: Measured, entries: Sequence[Entry]) -> Entry | None:
    return next((e for e in entries if set(e.backends) == set(measured.backends)), None)


def vanished_backends(measured: Measured, entries: Sequence[Entry]) -> tuple[str, ...]:
    """The back ends that this test has been recorded with, and now runs without."""
    now = set(measured.backends)
    if entry := entry_for(measured, entries):
        # Another set of back ends is an alternative; only a larger one shows a fall-back.
        entries = [other for other in entries if now < set(other.backends)]
        now.update(entry.accepted_without)
    return tuple(sorted({name for other in entries for name in other.backends} - now))


def entry_with_fewer_backends(measured: Measured, entries: Sequence[Entry]) -> Entry | None:
    """The entry to compare with when a back end is new, so that its copies count as added."""
    fewer = [entry for entry in entries if set(entry.backends) < set(measured.backends)]
    entry = max(fewer, key=lambda entry: len(entry.backends), default=None)
    if entry is None or entry.backends:
        return entry
    nothing = (StoredCopy(kind=kind, name=TOTAL, count=0, bytes=0) for kind in DIRECTIONS)
    return replace(entry, copies=tuple(nothing))
