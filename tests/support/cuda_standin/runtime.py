"""The CUDA runtime API, as far as CuPy's core uses it."""

import ctypes
import itertools
import sys
import time

from cupy_backends.cuda.api import runtime as real

from pytest_halprof.backends.cupy.calls import Memcpy3DParms

from . import DEVICE_NAME, log, streams
from .streams import this_thread

DEVICES = 2
BYTES_PER_SECOND = 2e9
PAGEABLE, PINNED, DEVICE, MANAGED = range(4)
_ALIGNMENT = 512
_INVALID_VALUE, _INVALID_DEVICE, _NOT_READY = 1, 101, 600
_ATTRIBUTES = {
    real.cudaDevAttrMaxThreadsPerBlock: 1024,
    real.cudaDevAttrMaxSharedMemoryPerBlock: 48 * 1024,
    real.cudaDevAttrWarpSize: 32,
    real.cudaDevAttrMultiProcessorCount: 2,
    75: 8,  # The major compute capability.
}

transfers = []
"""("to_device" or "to_host", bytes) of every copy, told by where its addresses really lie."""


class Runtime:
    def __init__(self):
        self._allocations = {}
        self._objects, self._handles = {}, itertools.count(1)
        self.runtimeGetVersion = self.driverGetVersion = lambda: 13000
        for name in ("_ensure_context", "_deviceEnsurePeerAccess", "graphUpload"):
            setattr(self, name, lambda *_: None)
        for name in ("eventDestroy", "graphDestroy", "graphExecDestroy"):
            setattr(self, name, self._forget)

    def _remember(self, thing):
        handle = next(self._handles)
        self._objects[handle] = thing
        return handle

    def _forget(self, handle):
        del self._objects[handle]

    def getDeviceCount(self):
        return DEVICES

    def getDevice(self):
        return this_thread.device

    def setDevice(self, device):
        if not 0 <= device < DEVICES:
            raise real.CUDARuntimeError(_INVALID_DEVICE)
        this_thread.device = device

    def getDeviceProperties(self, device):
        sizes = {"warpSize": 32, "maxThreadsPerBlock": 1024, "multiProcessorCount": 1}
        return {"name": DEVICE_NAME.encode(), **sizes}

    def deviceGetAttribute(self, attribute, device):
        return _ATTRIBUTES.get(attribute, 0)

    def deviceCanAccessPeer(self, device, peer):
        return 1

    def deviceSynchronize(self):
        log.add("waits")
        for stream in streams.on_device(this_thread.device):
            stream.synchronize()

    def _allocate(self, size, kind):
        block = ctypes.create_string_buffer(size + _ALIGNMENT)
        address = -(-ctypes.addressof(block) // _ALIGNMENT) * _ALIGNMENT
        self._allocations[address] = (size, kind, this_thread.device, block)
        return address

    def _locate(self, address):
        for start, (size, kind, device, _) in list(self._allocations.items()):
            if start <= address < start + size:
                return kind, device
        return PAGEABLE, -2

    def malloc(self, size):
        log.add("allocations")
        return self._allocate(size, DEVICE)

    def mallocManaged(self, size):
        return self._allocate(size, MANAGED)

    def hostAlloc(self, size, flags):
        return self._allocate(size, PINNED)

    def malloc3DArray(self, description, width, height, depth):
        """Linear, and large enough for four channels of four bytes."""
        return self.malloc(16 * width * max(height, 1) * max(depth, 1))

    def free(self, address):
        if not sys.is_finalizing():
            for device in range(DEVICES):
                for stream in streams.on_device(device):
                    stream.wait()
            del self._allocations[address]

    freeHost = freeArray = free

    def pointerGetMemoryType(self, address):
        return self._locate(address)[0]

    def pointerGetAttributes(self, address):
        kind, device = self._locate(address)
        on_device, on_host = (address * (kind != absent) for absent in (PAGEABLE, DEVICE))
        return real.PointerAttributes(device, on_device, on_host, kind)

    def memcpyAsync(self, dst, src, size, kind, stream):
        self.memcpy2DAsync(dst, size, src, size, size, 1, kind, stream)

    def memcpy2DAsync(self, dst, dpitch, src, spitch, width, height, kind, stream):
        if not (dst and src) or kind > real.memcpyDefault:
            raise real.CUDARuntimeError(_INVALID_VALUE)
        source, destination = self._locate(src)[0], self._locate(dst)[0]
        if (source >= DEVICE) != (destination >= DEVICE):
            direction = "to_host" if source >= DEVICE else "to_device"
            transfers.append((direction, width * height))
            log.add(f"copies_{direction}")
            log.add(f"bytes_{direction}", width * height)
            log.add("pageable_copies", PAGEABLE in (source, destination))
        else:
            log.add("launches")
        rows = [src + row * spitch for row in range(height)]
        if source == PAGEABLE:  # It is staged before the call returns.
            rows = [ctypes.string_at(row, width) for row in rows]

        def copy():
            for index, row in enumerate(rows):
                ctypes.memmove(dst + index * dpitch, row, width)
            time.sleep(width * height / BYTES_PER_SECOND)

        streams.find(stream).submit(copy)
        if destination == PAGEABLE:  # CuPy follows this with a wait of its own, which is logged.
            streams.find(stream).synchronize()

    def memcpy2DToArrayAsync(self, dst, x, y, src, spitch, width, height, kind, stream):
        self.memcpy2DAsync(dst, width, src, spitch, width, height, kind, stream)

    def memcpy2DFromArrayAsync(self, dst, dpitch, src, x, y, width, height, kind, stream):
        self.memcpy2DAsync(dst, dpitch, src, width, width, height, kind, stream)

    def memcpy3DAsync(self, parameters, stream):
        given = Memcpy3DParms.from_address(parameters)
        source, destination = given.source, given.destination
        size = (source.pitch or destination.pitch) * given.extent[1] * given.extent[2]
        ends = destination.array or destination.address, source.array or source.address
        self.memcpyAsync(*ends, size, given.kind, stream)

    def memcpyPeerAsync(self, dst, dst_device, src, src_device, size, stream):
        self.memcpyAsync(dst, src, size, real.memcpyDeviceToDevice, stream)

    def memsetAsync(self, address, value, size, stream):
        log.add("launches")
        streams.find(stream).submit(lambda: ctypes.memset(address, value, size))

    def __getattr__(self, name):
        """A blocking copy or memset is the asynchronous one on the legacy stream, and a wait."""
        if not name.startswith("mem") or not hasattr(type(self), f"{name}Async"):
            raise AttributeError(name)

        def blocking(*args, **kwargs):
            getattr(self, f"{name}Async")(*args, **kwargs, stream=streams.LEGACY)
            self.streamSynchronize(streams.LEGACY)

        return blocking

    def streamCreateWithFlags(self, flags=0, priority=0):
        return streams.create(is_blocking=not flags & real.streamNonBlocking)

    streamCreate = streamCreateWithPriority = streamCreateWithFlags

    def streamGetFlags(self, stream):
        return 0 if streams.find(stream).is_blocking else real.streamNonBlocking

    def streamDestroy(self, stream):
        streams.destroy(stream)

    def streamSynchronize(self, stream):
        log.add("waits")
        streams.find(stream).synchronize()

    def streamQuery(self, stream):
        return 0 if streams.find(stream).is_idle() else _NOT_READY

    def streamWaitEvent(self, stream, event):
        if marker := self._objects[event]:
            streams.find(stream).submit(marker.wait)

    def launchHostFunc(self, stream, callback, argument):
        streams.find(stream).submit(lambda: callback(argument))

    def streamBeginCapture(self, stream):
        if stream <= streams.LEGACY:
            raise real.CUDARuntimeError(streams.CAPTURE_UNSUPPORTED)
        streams.find(stream).graph = []

    def streamIsCapturing(self, stream):
        if stream <= streams.LEGACY:
            for other in streams.on_device(this_thread.device):
                if other.is_blocking:
                    other.forbid_during_capture(streams.CAPTURE_IMPLICIT)
        return streams.find(stream).graph is not None

    def streamEndCapture(self, handle):
        stream = streams.find(handle)
        graph, was_spoilt = stream.graph, stream.is_spoilt
        stream.graph, stream.is_spoilt = None, False
        if was_spoilt or graph is None:
            raise real.CUDARuntimeError(streams.CAPTURE_INVALIDATED)
        return self._remember(graph)

    def graphInstantiate(self, graph):
        return self._remember(self._objects[graph])

    def graphLaunch(self, graph, stream):
        for task in self._objects[graph]:
            streams.find(stream).submit(task)

    def eventCreateWithFlags(self, flags=0):
        return self._remember(None)

    eventCreate = eventCreateWithFlags

    def eventRecord(self, event, handle):
        stream = streams.find(handle)
        stream.submit(lambda: None)
        self._objects[event] = stream.mark()

    def eventQuery(self, event):
        marker = self._objects[event]
        return _NOT_READY if marker and not marker.is_set() else 0

    def eventSynchronize(self, event):
        log.add("waits")
        if marker := self._objects[event]:
            marker.wait()

    def eventElapsedTime(self, start, end):
        return 1e3 * (self._objects[end].time - self._objects[start].time)
