"""The plugin behind `halprof prune`: removes the baselines of tests that no longer exist."""

import os
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path

import pytest

from pytest_halprof.errors import HalprofError, UsageError
from pytest_halprof.model.baseline import Entry
from pytest_halprof.pytest_run.project import module_id, name_in_module
from pytest_halprof.pytest_run.settings import read_settings
from pytest_halprof.reports.baselines import render_edits
from pytest_halprof.reports.lines import Line, as_text
from pytest_halprof.storage.store import Store
from pytest_halprof.text import storable


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--dry-run-prune", action="store_true", help="set by `halprof prune --dry-run`"
    )


def pytest_configure(config: pytest.Config) -> None:
    try:
        settings = read_settings(config)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(_Pruner(settings.root, Store(settings.folder)))


class _Pruner:
    def __init__(self, root: Path, store: Store) -> None:
        self._root, self._store = root, store
        self._collected: dict[str, set[str]] = {}
        self._modules: set[str] = set()
        self._hidden: dict[str, set[str]] = {}
        self._is_clean = True

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        self._is_clean &= not report.failed
        if report.skipped and isinstance(collector, pytest.File | pytest.Class):
            name = name_in_module(collector)
            self._hide(collector, name and f"{name}::")
        # Doctests and linters collect files too, but that says nothing about their tests.
        elif report.passed and type(collector) is pytest.Module:
            self._modules.add(module_id(collector, self._root))
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        name = name_in_module(item)
        self._collected.setdefault(module_id(item, self._root), set()).add(storable(name))
        # With no devices to parametrize over, say, pytest collects one skipped placeholder.
        reasons = (str(mark.kwargs.get("reason")) for mark in item.iter_markers())
        if any(reason.startswith("got empty parameter set") for reason in reasons):
            self._hide(item, name.partition("[")[0] + "[")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        config = session.config
        if not self._is_clean:
            pytest.exit("nothing was pruned, because collection had errors. Fix them first.", 2)
        if config.getoption("lf", False) or any("::" in arg for arg in config.args):
            pytest.exit("nothing was pruned: that needs whole files. Drop --lf and `::`.", 2)
        if not self._collected:
            pytest.exit("nothing was pruned: no test was collected. Is this the right folder?", 2)
        stored = self._store.modules()
        is_foreign = stored and not self._store.folder.is_relative_to(self._root)
        if is_foreign and not any((self._root / module).exists() for module in stored):
            pytest.exit(f"nothing was pruned: no baseline has its module under {self._root}.", 2)
        dry_run = config.getoption("dry_run_prune")
        try:
            change = self._store.plan if dry_run else self._store.edit
            edits = change(stored, self._survivors)
        except HalprofError as error:
            pytest.exit(str(error), 2)
        lines = render_edits(edits, "would remove" if dry_run else "removed")
        config.get_terminal_writer().line(as_text(lines if edits else [Line("Nothing to prune.")]))
        return True

    def _hide(self, node: pytest.Item | pytest.Collector, prefix: str) -> None:
        self._hidden.setdefault(module_id(node, self._root), set()).add(prefix)

    def _survivors(self, module: str, entries: Sequence[Entry]) -> Iterable[Entry]:
        if module not in self._modules:
            # Skipped, ignored or not asked for: only a file that is gone proves anything.
            is_gone = not module.startswith("_external/") and not os.path.lexists(
                self._root / module
            )
            return () if is_gone else entries
        names, hidden = self._collected.get(module, ()), tuple(self._hidden.get(module, ()))
        return [entry for entry in entries if entry.test in names or entry.test.startswith(hidden)]
