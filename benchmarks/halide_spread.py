"""How much a GPU Func's figure varies, beside the figure from Halide's own profiler."""

import contextlib
import io
import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import mean, median, pstdev

from overhead import profiled
from table import Row

from pytest_halprof.backends.halide.report import read_text

sys.path.append(str(Path(__file__).parents[1]))

RUNS, CALLS = 60, 30
STEPS = 120_000


def pipeline():
    """Two Funcs on the GPU. They wait on latency, so a busy neighbour hardly changes their time."""
    import halide as hl

    x, thread = hl.vars("x thread")

    def orbit(name, start, steps):
        state, end, step = hl.Func(), hl.Func(name), hl.RDom([(0, steps)]).x
        state[x] = start
        state[x] = 3.75 * state[x] * (1 - state[x]) + hl.f32(step) / 2**30
        end[x] = state[x]
        return end.compute_root().gpu_tile(x, thread, 1)

    first = orbit("A", hl.f32(x) + 0.25, STEPS)
    return orbit("B", first[x], STEPS // 2), hl.Buffer(hl.Float(32), [1])


def spread(figures):
    return pstdev(figures) / mean(figures)


def rows():
    if not find_spec("halide"):
        return
    import halide as hl

    from sample_pipelines.with_halide.device import opencl_target

    (output, result), target = pipeline(), opencl_target()
    with_profile = hl.Pipeline(output), target.with_feature(hl.TargetFeature.Profile)

    def halides():
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            for _ in range(CALLS + 2):
                with_profile[0].realize(result, with_profile[1])
        return [report.rows["A"] for report in read_text(printed.getvalue())[2:]]

    ours, theirs, walls = [], [], []
    for _ in range(RUNS):
        profile = profiled(lambda: output.realize(result, target), CALLS)
        ours.append(next(slot.samples_s for slot in profile.slots if slot.name == "A"))
        theirs.append(halides())
        walls.append(profile.wall_s)
    what = f"Spread of a GPU Func's time in a {median(walls) * 1e3:.1f} ms Halide pipeline"
    spreads = {
        "from call to call": [median(map(spread, runs)) for runs in (ours, theirs)],
        f"between runs of {CALLS} calls": [
            spread(list(map(median, ours))),
            spread(list(map(mean, theirs))),
        ],
    }
    for between, (our, their) in spreads.items():
        figures = f"{our / their:.2f}x ({our:.1%} against {their:.1%})"
        yield Row(f"{what}, {between}, against Halide's own", "at most 0.2x", figures)
