"""False alarms and catches of the time gate, beside pytest-benchmark's. Each run is a process."""

import os
import sys
from collections import defaultdict
from math import ceil
from statistics import median

from plants import Plant, find_plant
from project import cpu_hog, fresh_project
from suite.pipelines import ALL_PIPELINES, PIPELINES, SHORT_PIPELINES, UNTUNED, Tiny
from table import Row, rate

BASELINES = int(os.environ.get("BASELINES", 20))
UNCHANGED_RUNS, AGAINST_RUNS = 20 * BASELINES, 12
# pytest-benchmark's --benchmark-compare-fail=median:20%, which is our default tolerance.
THEIR_LIMIT = 1.2
_SCRIPTED = ("Pause", "Transfer", "Chain", "Edges")


class Trial:
    """Every other baseline is checked under load, and half of those were recorded under it too."""

    def __init__(self, module, names, plants, rare_plants=(), with_theirs=False):
        """`rare_plants` are tried against two baselines in five."""
        processes = ceil(UNCHANGED_RUNS / len(names))
        self.runs, self.their_runs = [], []
        for number in range(BASELINES):
            print(f"baseline {number + 1} of {BASELINES}", file=sys.stderr)
            is_loaded, has_theirs = number % 2, with_theirs and number % 5 == 0
            unchanged = len(range(number, processes, BASELINES))
            with fresh_project(names, module) as project:
                with cpu_hog(number % 4 == 3):
                    self._run(project, "update", False, "--halprof-update")
                    before = project.theirs(PIPELINES)[0] if has_theirs else {}
                with cpu_hog(is_loaded):
                    for plant in (*[None] * unchanged, *plants, *rare_plants * (number % 5 < 2)):
                        project.plant(plant)
                        self._run(project, plant, is_loaded)
                    project.plant(None)
                    for _ in range(2 * has_theirs):
                        medians, seconds = project.theirs(PIPELINES)
                        self.their_runs += [
                            (name, is_loaded, medians[name] / before[name], seconds[name])
                            for name in medians
                        ]

    def false_alarms(self, what, names, target="at most 0.5%"):
        tests = [test for test, _ in self._select(None, names)]
        theirs = [ratio > THEIR_LIMIT for name, _, ratio, _ in self.their_runs if name in names]
        alarms = rate([bool(test["failures"]) for test in tests])
        return Row(f"False alarms: {what}", target, alarms, rate(theirs) if theirs else "")

    def false_alarms_by_load(self, names):
        for is_loaded, where in enumerate(("idle", "under load")):
            tests = [test for test, _ in self._select(None, names, is_loaded)]
            doubts = [any(s["doubt"] for s in (*t["slots"], *t["totals"])) for t in tests]
            yield Row(f"Of those, {where}", "", rate([bool(test["failures"]) for test in tests]))
            yield Row(f"With an inconclusive slot, {where}", "", rate(doubts))

    def catches(self, what, plant, target):
        factors = f"{min(plant.factors):.2f}x to {max(plant.factors):.2f}x"
        for is_loaded, where in enumerate(("idle", "under load")):
            runs = self._select(plant, plant.settings, is_loaded)
            caught = [plant.is_blamed(_name(test), test) for test, _ in runs]
            yield Row(f"{what} {factors} slower caught and blamed, {where}", target, rate(caught))

    def seconds(self, what, plant, names, target):
        ours = {name: median(s for _, s in self._select(plant, [name], False)) for name in names}
        theirs = defaultdict(list)
        for name, is_loaded, _, seconds in self.their_runs if plant is None else ():
            theirs[name] += [] if is_loaded else [seconds]
        listed = ", ".join(f"{median(theirs[name]):.2f} s" for name in names if theirs[name])
        figures = ", ".join(f"{seconds:.2f} s" for seconds in ours.values())
        return Row(f"{what}, idle: {', '.join(names)}", target, figures, listed)

    def _run(self, project, plant, is_loaded, *flags):
        names = plant.settings if isinstance(plant, Plant) else ()
        tests, seconds = project.ours(*flags, names=names)
        for name, test in tests.items():
            self.runs.append((plant, is_loaded, test, seconds[name]))
            if plant != "update":
                _check(plant, name, test)

    def _select(self, plant, names, is_loaded=None):
        return [
            (test, seconds)
            for planted, loaded, test, seconds in self.runs
            if planted is plant and _name(test) in names and is_loaded in (None, loaded)
        ]


