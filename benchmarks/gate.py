"""False alarms and catches of the time gate, beside pytest-benchmark's. Each run is a process."""

import sys
from collections import defaultdict
from statistics import mean, median

from plants import find_plant
from project import cpu_hog, fresh_project
from suite.pipelines import PIPELINES, SHORT_PIPELINES
from table import Row, rate

BASELINES, UNCHANGED_TESTS, PLANTED_RUNS = 7, 30, 2
AGAINST_RUNS = 21
# pytest-benchmark's --benchmark-compare-fail=median:10%, and the same at our default tolerance.
THEIR_LIMITS = (1.1, 1.2)


class Tally:
    def __init__(self):
        self.ours, self.their_ratios, self.inconclusive = [], [], []
        self.seconds = {"ours": defaultdict(list), "theirs": defaultdict(list)}

    def add_ours(self, plant, name, test):
        assert test["baseline"] == "times"
        slots = [*test["slots"], *test["totals"]]
        self.ours.append(plant.is_blamed(name, test) if plant else bool(test["failures"]))
        self.inconclusive.append(any(slot["doubt"] for slot in slots))
        if self.ours[-1] != bool(plant):
            what = f"missed a {plant.kind}" if plant else "false alarm"
            found = [_finding(slot) for slot in slots if slot["time_verdict"] != "unchanged"]
            print(f"  {what} in {name}: {', '.join(found) or 'all unchanged'}", file=sys.stderr)

    def add_seconds(self, tool, seconds):
        for name, value in seconds.items():
            self.seconds[tool][name].append(value)

    def row(self, what, target, limits=THEIR_LIMITS):
        theirs = (
            f"{rate([ratio > limit for ratio in self.their_ratios])} at {limit - 1:.0%}"
            for limit in limits
        )
        return Row(what, target, rate(self.ours), "; ".join(theirs))

    def inconclusive_row(self, where):
        what = f"Unchanged tests with an inconclusive slot, {where}"
        return Row(what, "", rate(self.inconclusive))


def idle():
    unchanged, planted = _trial(1.5, under_load=False)
    yield unchanged.row("False alarms, idle", "at most 1%")
    yield from _planted_rows(planted, "idle", "at least 95%")
    yield unchanged.inconclusive_row("idle")
    ours, theirs = (unchanged.seconds[tool] for tool in ("ours", "theirs"))
    for name in PIPELINES:
        figures = (f"{median(s[name]):.2f} s (mean {mean(s[name]):.2f} s)" for s in (ours, theirs))
        yield Row(f"Median time to a verdict, {name} unchanged", "no longer", *figures)


def load():
    unchanged, planted = _trial(2, under_load=True)
    yield unchanged.row("False alarms, under load", "at most 1%")
    yield from _planted_rows(planted, "under load", "at least 90%")
    yield unchanged.inconclusive_row("under load")


def short():
    """No copy is slowed: these are under the floor."""
    for factor, under_load, where, target in (
        (1.5, False, "idle", 95),
        (2, True, "under load", 90),
    ):
        unchanged, planted = _trial(factor, under_load, SHORT_PIPELINES, ("func",))
        where = f"short calls, {where}"
        yield unchanged.row(f"False alarms, {where}", "at most 1%")
        yield from _planted_rows(planted, where, f"at least {target}%")
        yield unchanged.inconclusive_row(where)


def against():
    """No copy is slowed: a fifth of these copies' time is about the floor."""
    unchanged, planted = Tally(), [(find_plant("func", 1.2, PIPELINES), Tally())]
    with fresh_project(PIPELINES) as project:
        project.commit()
        for number in range(AGAINST_RUNS):
            name = list(PIPELINES)[number % len(PIPELINES)]
            project.plant(None)
            before = project.theirs(name)[0][name]
            for plant, tally in ((None, unchanged), *planted):
                project.plant(plant)
                tally.add_ours(plant, name, project.against(name, "10%"))
                tally.their_ratios.append(project.theirs(name)[0][name] / before)
    yield unchanged.row("`halprof against` at 10%: false alarms", "at most 5%", (1.1,))
    yield from _planted_rows(planted, "`halprof against` at 10%", "at least 90%", (1.1,))


def _trial(factor, under_load, pipelines=PIPELINES, kinds=("func", "copy")):
    """Under load, every other baseline is recorded idle. pytest-benchmark gets every third run."""
    plants = [find_plant(kind, factor, pipelines) for kind in kinds]
    unchanged, planted = Tally(), [(plant, Tally()) for plant in plants]
    runs = [(None, unchanged)] * (UNCHANGED_TESTS // len(pipelines))
    runs += [run for run in planted for _ in range(PLANTED_RUNS)]
    for number in range(BASELINES):
        print(f"baseline {number + 1} of {BASELINES}", file=sys.stderr)
        with fresh_project(pipelines) as project:
            with cpu_hog(under_load and number % 2):
                project.ours("--halprof-update")
                before = project.theirs()[0]
            with cpu_hog(under_load):
                for index, (plant, tally) in enumerate(runs):
                    project.plant(plant)
                    _run_ours(project, plant, tally)
                    if (index + number) % 3 == 0:
                        _run_theirs(project, before, tally)
    return unchanged, planted


def _run_ours(project, plant, tally):
    tests, seconds = project.ours()
    tally.add_seconds("ours", seconds)
    for name, test in tests.items():
        tally.add_ours(plant, name, test)


def _run_theirs(project, before, tally):
    medians, seconds = project.theirs()
    tally.add_seconds("theirs", seconds)
    tally.their_ratios += (medians[name] / before[name] for name in medians)


def _planted_rows(planted, where, target, limits=THEIR_LIMITS):
    for plant, tally in planted:
        factors = f"{min(plant.factors):.2f}x to {max(plant.factors):.2f}x"
        yield tally.row(f"A {plant.kind} {factors} slower caught, {where}", target, limits)


def _finding(slot):
    ratios = f"{slot['time_ratio'] or 0:.2f}x, reference {slot['reference_ratio'] or 0:.2f}x"
    return f"{slot['name']} {slot['doubt'] or slot['time_verdict']} ({ratios})"
