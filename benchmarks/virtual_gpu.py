"""The virtual GPU's values against the CPU's, and its cost. It needs a CUDA build of PyTorch."""

import argparse
import copy
import resource
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

from table import Row, as_markdown, rate

import pytest_halprof.virtual_gpu.preload  # noqa: F401

import torch  # isort: skip

sys.path.append(str(Path(__file__).parent.parent / "tests/support"))
import outside_models

PAIRS = 15
HEAVY = {
    "llama, 1,024 wide": partial(outside_models.llama, width=1024, layers=4, length=128),
    "resnet, 224 pixels": partial(outside_models.resnet, side=224),
}
TINY = {model.__name__: model for model in outside_models.TINY}
USES = {"inference": outside_models.infer, "training": outside_models.train}


def sweep(what, cases, compare):
    outcomes = {}
    for name, case in cases.items():
        try:
            outcomes[name] = compare(case)
        except Exception as error:
            outcomes[name] = "wrong"
            print(f"{name}: {error!r}", file=sys.stderr)
    found = Counter(outcomes.values())
    yield Row(
        f"{what} that give the CPU's values", "", rate([x == "same" for x in outcomes.values()])
    )
    if found["random"]:
        yield Row("Those whose values are random, and follow the seed", "", str(found["random"]))
    computed = [outcome in ("same", "random") for outcome in outcomes.values()]
    yield Row("All that are computed", "at least 95%", rate(computed))
    refused = ", ".join(name for name, outcome in outcomes.items() if outcome == "refused")
    yield Row("Refused", "", f"{found['refused']}: {refused}")
    yield Row("Wrong, or failed with another error", "none", str(found["wrong"]))


def operators():
    import torch_sweep

    return sweep(
        f"Operators of PyTorch {torch.__version__}", torch_sweep.operators(), torch_sweep.compare
    )


def counts():
    import torch_sweep

    samples, wrong = [], []
    for name, op in torch_sweep.operators().items():
        try:
            samples.append(torch_sweep.compare_counts(op, most_samples=3))
        except Exception as error:
            wrong.append(name)
            print(f"{name}: {error!r}", file=sys.stderr)
    figure = f"{sum(map(bool, samples))} operators, {sum(samples)} samples"
    yield Row("Counted as the runtime logged them, and with the same bits", "", figure)
    yield Row("Counted otherwise, or with other bits", "none", f"{len(wrong)} {', '.join(wrong)}")


def cupy_expressions():
    import cupy

    import cupy_sweep

    cases = {expression: expression for expression in cupy_sweep.EXPRESSIONS}
    return sweep(f"Expressions in CuPy {cupy.__version__}", cases, cupy_sweep.compare)


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def times():
    for models, target in ((TINY, "at most 5x"), (HEAVY, "at most 2x")):
        for name, model in models.items():
            net, x, call = model()
            for use, function in USES.items():
                on_cpu = partial(function, call, net, x)
                on_gpu = partial(function, call, copy.deepcopy(net).cuda(), x.cuda())
                pairs = [(seconds(on_cpu), seconds(on_gpu)) for _ in range(PAIRS + 2)][2:]
                ratio = median(virtual / cpu for cpu, virtual in pairs)
                alone = 1e3 * median(cpu for cpu, _ in pairs)
                yield Row(f"Time: {name}, {use}", target, f"{ratio:.2f}x (of {alone:.1f} ms)")


def memory():
    for name in HEAVY:
        peaks = [
            int(subprocess.check_output([sys.executable, __file__, "--peak", name, device]))
            for device in ("cpu", "cuda")
        ]
        figure = f"{peaks[1] / peaks[0]:.2f}x (of {peaks[0] >> 10} MiB)"
        yield Row(f"Peak memory of the process: {name}, training", "at most 1.5x", figure)


def print_peak(name, device):
    net, x, call = HEAVY[name]()
    for _ in range(3):
        outside_models.train(call, net.to(device), x.to(device))
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


PARTS = {
    "operators": operators,
    "counts": counts,
    "cupy": cupy_expressions,
    "time": times,
    "memory": memory,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--peak", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.peak:
        return print_peak(*options.peak)
    for unknown in set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown!r}: choose from {', '.join(PARTS)}")
    # A child starts with its parent's peak, so these come before this process has grown.
    parts = sorted(options.parts or PARTS, key=lambda part: part != "memory")
    return print(as_markdown([row for part in parts for row in PARTS[part]()]))


if __name__ == "__main__":
    main()
