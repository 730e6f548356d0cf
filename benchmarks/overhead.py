"""What the profiler adds to the figures that it reports, against timing the same code by hand.

Each ratio is the median of many alternating pairs, since the machine's speed drifts.
"""

import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

import pyopencl as cl
from suite.pipelines import PIPELINES, SHORT_PIPELINES
from table import Row

from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.workload import Workload

PAIRS = 30
ROUNDS = 5
LAUNCHES = 500
HELPER_CALLS = 100_000


def profiled(function, rounds=ROUNDS):
    with Measurement(Workload(function), Plan(rounds, 2), Path(__file__).parent) as measurement:
        return measurement.sample()


def by_hand(function):
    seconds = []
    for _ in range(ROUNDS + 1):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return median(seconds[1:])


def ratio(ours, plain):
    return median(ours() / plain() for _ in range(PAIRS))


def time_of(name, function):
    return next(slot.time_s for slot in profiled(function).slots if slot.name == name)


def tiny_kernel(queue):
    """Returns a function that launches it."""
    source = "__kernel void bump(__global int *x) { x[0] += 1; }"
    kernel = cl.Program(queue.context, source).build().bump
    return partial(kernel, queue, (1,), None, cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4))


def launches(queue):
    launch = tiny_kernel(queue)

    def loop():
        for _ in range(LAUNCHES):
            launch()

    def loop_with_sync():
        for _ in range(LAUNCHES):
            launch()
            queue.finish()

    return ratio(partial(time_of, "loop", loop), partial(by_hand, loop_with_sync))


def wall(pipeline):
    return ratio(lambda: profiled(pipeline).wall_s, partial(by_hand, pipeline))


def helper(number):
    return number + 1


def stage():
    for number in range(HELPER_CALLS):
        helper(number)


def rows():
    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    is_old = sys.version_info < (3, 12)
    what = f"Time reported for {LAUNCHES} tiny launches, against a hand-written sync"
    yield Row(what, f"at most {1.35 if is_old else 1.15}x", f"{launches(queue):.2f}x")
    for what, pipelines in (("pipeline", PIPELINES), ("short call", SHORT_PIPELINES)):
        walls = ", ".join(f"{wall(make(queue)):.3f}x" for make in pipelines.values())
        yield Row(f"Wall time of each {what}, against timing it by hand", "within 3%", walls)
    attributed = ratio(partial(time_of, "stage", stage), partial(by_hand, stage))
    is_named = any("inflates the time of stage" in text for text in profiled(stage).warnings)
    yield Row(
        f"A stage with {HELPER_CALLS:,} calls of a tiny helper, against unprofiled",
        "1.5x, or a warning" if is_old else "at most 1.1x",
        f"{attributed:.2f}x{', with a warning that names it' if is_named else ''}",
    )
