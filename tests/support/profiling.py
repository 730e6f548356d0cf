"""Measures without pytest's help, and reads profiles."""

import time
from pathlib import Path

from pytest_halprof.checks.budget_keywords import parse_budget
from pytest_halprof.checks.budgets import check_budgets
from pytest_halprof.checks.evaluate import Subject, evaluate
from pytest_halprof.checks.policy import Policy
from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.workload import Workload

# Only the test modules count as the user's code, not these helpers.
NOWHERE = Path(__file__).parent / "no-such-folder"


class ScriptedClock:
    def __init__(self):
        self.now = 0

    def __call__(self):
        return self.now


CLOCK = ScriptedClock()


def spend(milliseconds):
    CLOCK.now += round(milliseconds * 1e6)


class ScriptedMachine:
    """The calibration on the scripted clock. It, and `work`, take `slowness` times as long."""

    def __init__(self):
        self.slowness = 1
        self.faults = 0

    def is_held(self):
        return False

    def launch(self, steps):
        work(0.01 + steps * 0.001)

    def copy(self):
        work(0.1)

    def host_loop(self, steps):
        work(steps * 0.001)


MACHINE = ScriptedMachine()


def work(milliseconds):
    spend(milliseconds * MACHINE.slowness)


def measure(function, *args, rounds=5, warmup=2, scripted=False, setup=None, **options):
    clock = CLOCK if scripted else time.perf_counter_ns
    workload = Workload(function, args, setup=setup)
    options = {"calibrates": not scripted} | options
    plan = Plan(rounds, warmup, cold_cache=options.pop("cold_cache", False))
    with Measurement(workload, plan, NOWHERE, clock=clock, **options) as running:
        return evaluate(Subject(""), running.sample(), (), Policy(muted=("no-device",)))


def count(function, *args, calls=5, rounds=None, warmup=None, setup=None):
    """As under --halprof-counts-only."""
    plan = Plan(rounds, warmup, takes_times=False, stored_calls=calls)
    return _counted(Workload(function, args, setup=setup), plan)


def count_once(function):
    """One call, with no sync injected."""
    return _counted(Workload(function), Plan(1, 0, takes_times=False, times_fixed_rounds=False))


def _counted(workload, plan):
    with Measurement(workload, plan, NOWHERE, calibrates=False, needs_times=False) as running:
        return evaluate(Subject(""), running.sample(), (), Policy(muted=("no-device",)))


def budget(profile, **keywords):
    return check_budgets(profile, [parse_budget(keywords)])[0]


def slot(profile, kind, name):
    (found,) = [s for s in profile.slots if (s.kind, s.name) == (kind, name)]
    return found


def copies(profile):
    return sorted(
        (s.kind, s.name, s.count, s.bytes) for s in profile.slots if s.kind.startswith("to_")
    )


def funcs(profile):
    """Each func's calls and milliseconds."""
    return {s.name: (s.count, round(s.time_s * 1e3, 6)) for s in profile.slots if s.kind == "func"}


def paths(profile):
    found = []
    for node in profile.tree:
        above = "" if node.parent is None else found[node.parent] + "/"
        found.append(above + profile.slots[node.slot].name)
    return found
