from functools import partial

import toygpu

from pytest_halprof.backend_api import Backend, Copy, Device, MemoryRange, SelfTest, buffer_range

DEVICE = Device("toy", "Toy GPU", ("toygpu 1.0",), counts=("launches",))
REAL = {name: getattr(toygpu, name) for name in ("launch", "to_device", "to_host")}


class ToyBackend(Backend):
    def __init__(self, recorder):
        self.recorder = recorder

    def detach(self):
        self.set_synced(False)

    def set_synced(self, synced):
        for name, real in REAL.items():
            setattr(toygpu, name, getattr(self, name) if synced else real)

    def synchronize(self):
        toygpu.synchronize()

    def timed(self, name, *args):
        return self.recorder.timed(partial(REAL[name], *args), toygpu.synchronize)

    def launch(self, name, seconds):
        with self.recorder.lock:
            _, elapsed = self.timed("launch", name, seconds)
            self.recorder.kernel(DEVICE, name, elapsed)

    def to_device(self, host):
        with self.recorder.lock:
            array, elapsed = self.timed("to_device", host)
            copy = Copy("to_device", len(host), buffer_range(host), memory_of(array))
            self.recorder.copy(DEVICE, copy, elapsed)
            return array

    def to_host(self, array):
        with self.recorder.lock:
            host, elapsed = self.timed("to_host", array)
            copy = Copy("to_host", len(host), memory_of(array), buffer_range(host))
            self.recorder.copy(DEVICE, copy, elapsed)
            return host


create = ToyBackend


def memory_of(value):
    return MemoryRange(id(value), 0, len(value.data)) if type(value) is toygpu.Array else None


def self_tests():
    def run():
        array = toygpu.to_device(bytes(64))
        toygpu.launch("twice", 0.001)
        toygpu.to_host(array)

    yield SelfTest(DEVICE.name, 64, run)
