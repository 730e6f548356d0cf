"""What a PyTorch op and a module call cost under us and under torch.profiler, in turn.

It uses the tests' stand-in device, with a kernel that does nothing, so the figures are costs on the
host. With HALPROF_TEST_GPU=1 it uses the real accelerator, and our syncs are real.
"""

import sys
import time
from pathlib import Path
from statistics import median

from tabulate import tabulate

from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.workload import Workload

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))
from torch_device import DEVICE, ON_GPU

import torch  # isort: skip

CALLS, REPEATS = 2000, 15
COLUMNS = ("alone", "wall round", "synced round", "in slots", "torch.profiler", "with summary")


class Loop:
    def __init__(self, step):
        self.step, self.seconds = step, []

    def run(self):
        step, start = self.step, time.perf_counter()
        for _ in range(CALLS):
            step()
        torch.accelerator.synchronize()
        self.seconds.append(time.perf_counter() - start)


def costs(step):
    loop = Loop(step)
    loop.run()
    loop.run()
    alone = loop.seconds[-1]
    with Measurement(Workload(loop.run), Plan(2, 1), Path(__file__).parent) as measurement:
        profile = measurement.sample()
    # The warm-up and the round that the trace is drawn from come first.
    synced, attributed = max(loop.seconds[-3:]), profile.slots[0].samples_s[-1]
    with torch.profiler.profile() as theirs:
        loop.run()
        start = time.perf_counter()
    theirs.key_averages()
    summary = time.perf_counter() - start
    return alone, profile.wall_s, synced, attributed, loop.seconds[-1], loop.seconds[-1] + summary


def main():
    if not ON_GPU:
        library = torch.library.Library("aten", "IMPL")
        library.impl("neg_", lambda tensor: tensor, "PrivateUse1")
    data, module = torch.ones(4).to(DEVICE), torch.nn.Identity()
    steps = {
        "An op on the device": data.neg_,
        "An op on the CPU": torch.ones(4).neg_,
        "A module call": lambda: module(data),
    }
    rows = []
    for what, step in steps.items():
        columns = zip(*(costs(step) for _ in range(REPEATS)), strict=True)
        rows.append((what, *(f"{median(column) / CALLS * 1e6:.1f} us" for column in columns)))
    print(f"Python {sys.version.split()[0]}, torch {torch.__version__}, on {DEVICE}\n")
    print(tabulate(rows, ("", *COLUMNS), tablefmt="github"))


if __name__ == "__main__":
    main()
