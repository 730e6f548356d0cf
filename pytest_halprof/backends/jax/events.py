"""Reports what JAX does to the recorder. On the CPU, copies count as a GPU would make them."""

import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import jax
import numpy

from pytest_halprof.backend_api import Copy, Direction, Recorder, buffer_range
from pytest_halprof.backends.jax import arrays, programs
from pytest_halprof.backends.jax.arrays import describe, first_device, is_on_host, memory_of
from pytest_halprof.backends.jax.hooks import Real, read_value, wait_for
from pytest_halprof.backends.jax.memory import ByArray, Memory
from pytest_halprof.backends.jax.queues import Queues

__tracebackhide__ = True

_JIT = re.compile(r"jit\((.+)\)")
_REGION = "_halprof_region"
_CALLBACK = "A program calls back into Python, and the copies for that are not seen."
_OFFLOAD = "A program uses host memory, and the copies for that are not seen."


class _Thread(threading.local):
    def __init__(self) -> None:
        # XLA's own threads run callbacks, which must not wait for a lock that their launch holds.
        self.is_deaf = isinstance(threading.current_thread(), threading._DummyThread)
        self.inputs: tuple[Sequence[Any], int] = (), 0
        """Those of the launch, and the time that it took to put them on the device."""
        self.is_placing = False
        self.has_unwaited_reads = False


