"""The back ends of one measurement, including those whose library is imported on the way."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from threading import get_ident

from pytest_halprof.backend_api import Backend, BackendSpec, Recorder
from pytest_halprof.backend_api.extended import ExtendedBackend
from pytest_halprof.errors import HookError
from pytest_halprof.import_watch import ImportWatch, imported_library
from pytest_halprof.profiler.discovery import adapter_of, installed, require_all_loaded

__tracebackhide__ = True


class ActiveBackends:
    def __init__(self) -> None:
        self.failures: dict[BackendSpec, str] = {}
        self.all: list[Backend] = []
        self.extended: list[ExtendedBackend] = []
        self._undo = ExitStack()
        self._synced = False
        self._tracking_thread: int | None = None

    def attach(self, recorder: Recorder, on_import: Callable[[], None]) -> None:
        def attach_late(spec: BackendSpec) -> None:
            if imported_library(spec.library):
                with recorder.lock:
                    self._attach(spec, recorder)
                    on_import()

        require_all_loaded()
        late = [spec for spec in installed().packages if not imported_library(spec.library)]
        for spec in installed().packages:
            if spec not in late:
                self._attach(spec, recorder)
        watch = ImportWatch({spec.library: partial(attach_late, spec) for spec in late})
        self._undo.callback(watch.stop)
        watch.start()

    def detach(self) -> None:
        self._undo.close()

    def set_synced(self, synced: bool) -> None:
        self._synced = synced
        for backend in self.all:
            backend.set_synced(synced)

    def set_tracking(self, is_tracking: bool) -> None:
        self._tracking_thread = get_ident() if is_tracking else None
        for backend in self.extended:
            backend.set_tracking(is_tracking)

    def synchronize(self) -> None:
        for backend in self.all:
            backend.synchronize()

    def _attach(self, spec: BackendSpec, recorder: Recorder) -> None:
        try:
            with adapter_of(spec) as adapter, ExitStack() as undo:
                backend, _ = adapter.create(recorder), adapter.memory_of  # Both must exist.
                # Listed first, so that even an interrupted attach is undone.
                undo.callback(backend.detach)
                self.all.append(backend)
                undo.callback(self.all.remove, backend)
                if isinstance(backend, ExtendedBackend):
                    self.extended.append(backend)
                    undo.callback(self.extended.remove, backend)
                backend.attach()
                backend.set_synced(self._synced)
                if isinstance(backend, ExtendedBackend):
                    backend.set_tracking(self._tracking_thread == get_ident())
                self._undo.push(undo.pop_all())
        except HookError as error:
            self.failures[spec] = str(error)
