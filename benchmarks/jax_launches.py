"""What a JAX launch and a read cost under us and under jax.profiler, in turn."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import jax
import jax.numpy as jnp
from tabulate import tabulate

from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.workload import Workload

CALLS, REPEATS = 40, int(sys.argv[1]) if sys.argv[1:] else 7
COLUMNS = ("alone", "wall round", "counted", "synced round", "jax.profiler", "with its file")


class Loop:
    def __init__(self, step):
        self.step, self.seconds = step, []

    def run(self):
        step, start = self.step, time.perf_counter()
        for _ in range(CALLS):
            result = step()
        jax.block_until_ready(result)
        self.seconds.append(time.perf_counter() - start)

    def measured(self, plan):
        with Measurement(Workload(self.run), plan, Path(__file__).parent) as measurement:
            assert measurement.sample().counts["launches"] == CALLS
        return self.seconds


def costs(step):
    loop = Loop(step)
    loop.run()
    loop.run()
    alone = loop.seconds[-1]
    counted = loop.measured(Plan(takes_times=False, stored_calls=5))[-1]
    *_, synced, _, wall = loop.measured(Plan(2, 1))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            loop.run()
            start = time.perf_counter()
        writing = time.perf_counter() - start
    return alone, wall, counted, synced, loop.seconds[-1], loop.seconds[-1] + writing


def main():
    one, negate = jnp.ones(()), jax.jit(lambda tree: jax.tree.map(jnp.negative, tree))
    many = [one + number for number in range(100)]
    steps = {
        "A jitted function": lambda: negate(one),
        "The same with 100 arrays in and out": lambda: negate(many),
        "An eager op": lambda: one + one,
        "A launch and a read": lambda: float(negate(one)),
    }
    rows = []
    for what, step in steps.items():
        columns = zip(*(costs(step) for _ in range(REPEATS)), strict=True)
        rows.append((what, *(f"{median(column) / CALLS * 1e6:.1f} us" for column in columns)))
    device = jax.devices()[0].device_kind
    print(f"Python {sys.version.split()[0]}, jax {jax.__version__}, on {device}\n")
    print(tabulate(rows, ("", *COLUMNS), tablefmt="github"))


if __name__ == "__main__":
    main()
