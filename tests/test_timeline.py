"""The order of events in a round: the trace that shows it, and the advice that rests on it."""

import json
import threading

import numpy as np
import pyopencl.array as cl_array
import pytest

from profiling import measure, spend
from pytest_halprof.model.results import Results
from pytest_halprof.reports.advice import advice
from pytest_halprof.reports.trace import render_trace


def tracks(text):
    events = json.loads(text)["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    found = {name: [] for name in names.values()}
    for event in (event for event in events if event["ph"] == "X"):
        found[names[event["tid"]]].append((event["name"], event["ts"] / 1e3, event["dur"] / 1e3))
    return found


def test_the_trace_has_host_kernel_and_copy_tracks(scripted, copy_cost, halprof_command):
    scripted.pipeline(extra="data.get()")
    scripted.results("--halprof-trace=trace.json")
    text = (scripted.root / "trace.json").read_text()
    assert tracks(text) == {
        "host": [("pipeline", 0, 22.048), ("stage", 0, 11.024)],
        "kernels": [("bump", 10, 0)],
        "copies": [
            ("image to device", 0, 0),
            ("data to host", 10, 1.024),
            ("data to host", 21.024, 1.024),
        ],
    }
    halprof_command("show", "results.json", "--trace=again.json")
    assert (scripted.root / "again.json").read_text() == text


def test_on_the_real_clock_events_do_not_overlap_and_lie_within_their_func(device):
    def pipeline():
        for _ in range(20):
            device.fast()
            cl_array.to_device(device.queue, np.ones(4)).get()

    host, *others = measure(pipeline).timeline
    assert len(others) == 60
    ends = [host.start_s, *(event.start_s + event.time_s for event in others)]
    starts = [*(event.start_s for event in others), host.start_s + host.time_s]
    assert all(end <= start + 1e-9 for end, start in zip(ends, starts, strict=True))


def test_a_worker_thread_has_tracks_of_its_own(device):
    def work():
        spend(2)
        device.fast()

    def pipeline():
        spend(5)
        (thread := threading.Thread(target=work)).start()
        thread.join()

    found = tracks(render_trace(Results(1, (measure(pipeline, scripted=True),))))
    assert found["host, thread 1"] == [("work", 5, 2)]
    assert found["kernels, thread 1"] == [("bump", 7, 0)]


def test_a_long_round_is_cut_and_says_so(device):
    def pipeline():
        for _ in range(50):
            device.fast()

    profile = measure(pipeline, scripted=True, most_events=10)
    assert [event.track for event in profile.timeline].count("kernel") == 10
    assert "host" in [event.track for event in profile.timeline]
    assert "(cut short)" in render_trace(Results(1, (profile,)))


def test_the_trace_keeps_every_kernel_of_a_long_round(scripted):
    scripted.write("""
        def test_it(halprof):
            halprof.pedantic(lambda: [device.fast() for _ in range(3000)], rounds=1)
    """)
    scripted.check("--halprof-trace=trace.json")
    text = (scripted.root / "trace.json").read_text()
    assert (len(tracks(text)["kernels"]), "cut short" in text) == (3000, False)


@pytest.mark.parametrize("flags", [(), ("--halprof-counts-only",)])
def test_the_trace_has_the_waits_and_the_memory_over_the_call(scripted, flags):
    scripted.write("""
        def pipeline():
            first = device.buffer(1000)
            device.fast(); spend(1)
            second = device.buffer(200)
            device.fast(); spend(1)
            del first
            queue.finish()
            device.fast(); spend(1)
        def test_it(halprof): halprof(pipeline)
    """)
    scripted.check("--halprof-trace=trace.json", *flags)
    events = json.loads((scripted.root / "trace.json").read_text())["traceEvents"]
    levels = [event["args"]["bytes"] for event in events if event["name"] == "device memory"]
    assert levels == [0, 1000, 1200, 200, 0]
    (wait,) = (event["ts"] for event in events if event["name"] == "wait")
    launches = [event["ts"] for event in events if event.get("cat") == "kernel"]
    assert launches[1] < wait <= launches[2]


def said(function):
    return list(advice(measure(function, scripted=True, rounds=1)))


def sharpen(pixels):
    spend(3)
    return pixels * 2


def test_a_round_trip_names_the_buffers_and_the_host_stage(device, queue):
    blurred = cl_array.zeros(queue, 1024, np.float32)

    def pipeline():
        sharp = sharpen(blurred.get())
        return cl_array.to_device(queue, sharp)

    (text,) = said(pipeline)
    assert text.startswith("blurred goes to the host at ")
    assert "and sharp comes straight back at " in text
    assert "If sharp is made from it, do that work on the device" in text
    assert "with only the host stage sharpen between" in text


def test_a_round_trip_in_place_names_its_func(queue):
    data, mirror = cl_array.zeros(queue, 1024, np.float32), np.zeros(1024, np.float32)

    def step():
        data.get(ary=mirror)
        np.sqrt(mirror, out=mirror)
        data.set(mirror)

    assert "with only host code in step between" in said(step)[0]


@pytest.mark.parametrize("case", ["batches", "older", "kernel", "scalar"])
def test_other_uploads_after_a_download_are_no_round_trip(device, queue, case):
    result, other = cl_array.zeros(queue, 1024, np.float32), np.ones(1024, np.float32)

    def upload(image):
        return cl_array.to_device(queue, image)

    def batches():
        for _ in range(3):
            upload(np.ones(1024, np.float32)).get()

    def older():
        result.get()
        upload(other)

    def kernel():
        pixels = result.get()
        device.fast()
        upload(pixels)

    def scalar():
        upload(np.full(1024, result[:1].get()[0]))

    assert said(locals()[case]) == []


@pytest.mark.parametrize(
    ("count", "length", "is_said"), [(50, 1, True), (9, 1, False), (50, 512, False)]
)
def test_many_tiny_copies_from_one_line(queue, count, length, is_said):
    residual = cl_array.zeros(queue, length, np.float32)

    def solve():
        for _ in range(count):
            residual.get()

    texts = said(solve)
    assert ["makes 50 copies to host averaging 4 B" in text for text in texts] == [True] * is_said
