"""Reports each op with the CUDA calls that it made, and in a synced round runs it to completion."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from pytest_halprof.backend_api import Copy
from pytest_halprof.backend_api.extended import ExtendedRecorder, OpName, Variables
from pytest_halprof.backends.cuda_runtime import _native
from pytest_halprof.backends.cuda_runtime.copies import Waits
from pytest_halprof.backends.torch.accelerator import Accelerator, Runtime
from pytest_halprof.backends.torch.at_runtime import _observer, install, layout
from pytest_halprof.backends.torch.at_runtime.events import BLOCK, Event, Events
from pytest_halprof.backends.torch.at_runtime.ops import BY_NUMBER, CUSTOM_OP, custom_op, describe
from pytest_halprof.backends.torch.compiler import hide_from_compiler
from pytest_halprof.backends.torch.ops import Op, op_label
from pytest_halprof.backends.torch.source import MEMORY, OpSource
from pytest_halprof.backends.torch.stages import Stages

__tracebackhide__ = True

_NO_OP, _CURRENT_DEVICE = -1, 63
_OUTSIDE_OPS = Op("", launches=False, is_transfer=True)
_METHOD = "torch is counted at the CUDA runtime, but not at one that is built into an extension"
_OTHER_ALLOCATOR = "PyTorch's own caching allocator is not in use, and no other is seen."
_FUSED = "Compiled code has launched kernels that are no ops, whose bytes are not known."
_SILENT_OP = "The op {} launched nothing that was seen. It may have a CUDA runtime of its own."
_LIBRARY_LOADS = (
    ("importlib._bootstrap_external", "ExtensionFileLoader.create_module"),
    ("ctypes", "CDLL.__init__"),
)


class _ThreadState(threading.local):
    held: ExitStack | None = None
    """The profiler lock, from the start of an op to its end."""
    start: int | None = None


class RuntimeSource(OpSource):
    def __init__(
        self, recorder: ExtendedRecorder, accelerator: Accelerator, stages: Stages
    ) -> None:
        self._forwarding = install.forwarding()
        self._recorder, self._accelerator, self._stages = recorder, accelerator, stages
        self._events, self._waits, self._thread = Events(recorder), Waits(), _ThreadState()
        self._observing = ExitStack()
        self._names: dict[tuple[int, int, int], OpName] = {}
        """Of the ops that need nothing but counting, by the observer's first three figures."""
        self._is_plain = False

    def attach(self) -> None:
        callbacks = describe, self._begin, self._report, self._forwarding.extend
        hide_from_compiler(callback.__code__ for callback in callbacks)
        _observer.set_callbacks(*callbacks, None)
        self._accelerator.runtime = Runtime(_observer.mute, _native.captures)
        self._recorder.poll_releases(self._events.note_releases)
        self._recorder.counts_launches_of("Triton")
        self._recorder.watch(*CUSTOM_OP, custom_op)
        for module, name in _LIBRARY_LOADS:
            self._recorder.watch(module, name, _then_notice_libraries, sees_opaque=True)

    def detach(self) -> None:
        self.set_tracking(False)
        _observer.set_callbacks(None, None, None, None, None)

    def set_tracking(self, is_tracking: bool) -> None:
        self._observing.close()
        if is_tracking:
            _observer.notice_libraries()
            self._events.begin_call()
            self._is_plain = not self._recorder.is_timing
            _observer.switch(True, self._recorder.is_timing)
            self._observing.callback(_observer.switch, False, False)
            self._observing.enter_context(layout.observing())

    def end_call(self) -> None:
        if events := _observer.take_events():
            self._report(_NO_OP, 1 << _CURRENT_DEVICE, 0, 0, 0, events)
        self.note_devices()
        self._events.end_call()
        if self._accelerator.is_used:
            self._recorder.blind_spot(_METHOD)
            if not install.sees_memory():
                self._recorder.unobserved((), _OTHER_ALLOCATOR, (), counts=MEMORY)

    def note_devices(self) -> None:
        for device in _devices(_observer.take_devices()):
            self._accelerator.use(device)

    @contextmanager
    def waiting(self, variables: Variables) -> Iterator[None]:
        """This wait may come from the allocator's library, which cannot report it at once."""
        yield
        _observer.flush()

    def _begin(self, number: int, devices: int) -> None:
        recorder, accelerator, thread = self._recorder, self._accelerator, self._thread
        op = _OUTSIDE_OPS if number == _NO_OP else BY_NUMBER[number]
        if not op.is_transfer and self._stages.is_in_compiled_code:
            return  # Its time is the compiled func's.
        with ExitStack() as held:
            held.enter_context(recorder.lock)
            thread.start = None
            is_timed = recorder.is_timing and recorder.is_tracking
            if is_timed and not (accelerator.joins_graph() or recorder.is_capturing()):
                wait = partial(accelerator.wait, _devices(devices))
                thread.start = recorder.start_when_idle(wait) - recorder.attributed()
            if op.is_custom:  # It may wait for another thread that runs ops.
                held.enter_context(recorder.released())
            thread.held = held.pop_all()

    def _report(
        self,
        number: int,
        devices: int,
        dtypes: int,
        launches: int,
        op_bytes: int,
        events: Sequence[Event],
    ) -> None:
        """Most ops only launch and allocate, and take the short way."""
        name = self._names.get((number, devices, dtypes))
        is_short = self._is_plain and not (self._stages.compiled_calls or _native.captures())
        for event in events:
            is_short &= event[0] >= BLOCK
        if name is not None and is_short and launches:
            self._waits.idle_stream = None
            place = self._recorder.op(name, launches, op_bytes)
            if events:
                self._events.note_memory(events, place)
            return
        with self._recorder.lock if self._thread.held is None else self._ending(devices) as elapsed:
            if self._recorder.is_tracking:
                self._report_all((number, devices, dtypes), launches, op_bytes, events, elapsed)

    @contextmanager
    def _ending(self, devices: int) -> Iterator[int | None]:
        recorder, thread = self._recorder, self._thread
        held, thread.held, elapsed = thread.held or ExitStack(), None, None
        with recorder.lock:
            held.close()
            if thread.start is not None:
                self._accelerator.wait(_devices(devices))
                # A custom op may use another back end, which has reported its part.
                elapsed = max(recorder.clock() - recorder.attributed() - thread.start, 0)
            yield elapsed

    def _report_all(
        self,
        key: tuple[int, int, int],
        launches: int,
        op_bytes: int,
        events: Sequence[Event],
        elapsed: int | None,
    ) -> None:
        recorder, (number, devices, dtypes) = self._recorder, key
        op = _OUTSIDE_OPS if number == _NO_OP else BY_NUMBER[number]
        device, *_ = map(self._accelerator.use, _devices(devices))
        if launches:
            self._waits.idle_stream = None
        copies = list(self._events.count_calls(events, self._waits))
        self._events.note_memory(events, None)
        is_compiled = self._stages.is_in_compiled_code
        is_captured = _native.captures() and self._accelerator.joins_graph()
        if op.launches and not (is_captured or (op.is_transfer and copies)):
            label = op_label(
                op.name, (name for n, name in layout.find().items() if dtypes >> n & 1)
            )
            name = OpName(device, None if is_compiled else op.name, label)
            if not (is_compiled or op.is_custom):
                name = self._names.setdefault(key, name)
            recorder.op(name, launches, op_bytes if launches or op.is_custom else 0, elapsed)
            if op.is_custom and not launches:
                reason = _SILENT_OP.format(op.name)
                recorder.unobserved((), reason, is_certain=False, counts=("launches",))
            elapsed = 0
        else:
            recorder.count("launches", launches)
            if is_compiled and launches and number == _NO_OP:
                recorder.unobserved((), _FUSED, counts=("op_bytes",))
        self._report_copies(device, copies, elapsed)

    def _report_copies(self, device: Any, copies: list[Copy], elapsed: int | None) -> None:
        whole = sum(copy.size for copy in copies)
        for copy in copies:
            self._recorder.copy(device, copy, elapsed and elapsed * copy.size // whole)
        if elapsed and not copies:
            self._recorder.work(device, elapsed)


def _devices(bits: int) -> list[Any]:
    indices = {
        index for index in range(min(bits.bit_length(), _CURRENT_DEVICE)) if bits >> index & 1
    }
    if bits >> _CURRENT_DEVICE:
        indices.add(torch._C._cuda_getDevice())
    return [torch.device("cuda", index) for index in sorted(indices)]


@contextmanager
def _then_notice_libraries(variables: Variables) -> Iterator[None]:
    """Such as an extension, or the launcher that Triton has built for a kernel."""
    yield
    _observer.notice_libraries()
