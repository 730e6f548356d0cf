"""A back end for `toygpu`."""

import toygpu

from pytest_halprof.backends.host_memory import buffer_range
from pytest_halprof.backends.protocol import Backend, Copy, Device, MemoryRange, start_when_idle
from pytest_halprof.backends.registry import BackendSpec

SPEC = BackendSpec("toy", "toygpu", "work that bypasses toygpu", "Install toygpu.", "")
DEVICE = Device("toy", "Toy GPU", ("toygpu 1.0",))
REAL = {name: getattr(toygpu, name) for name in ("launch", "to_device", "to_host")}


class ToyBackend(Backend):
    def detach(self):
        self.set_synced(False)

    def set_synced(self, synced):
        for name, real in REAL.items():
            setattr(toygpu, name, getattr(self, name) if synced else real)

    def synchronize(self):
        toygpu.synchronize()

    def timed(self, name, *args):
        start = start_when_idle(self._recorder, self.synchronize)
        result = REAL[name](*args)
        self.synchronize()
        return result, self._recorder.clock() - start

    def launch(self, name, seconds):
        with self._recorder.lock:
            self._recorder.kernel(DEVICE, name, self.timed("launch", name, seconds)[1])

    def to_device(self, host):
        with self._recorder.lock:
            array, elapsed = self.timed("to_device", host)
            copy = Copy("to_device", len(host), buffer_range(host), memory_of(array))
            self._recorder.copy(DEVICE, copy, elapsed)
            return array

    def to_host(self, array):
        with self._recorder.lock:
            host, elapsed = self.timed("to_host", array)
            copy = Copy("to_host", len(host), memory_of(array), buffer_range(host))
            self._recorder.copy(DEVICE, copy, elapsed)
            return host


create = ToyBackend


def memory_of(value):
    return MemoryRange(id(value), 0, len(value.data)) if type(value) is toygpu.Array else None
