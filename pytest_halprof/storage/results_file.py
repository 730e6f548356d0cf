"""Reads the file of `--halprof-json`."""

from pathlib import Path

from msgspec.structs import replace

from pytest_halprof.errors import FileError
from pytest_halprof.model.counts import COUNTS, SLOT_FIELDS
from pytest_halprof.model.results import RESULTS_FORMAT, Profile, Results, Slot
from pytest_halprof.storage.json_input import FileKind

RESULTS = FileKind(
    noun="results file",
    format=RESULTS_FORMAT,
    most_bytes=2**30,
    remedy="Write it again with `pytest --halprof --halprof-json=FILE`.",
)
_UNCODED = {
    "It runs without ": "accepted-fallback",
    "No device work was seen": "no-device",
    "This baseline is being recorded under noise": "noisy-baseline",
    "The baseline is stale": "stale-baseline",
}
"""How these warnings begin in the files of releases that wrote no codes."""


class IsABaseline(FileError):
    pass


def read_results(path: Path) -> Results:
    document = RESULTS.read_json(path)
    if "baselines" in document:
        raise IsABaseline(f"{path} is a baseline, not a results file. {RESULTS.remedy}")
    results = RESULTS.convert(document, Results, path)
    return replace(
        results, tests=tuple(_with_counts(_with_warning_codes(t)) for t in results.tests)
    )


def _with_counts(profile: Profile) -> Profile:
    """A release that had no table of counts has the copies in its totals."""
    if profile.counts:
        return profile
    totals: dict[str, Slot] = {slot.kind: slot for slot in profile.totals}
    counts = {
        name: getattr(totals.get(count.storage), SLOT_FIELDS[count.unit], None)
        for name, count in COUNTS.items()
    }
    return replace(profile, counts=counts)


def _with_warning_codes(profile: Profile) -> Profile:
    if len(profile.warning_codes) == len(profile.warnings):
        return profile
    codes = (
        next((code for start, code in _UNCODED.items() if text.startswith(start)), "other")
        for text in profile.warnings
    )
    return replace(profile, warning_codes=tuple(codes))
