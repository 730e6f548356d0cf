"""Numbers each op on each call path, so that a back end can count its repeats without us."""

from collections.abc import Callable
from typing import NamedTuple

from pytest_halprof.profiler.call_tree import Branch
from pytest_halprof.profiler.counting.ledger import Ledger
from pytest_halprof.profiler.counting.paths import Path, Place


class _Site(NamedTuple):
    path: Path
    label: str | None
    slot: Branch | None


class Sites:
    def __init__(self, ledger: Ledger, context: list[object], root: Path) -> None:
        self.context, self._ledger = context, ledger
        self._sites: list[_Site] = []
        self._numbers: dict[_Site, int] = {}
        self.number(root, None, None)  # Site 0 is for blocks whose place was lost.

    def number(self, path: Path, label: str | None, slot: Branch | None) -> int:
        number = self._numbers.setdefault(site := _Site(path, label, slot), len(self._sites))
        if number == len(self._sites):
            self._sites.append(site)
            self._ledger.memory.paths_of_sites.append(path)
        return number

    def repeat(self, site: int, runs: int, launches: int, op_bytes: int) -> None:
        path, label, slot = self._sites[site]
        if slot is not None:
            slot.count += runs
        if self._ledger.is_open and not self._ledger.is_first_call:
            self._ledger.add("launches", path, launches)
            if label is not None:
                self._ledger.add("op_bytes", path.to(Place(None, label, is_op=True)), op_bytes)

    def poll_blocks(self, take: Callable[[], bytes]) -> None:
        self._ledger.memory.changes.sources.append(take)
