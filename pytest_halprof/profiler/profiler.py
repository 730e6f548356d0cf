"""The profiler for scripts and notebooks. It imports no pytest."""

import os
import sys
from collections.abc import Iterable
from html import escape
from os import PathLike
from pathlib import Path
from threading import get_ident
from typing import Self, TypeVar

from pytest_halprof.checks.evaluate import Subject, evaluate
from pytest_halprof.checks.policy import Policy
from pytest_halprof.errors import UsageError
from pytest_halprof.model.results import RESULTS_FORMAT, Profile, Results
from pytest_halprof.model.timeline import MOST_EVENTS
from pytest_halprof.profiler.core import ProfilerCore
from pytest_halprof.profiler.discovery import watch_for_libraries
from pytest_halprof.profiler.naming.buffers import ExplicitNames
from pytest_halprof.profiler.round_recorder import Round
from pytest_halprof.profiler.summary import wall_total
from pytest_halprof.reports.lines import as_text
from pytest_halprof.reports.terminal import render_alone
from pytest_halprof.units import parse_name
from pytest_halprof.virtual_gpu import DEVICE_NAME
from pytest_halprof.virtual_gpu.start import has_no_times

__tracebackhide__ = True

_T = TypeVar("_T")
_SINGLE_RUN = "This is a single run, so its times include any imports and compilation in it."

watch_for_libraries()  # CuPy can be hooked only while it is being imported.


class Profiler:
    """Profiles one run of a `with` block, or of all between `start()` and `stop()`.

    Funcs are the functions under `root`, in a notebook's cells, and in the packages `modules`.
    """

    def __init__(
        self,
        title: str = "profile",
        *,
        root: str | PathLike[str] = ".",
        modules: Iterable[str] = (),
    ) -> None:
        self._title, self._root = parse_name(title, "title"), Path(root).absolute()
        self._modules = (modules,) if isinstance(modules, str) else tuple(modules)
        self._names = ExplicitNames()
        self._running: dict[int, ProfilerCore] = {}
        self._process = 0
        self._profile: Profile | None = None

    def start(self) -> None:
        core = ProfilerCore(
            self._root,
            packages=self._modules,
            names=self._names,
            needs_times=False,
            most_events=MOST_EVENTS,
        )
        core.attach()
        self._running[get_ident()], self._profile = core, None
        self._process = os.getpid()
        try:
            list(core.funcs.user_frames(sys._getframe()))  # No call will show what these use.
            core.backends.set_synced(True)
            core.synchronize()
            core.start_counting(is_first_call=False)
            is_timed = core.recorder.is_timing = not has_no_times()
            core.start_round(Round(is_timed, keeps_counts=True, keeps_timeline=True))
        except BaseException as error:
            self.__exit__(type(error))
            raise

    def stop(self) -> Profile:
        self.__exit__()
        return self.profile

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, error_type: object = None, *details: object) -> None:
        if (core := self._running.pop(get_ident(), None)) is None:
            raise UsageError("This Profiler is not running on this thread. Call start() first.")
        try:
            # After an error a wait may raise too, and would hide the first.
            core.stop_round(waits=error_type is None)
            core.stop_counting()
            if os.getpid() == self._process:  # A forked child must leave the device alone.
                if error_type is None:
                    core.clean_up()
                self._profile = self._evaluate(core)
        finally:
            core.detach()

    def _evaluate(self, core: ProfilerCore) -> Profile:
        is_timed = core.recorder.is_timing
        warnings = {_SINGLE_RUN: "single-run"} if is_timed else {}
        measured = core.measured(wall_total(()), warnings, passes=(1,) * is_timed)
        policy = Policy(muted=("no-device",), untimed=None if is_timed else f"the {DEVICE_NAME}")
        return evaluate(Subject(self._title), measured, (), policy)

    def name(self, array: _T, name: str) -> _T:
        """Give the copies of `array`, and of its views, this name. Returns `array`."""
        self._names.add(array, name)
        return array

    @property
    def profile(self) -> Profile:
        if self._profile is None:
            raise UsageError(
                "There is no profile yet. Ask after the `with` block, or after stop()."
            )
        return self._profile

    def __str__(self) -> str:
        return as_text(render_alone(self._profile)) if self._profile else repr(self)

    def _repr_html_(self) -> str | None:
        """In a frame, so that the page's style stays out of the notebook."""
        from pytest_halprof.reports.html.report_page import render_html

        if self._profile is None:
            return None
        page = escape(render_html(Results(RESULTS_FORMAT, (self._profile,))))
        style = "width:100%;height:44rem;border:0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
