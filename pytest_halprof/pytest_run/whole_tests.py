"""`--halprof-all`: counts the bodies of the tests that have no measuring fixture."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

import pytest

from pytest_halprof.errors import FileError
from pytest_halprof.model.baseline import Entry
from pytest_halprof.model.call_paths import SEPARATOR, figures_of
from pytest_halprof.model.names import split_test_id
from pytest_halprof.model.results import Profile
from pytest_halprof.profiler.body_counter import BodyCounter
from pytest_halprof.pytest_run.item_profiler import ItemProfiler, RunContext
from pytest_halprof.pytest_run.markers import marked_budgets, marked_options
from pytest_halprof.pytest_run.rerun import has_hidden_failure

__tracebackhide__ = True

_PATCHERS = {"monkeypatch", "mocker"}


class WholeTests:
    def __init__(self, context: RunContext) -> None:
        settings, self._store = context.settings, context.store
        self._counter = BodyCounter(
            settings.root, settings.packages, settings.machine, settings.most_events
        )
        self._unexpected: set[str] = set()
        """The paths that tests had beyond their baselines, less each test's own name."""

    def close(self) -> None:
        self._counter.close()

    def avoid_patches(self, item: pytest.Item) -> None:
        """Idle hooks must not outlive a fixture's patch of the same function, nor it them."""
        if not _PATCHERS.isdisjoint(getattr(item, "fixturenames", ())):
            self.close()

    @contextmanager
    def counting(
        self, item: pytest.Item, profiler: ItemProfiler, base: FrameType | None
    ) -> Iterator[None]:
        options = marked_options(item)
        is_random = getattr(getattr(item, "obj", None), "is_hypothesis_test", False) is True
        if options.counted is False or (is_random and not options.counted):
            yield
            return
        budgets, entries = marked_budgets(item), self._entries(profiler.subject.id)
        has_passed = False
        try:
            self._counter.start(base, needs_funcs=bool(budgets))
            yield
            has_passed = not (has_hidden_failure(item) or profiler.has_fixture)
        finally:
            # A marker on a class or module may well be meant for only some of its tests.
            is_marked = any(marker.name == "halprof_budget" for marker in item.own_markers)
            is_due = profiler.is_rerun or is_marked or self._has_work_due(entries)
            measured = self._counter.stop(has_passed, even_without_device=is_due)
            self.avoid_patches(item)
        if measured is not None:
            profiler.start(budgets)
            profiler.judge_body(measured, options)
            self._note_unexpected(profiler.profiles[0], entries)

    def _entries(self, test_id: str) -> Sequence[Entry]:
        try:
            return self._store.entries_of(*split_test_id(test_id))
        except FileError:
            return ()  # A test that uses a device reports it.

    def _has_work_due(self, entries: Sequence[Entry]) -> bool:
        """Not if all of it was to fill a cache, and another test has done that this time."""
        paths = set(map(_without_test, _stored_paths(entries)))
        return bool(entries) and not (paths and paths <= self._unexpected)

    def _note_unexpected(self, profile: Profile, entries: Sequence[Entry]) -> None:
        if profile.baseline == "none" or profile.count_changes:
            paths = figures_of(profile).paths.keys() - _stored_paths(entries)
            self._unexpected.update(map(_without_test, paths))


def _stored_paths(entries: Sequence[Entry]) -> set[str]:
    tables = (part.paths for entry in entries for part in (entry.shared, *entry.devices.values()))
    return {path for table in tables for path in table}


def _without_test(path: str) -> str:
    return path.split(SEPARATOR, 1)[-1]
