"""Runs the real gate on stretches of recorded noise.

tests/data/noise.json.gz is a results file of the benchmarks' three pipelines, unchanged, on PoCL on
a shared two-core machine: 12 idle processes and 4 beside a CPU hog, in the order in which they ran.
noise-short.json.gz is 14 idle processes of Quartiles, a 0.1 ms call of NumPy and json on the host,
thinned to 700 rounds each. Each test's label is the seconds that its rounds took.
The gate was tuned on these.
"""

import gzip
from functools import cache
from pathlib import Path
from statistics import median

import msgspec
from msgspec.structs import astuple, replace

from pytest_halprof.checks.accept import accept
from pytest_halprof.checks.evaluate import Subject, as_measured, evaluate
from pytest_halprof.checks.policy import Policy
from pytest_halprof.model.measured import Calibration, callers_of
from pytest_halprof.model.results import Results
from pytest_halprof.revisions.pooling import pool
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.stopping import Stopping

STAGES = {"Blur": "Blur.vertical", "Solver": "Solver.step", "Orbits": "Orbits.iterate"}


@cache
def recordings(pipeline):
    """Each process followed by the next, so that a long measurement does not run out of rounds."""
    name = "noise.json.gz" if pipeline in STAGES else "noise-short.json.gz"
    data = gzip.decompress((Path(__file__).parents[1] / "data" / name).read_bytes())
    runs = [run for run in msgspec.json.decode(data, type=Results).tests if pipeline in run.id]
    pairs = zip(runs[::2], runs[1::2], strict=True)
    return [(_pooled(*pair), sum(float(run.label) for run in pair)) for pair in pairs]


def _pooled(*runs):
    measured = list(map(as_measured, runs))
    return pool(measured, measured[0])


def trial(generator, pipeline, is_planted=lambda slot: False, factor=1):
    """Records a baseline from one recording, and returns another as the gate judges it."""
    before, now = generator.sample(recordings(pipeline), 2)
    entry = accept(_measure(generator, *before, [], Policy(updating=True)), [])
    return _measure(generator, _slowed(now[0], is_planted, factor), now[1], [entry], Policy())


def _measure(generator, recording, recorded_s, entries, policy):
    start, round_s = generator.randrange(recording.rounds), recorded_s / recording.rounds
    passes, seconds, due = [], 0, 0
    while True:
        done = 0
        while batch := Plan().next_batch(done, done * round_s, Plan().pass_seconds(seconds, due)):
            done += batch
        passes.append(done)
        seconds += done * round_s
        profile = evaluate(Subject("a.py::a"), _stretch(recording, start, passes), entries, policy)
        if not (due := Stopping(policy).seconds_due(profile, seconds, is_open_ended=True)):
            return profile


def _slowed(profile, is_planted, factor):
    """Scales one slot's times, and adds the difference to all that contains it."""
    for planted in filter(is_planted, profile.slots):
        around = [planted, *(s for s in profile.totals if s.kind in (planted.kind, "wall"))]
        around += callers_of(profile, planted) if planted.kind in ("kernel", "func") else ()
        extra = [seconds * (factor - 1) for seconds in planted.samples_s]

        def slower(slot, around=around, extra=extra):
            if slot not in around:
                return slot
            return _with_samples(slot, tuple(map(sum, zip(slot.samples_s, extra, strict=True))))

        slots, totals = (tuple(map(slower, part)) for part in (profile.slots, profile.totals))
        profile = replace(profile, slots=slots, totals=totals)
    return profile


def _stretch(profile, start, passes):
    def cut(values):
        return values and tuple(values[(start + i) % len(values)] for i in range(sum(passes)))

    slots, totals = (
        tuple(
            replace(_with_samples(s, cut(s.samples_s)), page_faults=cut(s.page_faults))
            for s in part
        )
        for part in (profile.slots, profile.totals)
    )
    return replace(
        profile,
        rounds=sum(passes),
        passes=tuple(passes),
        slots=slots,
        totals=totals,
        tree=tuple(replace(node, samples_s=slots[node.slot].samples_s) for node in profile.tree),
        wall_s=totals[-1].time_s,
        synced_s=sum(slot.time_s for slot in (slots[0], *totals[:-1])),
        reference=Calibration(*map(cut, astuple(profile.reference))),
        wall_reference=Calibration(*map(cut, astuple(profile.wall_reference))),
    )


def _with_samples(slot, samples):
    device_s = slot.device_s and slot.device_s * median(samples) / slot.time_s
    return replace(slot, samples_s=samples, time_s=median(samples), device_s=device_s)
