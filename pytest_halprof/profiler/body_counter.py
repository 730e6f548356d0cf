"""Counts one block of code after another, each in the one run that it has. It injects no sync."""

from collections.abc import Iterable
from pathlib import Path
from types import FrameType

from pytest_halprof.model.measured import Measured
from pytest_halprof.profiler.core import ProfilerCore
from pytest_halprof.profiler.round_recorder import Round
from pytest_halprof.profiler.summary import wall_total

__tracebackhide__ = True


class BodyCounter:
    """Most blocks use no device and must cost next to nothing, so they share one idle core."""

    def __init__(
        self, root: Path, packages: Iterable[str], machine: str | None, most_events: int
    ) -> None:
        self._root, self._packages, self._machine = root, packages, machine
        self._most_events = most_events
        self._core: ProfilerCore | None = None

    def start(self, base: FrameType | None, needs_funcs: bool) -> None:
        """`stop` is due even if this fails."""
        if self._core is None or not self._core.is_attached:
            self._core = ProfilerCore(
                self._root,
                target=self,
                packages=self._packages,
                needs_times=False,
                most_events=self._most_events,
                machine=self._machine,
                gives_way=True,
            )
            self._core.attach()
        core = self._core
        core.recorder.is_timing, core.recorder.needs_funcs = False, needs_funcs
        core.backends.set_synced(True)
        core.start_counting(is_first_call=False, base=base)
        core.start_round(Round(keeps_counts=True, keeps_timeline=True))

    def stop(self, is_wanted: bool, even_without_device: bool) -> Measured | None:
        """None also if the block has started a measurement of its own."""
        if (core := self._core) is None or not core.is_attached:
            return None
        recorder, is_reusable = core.recorder, False
        try:
            core.stop_round(waits=False)
            may_have_failed = core.backends.failures or recorder.remarks.errors
            is_wanted &= bool(recorder.devices or may_have_failed or even_without_device)
            core.stop_counting(keeps=is_wanted)
            measured = None
            if is_wanted:
                recorder.ledger.note_kept()
                measured = core.measured(wall_total(()), {}, is_whole_test=True)
                if not (measured.backends or measured.errors or even_without_device):
                    measured = None
            elif not (recorder.root.children or recorder.remarks or recorder.devices):
                core.backends.set_synced(False)
                is_reusable = True
            return measured
        finally:
            if not is_reusable:
                self.close()

    def close(self) -> None:
        core, self._core = self._core, None
        if core is not None and core.is_attached:
            core.detach()
