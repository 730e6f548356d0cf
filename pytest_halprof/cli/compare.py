"""`halprof compare`."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_halprof.cli.saved_runs import read_run
from pytest_halprof.cli.view import View
from pytest_halprof.errors import UsageError
from pytest_halprof.gate.accept import as_baseline, is_copies_only
from pytest_halprof.gate.compare import compare, tolerance_for, without_verdicts
from pytest_halprof.gate.policy import Policy, parse_fail_on
from pytest_halprof.gate.store import Store
from pytest_halprof.model.baseline import Entry
from pytest_halprof.model.names import split_test_id
from pytest_halprof.model.results import RESULTS_FORMAT, Profile, Results, lost_tests
from pytest_halprof.reports.failure import explain
from pytest_halprof.text import printable
from pytest_halprof.units import parse_tolerance


def compare_files(
    before: Path, after: Path, tolerance_text: str | None, fail_on: str | None, view: View
) -> tuple[str, int]:
    view.files.check(before, after)
    policy = Policy(parse_fail_on(fail_on, "--fail-on"))
    tolerance = None if tolerance_text is None else parse_tolerance(tolerance_text, "--tolerance")
    earlier = Results(RESULTS_FORMAT, ()) if before.is_dir() else read_run(before)
    entries_of = _from_folder(before) if before.is_dir() else _from_profiles(earlier.tests)
    results = read_run(after)
    profiles = [_judged(p, entries_of(p.id), tolerance, policy) for p in results.tests]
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
    text, status = report(judged, policy, remarks + unfinished, view)
    return text, status or 2 * bool(unfinished)


def _judged(
    profile: Profile, entries: Sequence[Entry], tolerance: float | None, policy: Policy
) -> Profile:
    policy = dataclasses.replace(policy, copies_only=is_copies_only(profile))
    tolerance = tolerance_for(profile, tolerance)
    compared = compare(without_verdicts(profile), entries, tolerance, not policy.copies_only)
    return policy.decide(compared)


def report(results: Results, policy: Policy, remarks: list[str], view: View) -> tuple[str, int]:
    """The tables and then the causes of failure, and the exit status."""
    results = replace(results, switched_off=policy.switched_off)
    tables = "\n".join((view.present(results), *map(printable, remarks)))
    causes = [(p.id, explain(p) or "The test failed.") for p in results.tests if _has_failed(p)]
    lost = lost_tests(results)
    empty = results.unmeasured if "empty" in policy.fail_on else ()
    causes += ((test_id, "Nothing was profiled.") for test_id in dict.fromkeys((*lost, *empty)))
    skipped = set(results.skipped)
    causes = [(test_id, cause) for test_id, cause in causes if test_id not in skipped]
    parts = [tables, *(f"{printable(test_id)}\n{cause}" for test_id, cause in causes)]
    return "\n\n".join(parts), int(bool(causes))


def _has_failed(profile: Profile) -> bool:
    return bool(profile.failures) or not profile.test_passed


def _from_folder(folder: Path) -> Callable[[str], Sequence[Entry]]:
    store = Store(folder)
    return lambda test_id: store.entries_of(*split_test_id(test_id))


def _from_profiles(profiles: Sequence[Profile]) -> Callable[[str], Sequence[Entry]]:
    entries: dict[str, list[Entry]] = {}
    for profile in profiles:
        if not profile.errors:
            entries.setdefault(profile.id, []).append(
                as_baseline(profile, not is_copies_only(profile))
            )
    return lambda test_id: entries.get(test_id, ())
