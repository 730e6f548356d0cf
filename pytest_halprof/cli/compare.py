"""`halprof compare`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_halprof.checks.accept import as_baseline
from pytest_halprof.checks.evaluate import evaluate_again
from pytest_halprof.checks.policy import Policy, parse_fail_on
from pytest_halprof.cli.saved_runs import read_run
from pytest_halprof.errors import UsageError
from pytest_halprof.model.baseline import Entry
from pytest_halprof.model.names import split_test_id
from pytest_halprof.model.results import RESULTS_FORMAT, Profile, Results
from pytest_halprof.reports.view import View
from pytest_halprof.storage.store import Store
from pytest_halprof.units import parse_tolerance


def compare_files(
    before: Path, after: Path, tolerance_text: str | None, fail_on: str | None, view: View
) -> tuple[str, int]:
    view.files.check(before, after)
    tolerance = None if tolerance_text is None else parse_tolerance(tolerance_text, "--tolerance")
    policy = Policy(parse_fail_on(fail_on, "--fail-on"), tolerance)
    earlier = Results(RESULTS_FORMAT, ()) if before.is_dir() else read_run(before)
    entries_of = _from_folder(before) if before.is_dir() else _from_profiles(earlier.tests)
    results = read_run(after)
    profiles = [evaluate_again(p, entries_of(p.id), policy) for p in results.tests]
    if all(profile.baseline == "none" and not profile.vanished for profile in profiles):
        raise UsageError(
            f"{before} and {after} have no measurement in common, so nothing was compared. "
            "Both must come from the same tests."
        )
    absent = {p.id for p in earlier.tests} - {p.id for p in profiles}
    remarks = [f"  only in {before}: {test_id}" for test_id in sorted(absent)]
    unfinished = [
        f"{path} is of a run that did not finish, so tests may be missing. Compare one that did."
        for path, run in ((before, earlier), (after, results))
        if not run.finished
    ]
    judged = replace(results, tests=tuple(profiles))
    text, status = view.conclude(judged, policy, remarks + unfinished)
    return text, status or 2 * bool(unfinished)


def _from_folder(folder: Path) -> Callable[[str], Sequence[Entry]]:
    store = Store(folder)
    return lambda test_id: store.entries_of(*split_test_id(test_id))


def _from_profiles(profiles: Sequence[Profile]) -> Callable[[str], Sequence[Entry]]:
    entries: dict[str, list[Entry]] = {}
    for profile in profiles:
        if not profile.errors:
            entries.setdefault(profile.id, []).append(as_baseline(profile))
    return lambda test_id: entries.get(test_id, ())