def pocl():
    func = find_plant("func", 1.5, PIPELINES | SHORT_PIPELINES)
    copy, kernel = find_plant("copy", 1.5, PIPELINES), find_plant("kernel", 1.1, {"Tiny": Tiny})
    trial = Trial("test_pipelines", ALL_PIPELINES, (copy, kernel, kernel), (func,), True)
    yield trial.false_alarms("PoCL", ALL_PIPELINES)
    yield from trial.false_alarms_by_load(ALL_PIPELINES)
    yield trial.false_alarms(", ".join(UNTUNED), UNTUNED)
    yield trial.false_alarms(", ".join(PIPELINES), PIPELINES, "")
    yield trial.false_alarms("Stages", ["Stages"], "")
    times = (s["time_s"] for t, _ in trial._select(None, ["Tiny"]) for s in t["slots"][-1:])
    yield from trial.catches(f"A kernel of {1e6 * median(times):.1f} us", kernel, "at least 90%")
    yield from trial.catches("A func", func, "at least 95%")
    yield from trial.catches("A copy", copy, "at least 95%")
    yield trial.seconds("A passing test", None, PIPELINES, "no longer")
    yield trial.seconds("A passing test", None, ["Stages"], "")
    yield trial.seconds("An update", "update", PIPELINES, "")
    yield trial.seconds("Confirming a slower func", func, func.settings, "")


def scripted():
    kernel = Plant("kernel", {"Pause": {"work": 1.1}}, [1.1])
    copy = Plant("copy", {"Transfer": {"copying": 1.5}}, [1.5])
    trial = Trial("test_scripted", _SCRIPTED, (kernel, copy))
    yield trial.false_alarms("the scripted GPU", _SCRIPTED)
    yield from trial.false_alarms_by_load(_SCRIPTED)
    yield from trial.catches("A scripted kernel of 10 us", kernel, "at least 90%")
    yield from trial.catches("A scripted copy", copy, "at least 95%")


def against():
    plant, alarms, catches = find_plant("func", 1.2, PIPELINES), [], []
    with fresh_project(PIPELINES) as project:
        project.commit()
        for number in range(AGAINST_RUNS):
            name = list(PIPELINES)[number % len(PIPELINES)]
            for planted, outcomes in ((None, alarms), (plant, catches)):
                project.plant(planted)
                outcomes.append(_check(planted, name, project.against(name, "10%")))
    yield Row("`halprof against` at 10%: false alarms", "at most 5%", rate(alarms))
    yield Row("`halprof against` at 10%: a func 1.2x slower caught", "at least 90%", rate(catches))


def _check(plant, name, test):
    """Whether it failed, and for a plant with the right blame. It prints what went wrong."""
    assert test["baseline"] == "times"
    has_fired = plant.is_blamed(name, test) if plant else bool(test["failures"])
    if has_fired != bool(plant):
        what = f"missed a {plant.kind}" if plant else "false alarm"
        slots = (*test["slots"], *test["totals"])
        found = [
            _finding(slot) for slot in slots if slot["time_verdict"] not in ("unchanged", None)
        ]
        print(f"  {what} in {name}: {', '.join(found[:6]) or 'all unchanged'}", file=sys.stderr)
    return has_fired


def _name(test):
    return test["id"].partition("[")[2].rstrip("]")


def _finding(slot):
    ratios = f"{slot['time_ratio'] or 0:.2f}x, reference {slot['reference_ratio'] or 0:.2f}x"
    return f"{slot['name']} {slot['doubt'] or slot['time_verdict']} ({ratios})"
