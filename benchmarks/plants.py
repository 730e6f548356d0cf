"""Finds the settings that make a stage or a copy slower by a given factor, timing them by hand."""

import random
import resource
import sys
import time
from statistics import median
from typing import NamedTuple

import pyopencl as cl
from suite.pipelines import ALL_PIPELINES, LONGEST_GAP

PAIRS, MOST_PAIRS, MOST_TRIES, FEW_FAULTS = 25, 1000, 8, 20


class Cost(NamedTuple):
    seconds: float
    faults: int


class Plant(NamedTuple):
    kind: str
    settings: dict
    """For each pipeline."""
    factors: list
    """What they were found to do."""

    def is_blamed(self, name, test):
        """Whether the test failed, and most of the blame went to the download or to the stage."""
        blamed = [slot for slot in test["slots"] if slot["blamed"]]
        first = max(blamed, key=lambda s: s["time_s"] * (1 - 1 / s["time_ratio"]), default=None)
        if not (test["failures"] and first):
            return False
        if self.kind == "copy":
            return first["kind"] == "to_host"
        if self.kind == "kernel":
            return any(slot["kind"] == "kernel" for slot in blamed)
        return first["bytes"] is None and first["func"] == f"{name}.{ALL_PIPELINES[name].STAGE}"


def find_plant(kind, factor, pipelines):
    """A "func" is timed by the host's clock, and a "kernel" or a "copy" by its event."""
    context = cl.create_some_context(interactive=False)
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    found = {name: _search(make(queue), kind, factor) for name, make in pipelines.items()}
    for name, (settings, measured) in found.items():
        print(f"planted in {name}: {settings}, {measured:.2f}x by hand", file=sys.stderr)
    return Plant(kind, {name: s for name, (s, _) in found.items()}, [f for _, f in found.values()])


def _search(pipeline, kind, factor):
    """The cost grows roughly in step with the extra work, or with the gap."""
    method = "download" if kind == "copy" else pipeline.STAGE
    amount, tried = 128 if kind == "copy" else factor - 1, []
    while len(tried) < MOST_TRIES:
        settings = _settings(kind, amount)
        measured = _factor(pipeline, method, settings)
        tried.append((settings, measured))
        if abs(measured - factor) < 0.05 * (factor - 1):
            break
        amount *= min(max((factor - 1) / max(measured - 1, 1e-3), 0.5), 2) ** 0.8
    best = min(tried, key=lambda attempt: abs(attempt[1] / factor - 1))[0]
    return best, _factor(pipeline, method, best)


def _settings(kind, amount):
    if kind != "copy":
        return {"work": round(1 + amount, 3)}
    return {"gap": min(max(round(amount), 1), LONGEST_GAP)}


def _factor(pipeline, method, settings):
    """Of pairs with alike page faults: malloc can hand out fresh pages on every other call."""
    sides, ratios = [settings, {"work": 1, "gap": 0}], []
    for _ in range(MOST_PAIRS):
        order = random.sample([0, 0, 1, 1], 4)
        costs = {side: _cost_of(pipeline, method, sides[side]) for side in order}
        if abs(costs[0].faults - costs[1].faults) <= FEW_FAULTS:
            ratios.append(costs[0].seconds / costs[1].seconds)
        if len(ratios) == PAIRS:
            return median(ratios)
    sys.exit(
        f"Cannot size a slowdown of {type(pipeline).__name__}.{method}: only {len(ratios)} of "
        f"{MOST_PAIRS} pairs of calls had alike page faults. Run it again, or raise FEW_FAULTS."
    )


def _cost_of(pipeline, method, settings):
    """During one call of the whole pipeline, so that the caches are as they will be."""
    real, costs = getattr(type(pipeline), method), []

    def timed(*args):
        pipeline.queue.finish()
        faults, start = _faults(), time.perf_counter()
        result = real(pipeline, *args)
        pipeline.queue.finish()
        seconds = time.perf_counter() - start
        if isinstance(result, cl.Event):
            seconds = (result.profile.end - result.profile.start) / 1e9
        costs.append((seconds, _faults() - faults))
        return result

    vars(pipeline).update(settings, **{method: timed})
    pipeline()
    return Cost(*map(sum, zip(*costs, strict=True)))


def _faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
