"""Streams that run their work in order on a thread, and can be captured into a graph."""

import _thread
import threading
import time
from queue import SimpleQueue

from cupy_backends.cuda.api.runtime import CUDARuntimeError

LEGACY, PER_THREAD = 1, 2
NOT_PERMITTED = 800
INVALID_HANDLE, CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED, CAPTURE_IMPLICIT = 400, 900, 901, 906


class _ThreadState(threading.local):
    device = 0
    serves_a_stream = False

    def __init__(self):
        self.streams = {}


this_thread = _ThreadState()
_created, _legacy, _all = {}, {}, []


class Marker(threading.Event):
    def reach(self):
        self.time = time.perf_counter()
        self.set()


class Stream:
    def __init__(self, is_blocking=True):
        self.device, self.is_blocking = this_thread.device, is_blocking
        self.graph, self.is_spoilt, self.error = None, False, 0
        self._work, self._last = SimpleQueue(), None
        _all.append(self)
        _thread.start_new_thread(self._serve, ())  # Like a driver's, unknown to `threading`.

    def _serve(self):
        this_thread.serves_a_stream = True
        for task in iter(self._work.get, None):
            try:
                task()
            except CUDARuntimeError as error:
                self.error = error.status

    def submit(self, task):
        if self.graph is not None:
            self.graph.append(task)
            return
        for other in self._ordered_with():
            if other._last:
                self._work.put(other._last.wait)
        self._work.put(task)
        self.mark()

    def mark(self):
        self._last = marker = Marker()
        self._work.put(marker.reach)
        return marker

    def is_idle(self):
        return not self._last or self._last.is_set()

    def wait(self):
        if self._last:
            self._last.wait()

    def synchronize(self):
        if this_thread.serves_a_stream:
            raise CUDARuntimeError(NOT_PERMITTED)
        for stream in (self, *self._ordered_with()):
            stream.forbid_during_capture()
            stream.wait()
        # A real error would stay for the life of the process, and spoil every later test.
        error, self.error = self.error, 0
        if error:
            raise CUDARuntimeError(error)

    def forbid_during_capture(self, status=CAPTURE_UNSUPPORTED):
        if self.graph is not None:
            self.is_spoilt = True
            raise CUDARuntimeError(status)

    def _ordered_with(self):
        """The legacy stream and the blocking streams of its device wait for each other."""
        legacy = _legacy.get(self.device)
        if self is legacy:
            return [s for s in on_device(self.device) if s.is_blocking and s is not self]
        return [legacy] if legacy and self.is_blocking else []


def create(is_blocking):
    stream = Stream(is_blocking)
    _created[id(stream)] = stream
    return id(stream)


def destroy(handle):
    stream = _created.pop(handle)
    stream.graph = None
    stream._work.put(lambda: _all.remove(stream))
    stream._work.put(None)


def find(handle):
    if handle > PER_THREAD:
        if handle not in _created:
            raise CUDARuntimeError(INVALID_HANDLE)
        return _created[handle]
    streams = this_thread.streams if handle == PER_THREAD else _legacy
    if this_thread.device not in streams:
        streams[this_thread.device] = Stream()
    return streams[this_thread.device]


def on_device(device):
    return [stream for stream in list(_all) if stream.device == device]
