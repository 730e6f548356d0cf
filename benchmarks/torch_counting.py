"""What counting costs PyTorch on CUDA, beside torch.profiler. It exits 1 if a target is missed.

It needs PyTorch's CUDA build, and runs it on the virtual GPU's runtime alone, where a launch takes
no time at all. With HALPROF_TEST_GPU=1 it uses the real GPU, and torch.profiler records that too.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

from tabulate import tabulate

from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.workload import Workload

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))
ON_GPU = os.environ.get("HALPROF_TEST_GPU") == "1"
if not ON_GPU:
    import bare_gpu  # noqa: F401

import torch  # noqa: E402
from torch.profiler import ProfilerActivity, profile  # noqa: E402

REPEATS, TARGET = 9, 2
ACTIVITIES = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * ON_GPU]


class Loop:
    def __init__(self, step, calls):
        self.step, self.calls, self.seconds = step, calls, []

    def run(self):
        step, start = self.step, time.perf_counter()
        for _ in range(self.calls):
            step()
        self.seconds.append((time.perf_counter() - start) / self.calls)

    def typical(self):
        """Of three more runs."""
        for _ in range(3):
            self.run()
            torch.cuda.synchronize()
        return median(self.seconds[-3:])


def costs(step, calls):
    loop = Loop(step, calls)
    alone = loop.typical()
    plan = Plan(takes_times=False, stored_calls=5)
    with Measurement(Workload(loop.run), plan, Path(__file__).parent / "none") as measurement:
        measurement.sample()
    counted = median(loop.seconds[-3:])
    with profile(activities=ACTIVITIES):
        return alone, counted, loop.typical()


def main():
    x = torch.ones(64, 64, device="cuda")
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0).cuda()
    steps = {
        "An op in place: `x.neg_()`": (x.neg_, 2000, TARGET),
        "An op with a result: `x.neg()`": (x.neg, 2000, TARGET),
        "A product: `x @ x`": (partial(x.mm, x), 2000, TARGET),
        "An op on the CPU": (torch.ones(4).neg_, 2000, TARGET),
        "A copy: `x.cpu()`": (x.cpu, 500, None),
        "A module call": (partial(torch.nn.Identity(), x), 500, None),
        "A transformer layer, forward and backward": (lambda: layer(x).sum().backward(), 20, None),
    }
    rows, has_missed = [], False
    for what, (step, calls, target) in steps.items():
        runs = [costs(step, calls) for _ in range(REPEATS)]
        ratio = median(counted / theirs for _, counted, theirs in runs)
        has_missed |= bool(target and ratio > target)
        times = (f"{median(column) * 1e6:.1f} us" for column in zip(*runs, strict=True))
        rows.append((what, *times, f"{ratio:.2f}x", target and f"at most {target}x"))
    print(f"Python {sys.version.split()[0]}, torch {torch.__version__}")
    print(f"on {torch.cuda.get_device_name()}\n")
    headers = "", "alone", "counted", "torch.profiler", "ratio", "target"
    print(tabulate(rows, headers, tablefmt="github"))
    return has_missed


if __name__ == "__main__":
    sys.exit(main())
