"""The device memory in use, as it would be if Python never collected garbage by itself.

Only what was allocated during the measurement is known, so no earlier test's garbage can lower it.
"""

import gc
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from threading import get_ident
from typing import Any

from pytest_halprof.profiler.counting.paths import Path


class Releases:
    """Is told of them by destructors, on any thread, so it takes no lock."""

    def __init__(self) -> None:
        self.due: deque[tuple[Path, int]] = deque()
        self.polls: list[Callable[[], None]] = []
        self._collected: deque[tuple[Path, int]] = deque()
        self._collecting_thread: int | None = None

    def of(self, path: Path, size: int) -> Callable[[], None]:
        def release() -> None:
            is_collected = self._collecting_thread and self._collecting_thread == get_ident()
            (self._collected if is_collected else self.due).append((path, size))

        return release

    def on_collection(self, phase: str, details: Any) -> None:
        """What an automatic one frees is due only at the next one that the code asks for."""
        for poll in self.polls:
            poll()
        self._collecting_thread = None
        if phase != "start":
            return
        # Python does not tell. From 3.12, the count may have fallen again since it was exceeded.
        is_due = gc.isenabled() and 0 < gc.get_threshold()[0] < gc.get_count()[0]
        caller = sys._getframe().f_back
        if not is_due and caller is not None and "collect" in caller.f_code.co_names:
            self.release_collected()
        else:
            self._collecting_thread = get_ident()

    def release_collected(self) -> None:
        while self._collected:
            self.due.append(self._collected.popleft())


class DeviceMemory:
    def __init__(self) -> None:
        self.peak = 0
        """Over what was in use as the call began."""
        self.at_peak: dict[Path, int] = defaultdict(int)
        self.last_in_use = self._at_start = self._at_mark = 0
        self._since_peak: dict[Path, int] = defaultdict(int)
        self._since_mark: dict[Path, int] = defaultdict(int)
        self.releases = Releases()

    def watch_collections(self) -> None:
        gc.callbacks.append(self.releases.on_collection)

    def close(self) -> None:
        if self.releases.on_collection in gc.callbacks:
            gc.callbacks.remove(self.releases.on_collection)

    def in_use(self) -> int:
        for poll in self.releases.polls:
            poll()
        due = self.releases.due
        while due:
            path, size = due.popleft()
            self._add(path, -size)
        return self.last_in_use

    def begin_call(self) -> None:
        self._at_start, self.peak = self.in_use(), 0
        self.at_peak, self._since_peak = defaultdict(int), defaultdict(int)

    def allocate(self, path: Path, size: int) -> Callable[[], None]:
        """Returns what releases it."""
        self._add(path, size)
        if (rise := self.in_use() - self._at_start) > self.peak:
            self.peak = rise
            for changed, amount in self._since_peak.items():
                self.at_peak[changed] += amount
            self._since_peak.clear()
        return self.releases.of(path, size)

    def take_kept(self, collects: bool) -> tuple[int, dict[Path, int]]:
        """What has been added since this was last called: in all, and by path."""
        # A full collection can take longer than many calls, so it comes last.
        for generation in (1, 2) if collects else ():
            if self.in_use() > self._at_mark:
                gc.collect(generation)
                self.releases.release_collected()
        kept = self.in_use() - self._at_mark
        by_path, self._since_mark, self._at_mark = (
            self._since_mark,
            defaultdict(int),
            self.last_in_use,
        )
        return (kept, positive(by_path)) if kept > 0 else (0, {})

    def _add(self, path: Path, size: int) -> None:
        self.last_in_use += size
        self._since_peak[path] += size
        self._since_mark[path] += size


def positive(amounts: Mapping[Path, int]) -> dict[Path, int]:
    return {path: amount for path, amount in amounts.items() if amount > 0}
