"""Work behind a UserEvent must never meet an injected sync."""

import faulthandler
import threading

import numpy as np
import pyopencl as cl
import pytest

from devices import SLOW_S
from profiling import copies, measure, slot

COMPLETE = cl.command_execution_status.COMPLETE


@pytest.fixture(autouse=True)
def _die_rather_than_hang():
    faulthandler.dump_traceback_later(120, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def queue(device):
    return cl.CommandQueue(device.context)


@pytest.mark.parametrize("through", ["kernel", "marker", "barrier", "another queue"])
def test_gated_work_is_attributed_to_the_func_that_queued_it(device, queue, through):
    other, out = cl.CommandQueue(device.context), np.empty(4, np.uint32)

    def enqueue(gate):
        wait_for = [gate]
        if through == "another queue":
            wait_for = [cl.enqueue_marker(other, wait_for)]
        elif through != "kernel":
            getattr(cl, f"enqueue_{through}")(queue, wait_for)
            wait_for = None
        device.slow(queue, wait_for=wait_for)
        return cl.enqueue_copy(queue, out, device.state, is_blocking=False)

    def release(gate):
        gate.set_status(COMPLETE)

    def pipeline():
        gate = cl.UserEvent(device.context)
        done = enqueue(gate)
        release(gate)
        done.wait()

    profile = measure(pipeline)
    slow = slot(profile, "func", "enqueue").time_s
    assert slow > SLOW_S / 5
    assert slot(profile, "func", "release").time_s < slow / 5
    assert slot(profile, "to_host", "out").time_s < slow / 5
    assert slot(profile, "kernel", "spin").time_s > slow / 2


def test_a_blocking_copy_that_another_thread_releases_is_counted_but_not_timed(device, queue):
    out = np.empty(4, np.uint32)

    def release(gate):
        device.fast(cl.CommandQueue(device.context))
        gate.set_status(COMPLETE)

    def pipeline():
        gate = cl.UserEvent(device.context)
        timer = threading.Timer(0.1, release, [gate])
        timer.start()
        cl.enqueue_copy(queue, out, device.state, wait_for=[gate])
        timer.join()

    profile = measure(pipeline, rounds=3, warmup=0)
    assert copies(profile) == [("to_host", "out", 1, 16)]
    assert slot(profile, "to_host", "out").time_s is None
    assert any("counted, but not timed" in warning for warning in profile.warnings)


@pytest.mark.parametrize("first_gated_call", [0, 9], ids=["always", "from a wall round on"])
def test_a_gate_that_outlives_the_call(device, queue, first_gated_call):
    gates, calls = [], iter(range(100))

    def pipeline():
        if gates:
            gates.pop().set_status(COMPLETE)
        if next(calls) >= first_gated_call:
            gates.append(cl.UserEvent(device.context))
        device.fast(queue, wait_for=gates)

    try:
        assert slot(measure(pipeline), "kernel", "bump").count == 1
    finally:
        gates.pop().set_status(COMPLETE)


def test_a_gate_from_setup(device, queue):
    def setup():
        gate = cl.UserEvent(device.context)
        device.fast(queue, wait_for=[gate])
        return (gate,), {}

    def pipeline(gate):
        device.fast(queue)
        gate.set_status(COMPLETE)

    assert slot(measure(pipeline, setup=setup), "kernel", "bump").count == 1


def test_a_gate_from_before_the_measurement(device, queue):
    gate = cl.UserEvent(device.context)
    device.fast(queue, wait_for=[gate])

    def pipeline():
        device.fast(queue)
        gate.set_status(COMPLETE)

    assert slot(measure(pipeline, rounds=1, warmup=0), "kernel", "bump").count == 1


def test_an_unused_user_event_changes_nothing(device, queue):
    idle = cl.UserEvent(device.context)
    assert slot(measure(device.slow, queue), "kernel", "spin").time_s > SLOW_S / 5
    idle.set_status(COMPLETE)
