"""The device memory in use, as it would be if Python never collected garbage by itself.

Only what was allocated during the measurement is known, so no earlier test's garbage can lower it.
"""

import gc
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from itertools import repeat
from operator import call
from struct import iter_unpack
from threading import Lock, get_ident
from typing import Any

from pytest_halprof.profiler.counting.paths import Path

_Block = tuple[Path, int]
_Change = _Block | bytes | None
"""A release, a batch of `Sites.poll_blocks`, or a collection that the code has asked for."""


class _Changes:
    """Is told of them by destructors, on any thread, so it takes no lock."""

    def __init__(self) -> None:
        self.due: deque[tuple[_Change, bool]] = deque()
        """Each with whether an automatic collection has caused it."""
        self.sources: list[Callable[[], bytes]] = []
        self._collecting_thread: int | None = None

    def release_of(self, block: _Block) -> Callable[[], None]:
        return lambda: self.due.append((block, self._collecting_thread == get_ident()))

    def poll(self) -> None:
        """In one step, so that a collection cannot put a later batch first."""
        is_collected = self._collecting_thread is not None
        self.due.extend(zip(filter(None, map(call, self.sources)), repeat(is_collected)))

    def on_collection(self, phase: str, details: Any) -> None:
        """What an automatic one frees is due only at the next one that the code asks for."""
        self.poll()
        self._collecting_thread = None
        if phase != "start":
            return
        # Python does not tell. From 3.12, the count may have fallen again since it was exceeded.
        is_due = gc.isenabled() and 0 < gc.get_threshold()[0] < gc.get_count()[0]
        caller = sys._getframe().f_back
        if not is_due and caller is not None and "collect" in caller.f_code.co_names:
            self.due.append((None, False))
        else:
            self._collecting_thread = get_ident()


class DeviceMemory:
    def __init__(self) -> None:
        self.peak = 0
        """Over what was in use as the call began."""
        self.at_peak: dict[Path, int] = defaultdict(int)
        self.changes = _Changes()
        self.paths_of_sites: list[Path] = []
        self.on_batch: Callable[[int], object] = int
        """Is given the most that was in use during it."""
        self._in_use = self._at_start = self._at_mark = self._highest = 0
        self._since_peak: dict[Path, int] = defaultdict(int)
        self._since_mark: dict[Path, int] = defaultdict(int)
        self._blocks: dict[int, _Block] = {}
        self._collected: list[_Block] = []
        self._updating = Lock()

    def watch_collections(self) -> None:
        gc.callbacks.append(self.changes.on_collection)

    def close(self) -> None:
        if self.changes.on_collection in gc.callbacks:
            gc.callbacks.remove(self.changes.on_collection)

    def in_use(self) -> int:
        changes = self.changes
        if changes.sources:
            changes.poll()
        if changes.due and self._updating.acquire(blocking=False):
            try:
                while changes.due:
                    self._apply(*changes.due.popleft())
            finally:
                self._updating.release()
        return self._in_use

    def begin_call(self) -> None:
        self._at_start, self.peak = self.in_use(), 0
        self._highest = self._at_start
        self.at_peak, self._since_peak = defaultdict(int), defaultdict(int)

    def allocate(self, path: Path, size: int) -> Callable[[], None]:
        """Returns what releases it."""
        self.in_use()
        self._add(path, size)
        self._note_peak(self._in_use)
        return self.changes.release_of((path, size))

    def take_levels(self) -> tuple[int, int]:
        """The most since this was last called, and the present. Both are measured as `peak` is."""
        in_use = self.in_use()
        highest, self._highest = max(self._highest, in_use), in_use
        return highest - self._at_start, in_use - self._at_start

    def take_kept(self, collects: bool) -> tuple[int, dict[Path, int]]:
        """What has been added since this was last called: in all, and by path."""
        # A full collection can take longer than many calls, so it comes last.
        for generation in (1, 2) if collects else ():
            if self.in_use() > self._at_mark:
                gc.collect(generation)
                self.changes.due.append((None, False))
        kept = self.in_use() - self._at_mark
        by_path, self._since_mark, self._at_mark = self._since_mark, defaultdict(int), self._in_use
        return (kept, positive(by_path)) if kept > 0 else (0, {})

    def _apply(self, change: _Change, is_collected: bool) -> None:
        if isinstance(change, bytes):
            self._apply_batch(change, is_collected)
        elif change is None:
            while self._collected:
                self._apply(self._collected.pop(), False)
        elif is_collected:
            self._collected.append(change)
        else:
            self._add(change[0], -change[1])

    def _apply_batch(self, batch: bytes, is_collected: bool) -> None:
        """This loop runs twice for most ops, so `_add` is written out in it."""
        blocks, paths = self._blocks, self.paths_of_sites
        since_peak, since_mark = self._since_peak, self._since_mark
        in_use = highest = self._in_use
        for number, site, size in iter_unpack("qqq", batch):
            if size:
                blocks[number] = (path := paths[site]), size
            elif is_collected:
                self._collected.append(blocks.pop(number))
                continue
            else:
                path, size = blocks.pop(number)
                size = -size
            in_use += size
            since_peak[path] += size
            since_mark[path] += size
            if in_use > highest:
                self._note_peak(highest := in_use)
        self._in_use = in_use
        self.on_batch(highest)

    def _note_peak(self, in_use: int) -> None:
        self._highest = max(self._highest, in_use)
        if in_use - self._at_start > self.peak:
            self.peak = in_use - self._at_start
            for path, size in self._since_peak.items():
                self.at_peak[path] += size
            self._since_peak.clear()

    def _add(self, path: Path, size: int) -> None:
        self._in_use += size
        self._since_peak[path] += size
        self._since_mark[path] += size


def positive(amounts: Mapping[Path, int]) -> dict[Path, int]:
    return {path: amount for path, amount in amounts.items() if amount > 0}
