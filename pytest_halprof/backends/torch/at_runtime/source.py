"""Reports each op with the CUDA calls that it made, and in a synced round runs it to completion."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch

from pytest_halprof.backend_api import Copy, Device, DeviceTime
from pytest_halprof.backend_api.extended import ExtendedRecorder, OpName, Variables
from pytest_halprof.backends.cuda_runtime import _native, device_clock
from pytest_halprof.backends.torch.accelerator import Accelerator, Runtime
from pytest_halprof.backends.torch.at_runtime import _observer, install, layout
from pytest_halprof.backends.torch.at_runtime.calls import Calls
from pytest_halprof.backends.torch.at_runtime.ops import BY_NUMBER, CUSTOM_OP, custom_op, describe
from pytest_halprof.backends.torch.compiler import hide_from_compiler
from pytest_halprof.backends.torch.ops import Op, op_label
from pytest_halprof.backends.torch.source import MEMORY, OpSource
from pytest_halprof.backends.torch.stages import Stages

__tracebackhide__ = True

_NO_OP, _CURRENT_DEVICE = -1, 63
_OUTSIDE_OPS = Op("", launches=False, is_transfer=True)
_GRAPH = Op("<graph>")
_METHOD = "torch is counted at the CUDA runtime, but not at one that is built into an extension"
_OTHER_ALLOCATOR = "PyTorch's own caching allocator is not in use, and no other is seen."
_OF_A_STREAM = {"stream_id", "stream_ptr"}
_NEW_STREAM = (
    "The call makes a new torch.cuda.Stream. That is the next of a pool, and gets memory of its "
    "own unless an earlier test has used it. Make the stream once, outside the call."
)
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
    outside_ops = _OUTSIDE_OPS
    """What a call that is in no op counts as."""


class RuntimeSource(OpSource):
    def __init__(
        self, recorder: ExtendedRecorder, accelerator: Accelerator, stages: Stages
    ) -> None:
        self._forwarding = install.forwarding()
        self._recorder, self._accelerator, self._stages = recorder, accelerator, stages
        self._calls, self._thread = Calls(recorder), _ThreadState()
        self._observing = ExitStack()

    def attach(self) -> None:
        recorder = self._recorder
        callbacks = describe, self._begin, self._report, self._forwarding.extend
        hide_from_compiler(callback.__code__ for callback in callbacks)
        _observer.set_callbacks(*callbacks, None, recorder.sites.context)
        self._accelerator.runtime = Runtime(_observer.mute, _native.captures)
        recorder.sites.poll_blocks(_observer.take_blocks)
        recorder.counts_launches_of("Triton")
        recorder.watch(*CUSTOM_OP, custom_op)
        recorder.watch("torch.cuda.streams", "Stream.__new__", self._new_stream)
        for module, name in _LIBRARY_LOADS:
            recorder.watch(module, name, _then_notice_libraries, sees_opaque=True)

    def detach(self) -> None:
        self.set_tracking(False)
        _observer.set_callbacks(None, None, None, None, None, None)

    def set_tracking(self, is_tracking: bool) -> None:
        recorder = self._recorder
        self._observing.close()
        if is_tracking:
            _observer.notice_libraries()
            self._calls.begin_call()
            may_repeat = not (recorder.is_timing or recorder.has_timeline)
            _observer.switch(True, recorder.is_timing, recorder.is_counting, may_repeat)
            self._observing.callback(_observer.switch, False, False, False, False)
            self._observing.enter_context(layout.observing())

    def end_call(self) -> None:
        _observer.flush_all()
        for repeat in sorted(_observer.take_repeats()):
            self._recorder.sites.repeat(*repeat)
        self.note_devices()
        self._calls.end_call()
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

    @contextmanager
    def replaying(self) -> Iterator[None]:
        self._thread.outside_ops = _GRAPH
        try:
            yield
        finally:
            self._thread.outside_ops = _OUTSIDE_OPS

    @contextmanager
    def _new_stream(self, variables: Variables) -> Iterator[None]:
        """With an id or an address, it is one that exists."""
        if self._recorder.is_counting and not variables()["kwargs"].keys() & _OF_A_STREAM:
            self._recorder.unobserved((), _NEW_STREAM, (), counts=(*MEMORY, "allocations"))
        yield

    def _begin(self, number: int, devices: int) -> int:
        """Returns 1 more than the current stream if events are to time its calls, or else 0."""
        recorder, accelerator, thread = self._recorder, self._accelerator, self._thread
        with ExitStack() as held:
            held.enter_context(recorder.lock)
            thread.start = None
            is_timed = recorder.is_timing and recorder.is_tracking
            if is_timed and not (accelerator.joins_graph() or recorder.is_capturing()):
                wait = partial(accelerator.wait, _devices(devices))
                thread.start = recorder.start_when_idle(wait) - recorder.attributed()
            if self._op(number).is_custom:  # It may wait for another thread that runs ops.
                held.enter_context(recorder.released())
            thread.held = held.pop_all()
        if thread.start is None or not recorder.takes_device_times:
            return 0
        return int(torch._C._cuda_getCurrentRawStream(_devices(devices)[0].index)) + 1

    def _report(
        self,
        number: int,
        devices: int,
        dtypes: int,
        launches: int,
        op_bytes: int,
        has_blocks: bool,
        calls: Sequence[Any],
    ) -> int:
        """Returns its site, above a bit that says whether the observer may repeat it alone."""
        recorder, op = self._recorder, self._op(number)
        is_silent = op.is_custom and not launches
        ending = recorder.lock if self._thread.held is None else self._ending(devices, op)
        with ending as elapsed:
            if not recorder.is_tracking:
                return 0
            device, *_ = map(self._accelerator.use, _devices(devices))
            copies = list(self._calls.count(calls))
            is_compiled = self._stages.is_in_compiled_code
            is_captured = _native.captures() and self._accelerator.joins_graph()
            is_kernel = op.launches and not (is_captured or (op.is_transfer and copies))
            kernel = op.name if is_kernel and not is_compiled else None
            name = _name(
                device, kernel, op.name if is_kernel and number != _NO_OP else None, dtypes
            )
            op_bytes *= bool(launches or op.is_custom)
            rest, copies_ns = _divided(elapsed, copies, is_kernel)
            site = recorder.op(name, launches, op_bytes, rest, has_blocks)
            for (copy, _), copy_ns in zip(copies, copies_ns, strict=True):
                recorder.copy(device, copy, copy_ns)
            if is_kernel and is_silent:
                reason = _SILENT_OP.format(op.name)
                recorder.unobserved((), reason, is_certain=False, counts=("launches",))
            if is_compiled and launches and number == _NO_OP:
                recorder.unobserved((), _FUSED, counts=("op_bytes",))
            # A repeat adds no device and no remark, so these must have been kept.
            return site << 1 | (recorder.is_keeping and not is_captured)

    def _op(self, number: int) -> Op:
        return self._thread.outside_ops if number == _NO_OP else BY_NUMBER[number]

    @contextmanager
    def _ending(self, devices: int, op: Op) -> Iterator[int | None]:
        """Gives the time of its calls by their events, or else of all of it by the host's clock."""
        recorder, thread = self._recorder, self._thread
        held, thread.held = thread.held or ExitStack(), None
        elapsed: int | None = None
        # A custom op may use another back end, which has reported its part.
        end = recorder.clock() - recorder.attributed()
        with recorder.lock:
            held.close()
            device_ns, calls_ns, has_own_launch = _observer.take_times()
            # A custom op that launches nothing that is seen may do so by another way.
            if thread.start is not None and device_ns >= 0 and (has_own_launch or not op.is_custom):
                recorder.spent(max(end - thread.start - calls_ns, 0))
                elapsed = DeviceTime(device_ns)
            elif thread.start is not None:
                self._accelerator.wait(_devices(devices))
                elapsed = max(recorder.clock() - recorder.attributed() - thread.start, 0)
                device_clock.warn_if_unavailable(recorder)
            yield elapsed


def _divided(
    elapsed: int | None, copies: list[tuple[Copy, int]], is_kernel: bool
) -> tuple[int | None, list[int | None]]:
    """An op's time, between its own work and each of its copies."""
    if elapsed is None:
        return None, [None] * len(copies)
    if isinstance(elapsed, DeviceTime):
        rest = DeviceTime(max(elapsed - sum(ns for _, ns in copies), 0))
        return rest if rest or is_kernel else None, [ns for _, ns in copies]
    if is_kernel or not copies:
        return elapsed, [0] * len(copies)
    whole = sum(copy.size for copy, _ in copies)
    return None, [elapsed * copy.size // whole for copy, _ in copies]


@cache
def _name(device: Device, kernel: str | None, op: str | None, dtypes: int) -> OpName:
    names = (name for number, name in layout.find().items() if dtypes >> number & 1)
    return OpName(device, kernel, op and op_label(op, names))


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