class Events:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._thread = recorder, _Thread()
        self.memory, self.queues = Memory(recorder), Queues(self.unheard)
        self._was_read: ByArray[bool] = ByArray()
        self._started_by: ByArray[threading.Thread] = ByArray()
        """The copies to the host that nobody has waited for."""

    def hears(self) -> bool:
        return not self._thread.is_deaf

    @contextmanager
    def unheard(self) -> Iterator[None]:
        was_deaf, self._thread.is_deaf = self._thread.is_deaf, True
        try:
            yield
        finally:
            self._thread.is_deaf = was_deaf

    def launch(self, real: Real, program: Any, *args: Any) -> Any:
        recorder, thread, devices = self._recorder, self._thread, program._local_devices
        if not devices or arrays.is_host(devices[0]):
            return real(program, *args)
        with recorder.lock:
            self.queues.use(devices)
            thread.is_placing = True
            try:
                run = partial(self._unheard_call, real, program, *args)
                results, elapsed = self._timed(run, program.has_host_callbacks)
                inputs, placing = thread.inputs
            finally:
                thread.inputs, thread.is_placing = ((), 0), False
            name = match[1] if (match := _JIT.fullmatch(program.name)) else program.name
            recorder.kernel(describe(devices[0]), name, max(elapsed - placing, 0))
            self.memory.launch(program, inputs, results)
            if program.has_host_callbacks:
                recorder.count("waits")
                self._report_unseen_copies(_CALLBACK)
            if programs.memory_needs(program).uses_host:
                self._report_unseen_copies(_OFFLOAD)
        return results

    def place_inputs(self, real: Real, *args: Any) -> Any:
        """What follows in the launch is XLA's, and may run a callback on this thread."""
        thread = self._thread
        if not thread.is_placing:
            return real(*args)
        thread.is_placing = False
        thread.inputs = self._recorder.timed(partial(real, *args), _nothing)
        thread.is_deaf = True
        return thread.inputs[0]

    def put(self, real: Real, aval: Any, sharding: Any, xs: Any, *args: Any, **kwargs: Any) -> Any:
        with self._recorder.lock:
            array, elapsed = self._timed(partial(real, aval, sharding, xs, *args, **kwargs))
            for source in xs:
                self._report_put(source, array, elapsed // len(xs))
            self.memory.add(array)
        return array

    def move(self, real: Real, sources: Sequence[Any], *args: Any) -> Any:
        with self._recorder.lock:
            results, elapsed = self._timed(partial(real, sources, *args))
            for source, array, semantics in zip(sources, results, args[-1], strict=True):
                is_in_place = source.sharding.device_set == array.sharding.device_set
                is_in_place &= is_on_host(source) == is_on_host(array)
                if is_in_place and semantics.name != "ALWAYS_COPY":
                    self.memory.share([source], array)
                else:
                    self._report_put(source, array, elapsed // len(results))
                    self.memory.add(array)
                if source.is_deleted():
                    self.memory.free(source)
        return results

    def read(self, real: Real, array: Any) -> Any:
        """A GPU keeps an array's copy on the host, so only its first read is one."""
        recorder, thread = self._recorder, self._thread
        if (starter := self._started_by.pop(array)) is threading.current_thread():
            recorder.count("waits", thread.has_unwaited_reads)
            thread.has_unwaited_reads = False
        elif starter:  # How many that thread has started by now is chance.
            recorder.count("waits")
        if not self._is_unread(array):
            return self._unheard_call(real, array)
        with recorder.lock:
            value, elapsed = self._timed(partial(self._unheard_call, real, array, deafens=True))
            self._report_read(array, elapsed, blocks=True)
        return value

    def export(self, real: Real, array: Any, flags: int) -> memoryview:
        view: memoryview = real(array, flags)
        self.read(read_value, array)
        self.memory.note_view(array, view)
        return view

    def assemble(self, real: Real, array: Any, *args: Any, **kwargs: Any) -> None:
        real(array, *args, **kwargs)
        self.memory.share(args[2] if len(args) > 2 else kwargs.get("arrays", ()), array)

    def finish_put(self, real: Real, deferred: Any, placed: Any) -> Any:
        result = real(deferred, placed)
        if (array := arrays.plain(result)) is not None:
            self.memory.share(map(arrays.plain, _flat([placed])), array)
        return result

    def rewrap(self, real: Real, array: Any, *args: Any, **kwargs: Any) -> Any:
        self.memory.share([array], alias := real(array, *args, **kwargs))
        return alias

    def first_shard(self, real: Real, array: Any) -> Any:
        self.memory.split(array, [shard := real(array)])
        return shard

    def shards(self, real: Real, array: Any) -> Any:
        self.memory.split(array, (shards := real(array)) or ())
        return shards

    def start_read(self, real: Real, array: Any) -> None:
        self.start_reads(lambda _: real(array), [array])

    def start_reads(self, real: Real, given: Sequence[Any]) -> None:
        unread = list({id(array): array for array in given if self._is_unread(array)}.values())

        def start() -> None:
            real(given)
            for array in unread if self._recorder.is_timing else ():
                if array.is_fully_addressable:
                    read_value(array)

        with self._recorder.lock:
            _, elapsed = self._timed(partial(self._unheard_call, start, deafens=True))
            whole = sum(array.nbytes for array in unread) or 1
            for array in unread:
                self._report_read(array, elapsed * array.nbytes // whole, blocks=False)
            for array in (*unread, *filter(self._started_by.get, given)):
                self._started_by[array] = threading.current_thread()
                self._thread.has_unwaited_reads = True

    def delete(self, real: Real, array: Any) -> None:
        real(array)
        self.memory.free(array)

    def wait(self, real: Real, *args: Any) -> Any:
        self._recorder.count("waits")
        return self._unheard_call(real, *args, deafens=True)

    def name_region(self, real: Real, annotation: Any, *args: Any, **kwargs: Any) -> None:
        real(annotation, *args, **kwargs)
        maker = sys._getframe(2)
        # JAX wraps many functions of its own in one. Those that the user wraps are funcs already.
        if not (maker.f_code.co_name == "wrapper" and maker.f_globals is vars(jax._src.profiler)):
            vars(annotation)[_REGION] = str(args[0] if args else kwargs.get("name"))

    def open_region(self, real: Real, annotation: Any) -> Any:
        if _REGION in vars(annotation):
            self._recorder.open_region(vars(annotation)[_REGION], through="jax._src.profiler")
        return real(annotation)

    def close_region(self, real: Real, annotation: Any, *args: Any) -> Any:
        if _REGION in vars(annotation):
            self._recorder.close_region()
        return real(annotation, *args)

    def close(self) -> None:
        self.memory.close()
        self._was_read.clear()
        self._started_by.clear()

    def _unheard_call(self, real: Real, *args: Any, deafens: bool = False) -> Any:
        was_deaf, self._thread.is_deaf = self._thread.is_deaf, self._thread.is_deaf or deafens
        try:
            return real(*args)
        finally:
            self._thread.is_deaf = was_deaf

    def _timed(self, call: Callable[[], Any], may_wait_for_host: bool = False) -> tuple[Any, int]:
        """Under the lock. It is given up unless the device is known to finish by itself."""
        recorder = self._recorder
        results: list[Any] = []

        def wait() -> None:
            made = [a for a in map(arrays.plain, _flat(results)) if a is not None]
            if made and not may_wait_for_host:
                _wait_quietly(made)
            else:
                self.queues.wait(is_busy=may_wait_for_host and bool(results))

        with ExitStack() as unlocked:
            if may_wait_for_host or not recorder.is_timing:
                unlocked.enter_context(recorder.released())
            _, elapsed = recorder.timed(lambda: results.append(call()), wait)
        self.queues.may_be_busy |= not recorder.is_timing
        return results.pop(), elapsed

    def _is_unread(self, array: Any) -> bool:
        is_known = self._was_read.get(array) or array.is_deleted()
        return not (is_known or array._npy_value is not None or is_on_host(array))

    def _report_read(self, array: Any, elapsed: int, blocks: bool) -> None:
        self._was_read[array] = True
        copy = Copy("to_host", array.nbytes, memory_of(array), None, blocks=blocks)
        self._recorder.copy(describe(first_device(array)), copy, elapsed)

    def _report_unseen_copies(self, reason: str) -> None:
        self._recorder.unobserved(("to_device", "to_host"), reason, None, False, counts=())

    def _report_put(self, source: Any, array: Any, elapsed: int) -> None:
        is_jaxs = arrays.plain(source) is not None
        from_host, to_host = not is_jaxs or is_on_host(source), is_on_host(array)
        if from_host and to_host:
            return
        device = first_device(source if to_host else array)
        if from_host == to_host:
            self._recorder.work(describe(device), elapsed)
            return
        direction: Direction = "to_host" if to_host else "to_device"
        size = int(numpy.size(source)) * array.dtype.itemsize
        is_numpys = isinstance(source, numpy.ndarray)
        origin = buffer_range(source) if is_numpys else memory_of(source)
        copy = Copy(direction, size, origin, memory_of(array), may_be_staged=is_numpys)
        self._recorder.copy(describe(device), copy, elapsed)


def _flat(results: list[Any]) -> list[Any]:
    return results[0] if results and type(results[0]) is list else results


def _wait_quietly(made: list[Any]) -> None:
    """An error stays in its arrays, and is raised where the user's code meets it."""
    with suppress(jax.errors.JaxRuntimeError):
        wait_for(made)


def _nothing() -> None:
    pass
