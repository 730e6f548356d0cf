"""Times a call into Halide through the hooks in its runtime."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from pytest_halprof.backend_api import ADDRESSES, Copy, Device, MemoryRange
from pytest_halprof.backend_api.extended import ExtendedRecorder, PastCopy, Span
from pytest_halprof.backends.halide import _event_log
from pytest_halprof.backends.halide.apis import INTERFACES
from pytest_halprof.backends.halide.gpus import Gpus
from pytest_halprof.backends.halide.memory import memory_of
from pytest_halprof.backends.halide.names import BOOKKEEPING, Names, is_anonymous, split_row
from pytest_halprof.backends.halide.report import NO_KERNELS
from pytest_halprof.backends.halide.runtime import Runtime
from pytest_halprof.backends.halide.timeline import Event, What, spans, unpack

__tracebackhide__ = True

_ENTRY_POINTS = (
    *(f"halide_profiler_{name}" for name in ("get_state", "lock", "unlock", "shutdown")),
    "halide_set_custom_print",
    "halide_set_error_handler",
)
_FROM_WORKERS = (
    "Halide uses the device from several threads. Counts and bytes hold, but a time or a copy may "
    "be put under the name of a Func that runs beside its own."
)


class HookedObserver:
    def __init__(self, recorder: ExtendedRecorder, gpus: Gpus, runtime: Runtime) -> None:
        self._recorder, self._gpus, self._runtime = recorder, gpus, runtime
        self._is_connected = False
        self._releases: dict[int, Callable[[], None]] = {}

    def observe(
        self, call: Callable[[], Any], target: Any, outputs: Sequence[str]
    ) -> tuple[Any, bool]:
        """Returns the result, and whether a profiled pipeline ran. `outputs` name the result."""
        interfaces = self._runtime.interfaces()
        if not self._connect():
            return call(), False
        _event_log.set_sampling(self._recorder.is_timing)
        _event_log.watch_frees(self._freed)
        _event_log.begin(interfaces, self._recorder.is_timing)
        try:
            result = call()
        finally:
            log, encoded_names = _event_log.end()
        buffers = result if isinstance(result, tuple) else (result,)
        returned = dict(zip(map(memory_of, buffers), outputs, strict=False))
        self._report(unpack(log), _Rows.decode(encoded_names), returned)
        return result, bool(encoded_names)

    def silence(self, call: Callable[[], Any]) -> Any:
        """Only keeps Halide's report from being printed."""
        if not self._connect():
            return call()
        _event_log.begin((), False)
        try:
            return call()
        finally:
            _event_log.end()

    def pause(self) -> None:
        _event_log.set_sampling(False)
        _event_log.watch_frees(None)

    def close(self) -> None:
        self.pause()
        _event_log.stop_halides_sampler()

    def _connect(self) -> bool:
        """There is no runtime until something has been compiled."""
        if not self._is_connected and all(found := list(map(self._runtime.symbol, _ENTRY_POINTS))):
            _event_log.connect(*found)
            self._is_connected = True
        return self._is_connected

    def _report(self, events: list[Event], rows: "_Rows", returned: dict[Any, str]) -> None:
        recorder = self._recorder
        funcs = [part for part in rows.parts if part and part.kind == "func"]

        def device_of(event: Event) -> Device:
            return self._gpus.device(INTERFACES[event.interface][0])

        def as_copy(event: Event) -> PastCopy:
            return PastCopy(device_of(event), rows.copy(event, returned), event.end - event.start)

        steps = spans(events, rows.raw, rows.parts)
        recorder.pipeline(funcs, [as_copy(s) if isinstance(s, Event) else s for s in steps])
        if any(isinstance(step, Span) and step.on_device for step in steps):
            recorder.unobserved(("kernel",), NO_KERNELS, [func.name for func in funcs], counts=())
        if recorder.is_counting:
            self._count(events, rows)
        for event in events:
            if event.what in (What.SAMPLE, What.MEMORY) or event.interface < 0:
                continue
            recorder.saw(device_of(event))
            if event.is_worker:
                recorder.warn("halide-threads", _FROM_WORKERS)
            if event.what == What.WAIT:
                recorder.waited(event.end - event.start)

    def _count(self, events: list[Event], rows: "_Rows") -> None:
        """A profiled pipeline syncs after each launch, and in a buffer's row after its upload."""
        recorder = self._recorder
        for event in events:
            part = rows.parts[event.func] if 0 <= event.func < len(rows.parts) else None
            func_id = part.name if part and part.kind == "func" else None
            if event.what == What.SYNC and (func_id or part is None):
                recorder.count("launches", func_id=func_id)
            elif event.what == What.MEMORY and event.size:
                recorder.count("allocations", func_id=func_id)
                self._releases[event.low] = recorder.allocate(event.size, func_id)
            elif event.what == What.MEMORY:
                self._freed(event.low)

    def _freed(self, handle: int) -> None:
        if release := self._releases.pop(handle, None):
            release()


class _Rows:
    def __init__(self, pipeline: str = "", *raw: str) -> None:
        self.raw, self._names = raw, Names(pipeline, raw)
        self.parts = [self._names.part(row) for row in raw]

    @staticmethod
    @lru_cache(64)
    def decode(encoded: bytes) -> "_Rows":
        return _Rows(*encoded.decode(errors="replace").split("\0")[:-1])

    def copy(self, event: Event, returned: dict[Any, str]) -> Copy:
        """A buffer that Halide has no name for is named after the user's variable."""
        host = MemoryRange(ADDRESSES, event.low, event.high)
        row = self.raw[event.func] if 0 <= event.func < len(self.raw) else returned.get(host)
        raw = None if row is None or row in BOOKKEEPING else split_row(row).name
        is_nameless = raw is None or (is_anonymous(raw) and not raw.startswith("f"))
        name = None if raw is None or is_nameless else self._names.buffer(raw)
        if event.what == What.TO_HOST:
            return Copy(
                "to_host", event.size, None, host, name=name, faults=event.faults, blocks=True
            )
        return Copy(
            "to_device", event.size, host, None, name=name, faults=event.faults, blocks=True
        )
