"""Which of a test's baselines a profile answers to, given the back ends that it used."""

from collections.abc import Iterable

from msgspec.structs import replace

from pytest_halprof.model.baseline import Entry, StoredCopy
from pytest_halprof.model.names import DIRECTIONS, TOTAL, split_test_id
from pytest_halprof.model.results import (
    Profile,
)


def entry_for(profile: Profile, entries: Iterable[Entry]) -> Entry | None:
    backends = set(profile.backends)
    return next((e for e in _same_test(profile, entries) if set(e.backends) == backends), None)


def vanished_backends(profile: Profile, entries: Iterable[Entry]) -> tuple[str, ...]:
    """The back ends that this test has been recorded with, and now runs without."""
    siblings, now = _same_test(profile, entries), set(profile.backends)
    entry = entry_for(profile, siblings)
    if entry is not None:
        # Another set of back ends is an alternative; only a larger one shows a fall-back.
        siblings = [sibling for sibling in siblings if now < set(sibling.backends)]
        now.update(entry.accepted_without)
    return tuple(sorted({name for sibling in siblings for name in sibling.backends} - now))


def entry_with_fewer_backends(profile: Profile, entries: Iterable[Entry]) -> Entry | None:
    """A back end that has joined since brings copies that nobody has accepted yet."""
    fewer = [e for e in _same_test(profile, entries) if set(e.backends) < set(profile.backends)]
    entry = max(fewer, key=lambda entry: len(entry.backends), default=None)
    if entry is None or entry.backends:
        return entry
    nothing = (StoredCopy(kind=kind, name=TOTAL, count=0, bytes=0) for kind in DIRECTIONS)
    return replace(entry, copies=tuple(nothing))


def _same_test(profile: Profile, entries: Iterable[Entry]) -> list[Entry]:
    name = split_test_id(profile.id)[1]
    return [entry for entry in entries if (entry.test, entry.label) == (name, profile.label)]
