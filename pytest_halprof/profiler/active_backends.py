"""The back ends of one measurement, including those whose library is imported on the way."""

from collections.abc import Callable, Collection
from functools import partial
from threading import get_ident

from pytest_halprof.backends.import_watch import ImportWatch
from pytest_halprof.backends.protocol import Backend, CalibrationWork, Device, Recorder
from pytest_halprof.backends.registry import BACKENDS, BackendSpec
from pytest_halprof.errors import HookError

__tracebackhide__ = True


class ActiveBackends:
    def __init__(self) -> None:
        self.failures: dict[BackendSpec, str] = {}
        self._backends: list[Backend] = []
        self._watch = ImportWatch({})
        self._synced = False
        self._tracking_thread: int | None = None

    def attach(self, recorder: Recorder, on_import: Callable[[], None]) -> None:
        def attach_late(spec: BackendSpec) -> None:
            if spec.is_imported():
                with recorder.lock:
                    self._attach(spec, recorder)
                    on_import()

        late = [spec for spec in BACKENDS if not spec.is_imported()]
        for spec in BACKENDS:
            if spec not in late:
                self._attach(spec, recorder)
        self._watch = ImportWatch({spec.library: partial(attach_late, spec) for spec in late})
        self._watch.start()

    def detach(self) -> None:
        self._watch.stop()
        while self._backends:
            self._backends.pop().detach()

    def set_synced(self, synced: bool) -> None:
        self._synced = synced
        for backend in self._backends:
            backend.set_synced(synced)

    def set_tracking(self, is_tracking: bool) -> None:
        self._tracking_thread = get_ident() if is_tracking else None
        for backend in self._backends:
            backend.set_tracking(is_tracking)

    def follows_threads(self) -> bool:
        return any(backend.follows_threads() for backend in self._backends)

    def enter_thread(self, is_midway: bool) -> None:
        for backend in self._backends:
            backend.enter_thread(is_midway)

    def leave_thread(self) -> None:
        for backend in self._backends:
            backend.leave_thread()

    def is_capturing(self) -> bool:
        return any(backend.is_capturing() for backend in self._backends)

    def synchronize(self) -> None:
        for backend in self._backends:
            backend.synchronize()

    def may_have_unseen_work(self) -> bool:
        return any(backend.may_have_unseen_work() for backend in self._backends)

    def calibration_work(self, devices: Collection[Device]) -> list[CalibrationWork]:
        return [work for backend in self._backends for work in backend.calibration_work(devices)]

    def end_round(self) -> None:
        for backend in self._backends:
            backend.end_round()

    def _attach(self, spec: BackendSpec, recorder: Recorder) -> None:
        try:
            # Listed first, so that even an interrupted attach is undone.
            self._backends.append(backend := spec.load().create(recorder))
            try:
                backend.attach()
            except Exception:
                self._backends.pop().detach()
                raise
        except HookError as error:
            self.failures[spec] = str(error)
        except (ImportError, AttributeError) as error:
            self.failures[spec] = str(spec.unknown_library(error))
        else:
            backend.set_synced(self._synced)
            backend.set_tracking(self._tracking_thread == get_ident())
