"""`halprof history`: the commits at which a baseline's count or time has changed."""

import os
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import median
from typing import NamedTuple

from pytest_halprof.checks.counting.stored import copy_totals
from pytest_halprof.errors import UsageError, suggest
from pytest_halprof.model.baseline import Entry
from pytest_halprof.model.counts import COUNTS
from pytest_halprof.model.figures import Figures, Varying, highest
from pytest_halprof.model.history import Change, History, HistoryOfTest, Metric
from pytest_halprof.reports.lines import slot_words
from pytest_halprof.revisions.git import checkout_around, is_shallow
from pytest_halprof.revisions.past_baselines import snapshots

_LEAST_CHANGE_OF_A_TIME = 0.05
_SHALLOW = "This is a shallow clone, so older commits are missing. Run `git fetch --unshallow`."
_Test = tuple[str, str | None]


class _Value(NamedTuple):
    amount: float
    by_path: Mapping[str, int] = {}


def read_history(folder: Path, pattern: str | None) -> History:
    """`pattern` is a part of the tests' ids, and may have wildcards."""
    real = Path(os.path.realpath(folder))
    checkout = checkout_around(next(path for path in (real, *real.parents) if path.is_dir()))
    history = History([], [], [_SHALLOW] * is_shallow(checkout))
    tests: dict[_Test, HistoryOfTest] = {}
    listed: dict[str, dict[_Test, dict[Metric, _Value]]] = {}
    for commit, modules, unreadable in snapshots(checkout, real.relative_to(checkout).as_posix()):
        history.commits.append(commit)
        for module, cause in unreadable.items():
            history.notes.append(f"{module} cannot be read at {commit.id[:12]}: {cause}.")
        for module, entries in modules.items():
            before, now = listed.setdefault(module, {}), dict[_Test, dict[Metric, _Value]]()
            for entry in entries:
                now.setdefault((f"{module}::{entry.test}", entry.label), {}).update(_values(entry))
            for test in before | now:
                if changes := list(_advance(before.setdefault(test, {}), now.get(test, {}))):
                    tests.setdefault(test, HistoryOfTest(*test, [])).changes.append(
                        (commit, changes)
                    )
    if not tests:
        remedy = "Record some with `halprof update` and commit them, or name their folder: --dir."
        raise UsageError(
            " ".join((f"No commit has baselines in {folder}.", *history.notes, remedy))
        )
    chosen = [test for test in tests.values() if pattern is None or _matches(test.id, pattern)]
    if not chosen:
        hint = suggest(pattern or "", {test_id.rpartition("::")[2] for test_id, _ in tests})
        raise UsageError(f"No test like {pattern!r} has ever had a baseline. {hint}")
    chosen.sort(key=lambda test: (test.id, test.label or ""))
    return history._replace(tests=list(map(_without_needless_backends, chosen)))


def _without_needless_backends(test: HistoryOfTest) -> HistoryOfTest:
    if len({change.metric.backends for _, changes in test.changes for change in changes}) > 1:
        return test
    plain = [
        (commit, [c._replace(metric=c.metric._replace(backends=None)) for c in changes])
        for commit, changes in test.changes
    ]
    return test._replace(changes=plain)


def _matches(test_id: str, pattern: str) -> bool:
    return pattern in test_id or fnmatchcase(test_id, f"*{pattern.replace('[', '[[]')}*")


def _advance(listed: dict[Metric, _Value], now: dict[Metric, _Value]) -> Iterator[Change]:
    """A time is compared with the last that was listed, so that a slow drift shows too."""
    for metric in now | listed:
        before, after = listed.get(metric), now.get(metric)
        if before and after and metric.unit == "seconds":
            shorter, longer = sorted((before.amount, after.amount))
            if longer <= shorter * (1 + _LEAST_CHANGE_OF_A_TIME):
                continue
        if after:
            listed[metric] = after
        else:
            del listed[metric]
        if not (before and after):
            yield Change(metric, before.amount if before else None, after.amount if after else None)
        elif before.amount != after.amount:
            yield Change(metric, before.amount, after.amount, _most_changed_path(before, after))


def _most_changed_path(before: _Value, after: _Value) -> str:
    sign = 1 if after.amount > before.amount else -1
    paths = {**before.by_path, **after.by_path}
    gains = {p: sign * (after.by_path.get(p, 0) - before.by_path.get(p, 0)) for p in paths}
    return max((path for path in gains if gains[path] > 0), key=gains.__getitem__, default="")


def _values(entry: Entry) -> Iterator[tuple[Metric, _Value]]:
    backends = tuple(sorted(entry.backends))
    parts: dict[str, Figures] = {"": entry.shared, **entry.devices}
    for place, part in parts.items():
        totals = part.counts if place else copy_totals(entry) | part.counts
        for region, counts in {"": totals, **part.regions}.items():
            for name, figure in counts.items():
                count = COUNTS[name]
                words = count.words + f" in {region}" * bool(region)
                rows = () if region else part.paths.items()
                paths = {path: highest(row[name]) for path, row in rows if name in row}
                yield Metric(words, count.unit, place, backends), _Value(highest(figure), paths)
                if isinstance(figure, Varying):
                    whole = Metric(f"{words}, over all calls", count.unit, place, backends)
                    yield whole, _Value(figure.sum)
    for times in entry.machines:
        for time in times.times:
            modes = ["device clock"] * (time.clock == "device") + ["cold cache"] * times.cold_cache
            name, place = slot_words(time.kind, time.name, time.func_id), times.machine
            place += f" ({', '.join(modes)})" * bool(modes)
            metric = Metric(name, "seconds", place, backends, time.kind != "wall")
            yield metric, _Value(median(time.samples_s))
