"""The command queues in use, and whether waiting for them is safe."""

import gc
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import pyopencl as cl

from pytest_halprof.backend_api import Device, PendingEvent
from pytest_halprof.backend_api.extended import Clock, ProfilingQueue
from pytest_halprof.backends.opencl.counts import COUNTED
from pytest_halprof.backends.opencl.device_clock import profiling_queue

_COMPLETE = cl.command_execution_status.COMPLETE
_RUNNING = cl.command_execution_status.RUNNING
_PATIENCE_S = 0.05


class Queue:
    def __init__(
        self, handle: cl.CommandQueue, device: Device, finish: Callable[..., None]
    ) -> None:
        # Our own reference: the user's object warns when it is used after its `with` block.
        self.handle, self.device = handle, device
        self.finish, self._finish = partial(finish, handle), finish

    @cached_property
    def profiling(self) -> ProfilingQueue | None:
        return profiling_queue(self.handle, self._finish)


class Queues:
    """The queues are held while any command waits for a UserEvent that is not set yet.

    Then we wait for nothing on any queue. Only the host can set it, and a driver is free to hold
    up other queues behind the command that is stuck.
    """

    def __init__(self) -> None:
        """Create it before the hooks are set, so that our own waits pass none."""
        self._finish, self._wait = cl.CommandQueue.finish, cl.Event.wait
        self._queues: dict[int, Queue] = {}
        self._devices: dict[int, Device] = {}
        self.homes: dict[Device, tuple[cl.Context, cl.Device]] = {}
        self._user_events: list[cl.Event] = []
        self._deferred: list[tuple[cl.Event, PendingEvent]] = []
        self._rounds = 0
        self.needs_watching = False

    @property
    def predictable(self) -> bool:
        """Whether a call can go unwatched, and `synchronize` still be safe and complete."""
        return self._rounds > 1 and not self.needs_watching

    def admit(self, queue: cl.CommandQueue, wait_for: Iterable[Any] | None) -> Queue:
        """Take note of a command before it is enqueued."""
        for event in wait_for or ():
            if isinstance(event, cl.Event) and event.command_execution_status > _COMPLETE:
                self._admit_unfinished(event)
        return self._queues.get(queue.int_ptr) or self._adopt(queue)

    def is_simple(self) -> bool:
        """Whether waiting for the one queue is all that `synchronize` would do."""
        return len(self._queues) == 1 and not self._user_events

    def held(self) -> bool:
        if self._user_events:
            self._user_events = [
                e for e in self._user_events if e.command_execution_status > _COMPLETE
            ]
        return bool(self._user_events)

    def synchronize(self) -> None:
        if not self.held():
            for queue in list(self._queues.values()):
                queue.finish()

    def defer(self, event: cl.Event, pending: PendingEvent) -> None:
        # A copy of the event, since the user's may keep a host array alive.
        self._deferred.append((cl.Event.from_int_ptr(event.int_ptr), pending))

    def forget_started(self) -> None:
        """Keep only the deferred commands that can still be timed from their start."""
        self._deferred = [d for d in self._deferred if d[0].command_execution_status > _RUNNING]

    def settle(self, clock: Clock, start: int) -> None:
        """Once the last UserEvent is set, gives each command the time until it is done."""
        deferred, self._deferred = self._deferred, []
        for event, pending in deferred:
            with suppress(cl.Error):  # An aborted command is for the user's own wait to report.
                self._wait(event)
                now = clock()
                pending.settle(now - start)
                start = now

    def end_round(self) -> None:
        self._rounds += 1
        self._deferred = []
        for pointer, queue in list(self._queues.items()):
            if queue.handle.reference_count == 1:
                del self._queues[pointer]
                self.needs_watching = True

    def device(self, context: cl.Context, device: cl.Device) -> Device:
        if device.int_ptr not in self._devices:
            driver, is_cpu = device.platform.name.strip(), bool(device.type & cl.device_type.CPU)
            versions = f"pyopencl {cl.VERSION_TEXT}", f"{driver} {device.driver_version.strip()}"
            details = COUNTED, driver * is_cpu, _pci_bus_id(device)
            described = Device("opencl", device.name.strip(), versions, True, *details)
            self._devices[device.int_ptr] = described
            self.homes[self._devices[device.int_ptr]] = context, device
        return self._devices[device.int_ptr]

    def _admit_unfinished(self, event: cl.Event) -> None:
        if event.command_type == cl.command_type.USER:
            self._add_user_event(event)
        elif (queue := event.command_queue) is not None and queue.int_ptr not in self._queues:
            self._adopt(queue)

    def _add_user_event(self, event: cl.Event) -> None:
        self.needs_watching = True
        if event not in self._user_events:
            self._user_events.append(event)

    def _adopt(self, user_queue: cl.CommandQueue) -> Queue:
        handle = cl.CommandQueue.from_int_ptr(user_queue.int_ptr)
        if self._rounds:
            self.needs_watching = True
        elif not self.held():
            self._finish_earlier_work(handle)
        queue = Queue(handle, self.device(handle.context, handle.device), self._finish)
        self._queues[handle.int_ptr] = queue
        return queue

    def _finish_earlier_work(self, queue: cl.CommandQueue) -> None:
        """Work from before the measurement is in no slot, and may wait for a UserEvent."""
        marker = cl._cl._enqueue_marker(queue)
        queue.flush()
        deadline = time.monotonic() + _PATIENCE_S
        while marker.command_execution_status > _COMPLETE:
            if time.monotonic() > deadline:
                for candidate in gc.get_objects():
                    if issubclass(type(candidate), cl.UserEvent):
                        self._add_user_event(candidate)
                break
            time.sleep(0)
        if not self.held():
            self._finish(queue)


def _pci_bus_id(device: Any) -> str:
    with suppress(cl.Error, AttributeError):
        if "cl_nv_device_attribute_query" in device.extensions:
            slot, function = divmod(device.pci_slot_id_nv, 8)
            return f"{device.pci_domain_id_nv:04x}:{device.pci_bus_id_nv:02x}:{slot:02x}.{function}"
    return ""
