"""`halprof update --from`, as a pytest plugin: it loads the project's settings, and no code."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pytest

from pytest_halprof.checks.accept import accept_all, is_recorded_afresh
from pytest_halprof.checks.evaluate import evaluate_again
from pytest_halprof.checks.policy import Policy
from pytest_halprof.cli.output import complain, emit
from pytest_halprof.errors import HalprofError, UsageError
from pytest_halprof.model.names import split_test_id
from pytest_halprof.model.results import Profile, Results, lost_tests
from pytest_halprof.pytest_run.settings import read_settings
from pytest_halprof.reports.baselines import render_update
from pytest_halprof.reports.lines import Line, as_text, title
from pytest_halprof.storage.results_file import read_results
from pytest_halprof.storage.store import Store

_BRIEF_ROUNDS = 15


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--accept-results", action="append", help="set by `halprof update --from`")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> None:
    """`addopts` may hold options of a conftest file, or of a plugin that only CI has."""
    unknown = parser.parse_known_and_unknown_args(args)[1]
    args[:] = [argument for argument in args if argument not in unknown]


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int:
    paths = list(map(Path, config.getoption("accept_results")))
    try:
        settings = read_settings(config)
        lines, status = _accept(paths, Store(settings.folder), settings.policy)
    except HalprofError as error:
        return complain(error)
    emit(as_text(lines))
    return status


def _accept(paths: Sequence[Path], store: Store, policy: Policy) -> tuple[list[Line], int]:
    """Each test is judged again, since the baseline may have changed since it was written."""
    runs = [_read(path, store) for path in paths]
    measured = [profile for run in runs for profile in run.tests]
    if not measured:
        raise UsageError("No test in those results measured anything, so nothing can be accepted.")
    # Of several runs of a test on one machine, the last counts.
    latest = {(p.id, p.label, p.machine, p.backends): p for p in measured}
    policy = replace(policy, updating=True, tolerance=None)
    profiles = [
        evaluate_again(profile, store.entries_of(*split_test_id(profile.id)), policy)
        for profile in latest.values()
    ]
    edits = accept_all(store, profiles, not policy.counts_only)
    lost = {test_id for run in runs for test_id in lost_tests(run)}
    lost -= {profile.id for profile in profiles}
    lines = [
        *_warnings(profiles),
        *(Line(f"not recorded, because it has no profile: {name}", "bad") for name in sorted(lost)),
        *render_update(profiles, edits, store.folder),
    ]
    return lines, int(bool(lost) or not all(profile.test_passed for profile in profiles))


def _read(path: Path, store: Store) -> Results:
    results = read_results(path)
    if not results.finished:
        raise UsageError(f"{path} is of a run that did not finish. Accept one that did.")
    for profile in results.tests:
        module, name = split_test_id(profile.id)
        if not name or not _is_inside(module, store):
            raise UsageError(
                f"{path} has the id {profile.id!r}, which is not that of a test with a baseline "
                f"inside {store.folder}. Use a file from `pytest --halprof --halprof-json=FILE`."
            )
    return results


def _is_inside(module: str, store: Store) -> bool:
    is_plain = not {"", ".", ".."} & set(module.split("/")) and not set(module) & set("\\\0")
    if not is_plain or not PurePosixPath(module).suffix:
        return False
    target = Path(os.path.realpath(store.path(module)))
    return target.is_relative_to(os.path.realpath(store.folder))


def _warnings(profiles: Sequence[Profile]) -> Iterator[Line]:
    brief = []
    for profile in (profile for profile in profiles if profile.test_passed):
        name = title(profile.id, profile.label)
        yield from (Line(f"warning: {name}: {text}", "doubtful") for text in profile.warnings)
        is_stored = any(is_recorded_afresh(profile, s) for s in (*profile.slots, *profile.totals))
        if is_stored and profile.rounds < _BRIEF_ROUNDS:
            brief.append(name)
    if brief:
        more = f" and {len(brief) - 1:,} more" if brief[1:] else ""
        yield Line(
            f"warning: {brief[0]}{more} had under {_BRIEF_ROUNDS} rounds, which makes a weak "
            "baseline. A run with --halprof-strict measures what is missing for longer.",
            "doubtful",
        )
