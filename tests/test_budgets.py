"""Budgets against one real profile, timed by a scripted clock."""

import numpy as np
import pyopencl.array as cl_array
import pytest

from profiling import budget, measure, spend
from projects import failure
from pytest_halprof import HalprofError
from pytest_halprof.checks.budget_keywords import parse_budget


def fetch(data):
    spend(1)
    return data.get()


def step(device, data):
    spend(2)
    device.fast()
    fetch(data)


def step_all(device, data):
    for _ in range(3):
        step(device, data)


def pipeline(device):
    image = np.ones(256, np.float32)
    data = cl_array.to_device(device.queue, image)
    step_all(device, data)
    device.fast()
    fetch(data)


@pytest.fixture(scope="module")
def profile(device):
    return measure(pipeline, device, scripted=True)


@pytest.mark.parametrize(
    ("selector", "measure", "actual"),
    [
        ({}, "max_time", 10),
        ({"func": "step"}, "max_time", 9),
        ({"func": "step"}, "max_count", 3),
        ({"func": "test_budgets.step"}, "max_count", 3),
        ({"func": "fetch"}, "max_time", 4),
        ({"func": "fetch", "within": "step"}, "max_time", 3),
        ({"func": "step*"}, "max_time", 9),
        ({"func": "step*"}, "max_count", 1),
        ({"func": "*"}, "max_time", 10),
        ({"func": "*", "within": "step_all"}, "max_count", 3),
        ({"kernel": "bump"}, "max_count", 4),
        ({"kernel": "b*", "within": "step_all"}, "max_count", 3),
        ({"to_device": "image"}, "max_bytes", 1024),
        ({"to_host": "*"}, "max_count", 4),
        ({"to_host": "fetch.data"}, "max_bytes", 4096),
        ({"to_host": "data", "within": "step"}, "max_count", 3),
        ({"to_host": "data", "device": "*"}, "max_count", 4),
    ],
)
def test_a_limit_holds_at_the_actual_figure_and_fails_below(profile, selector, measure, actual):
    def outcome(limit):
        return budget(profile, **selector, **{measure: limit}).outcome

    if measure == "max_time":
        assert (outcome(f"{actual + 0.01}ms"), outcome(f"{actual - 0.01}ms")) == (
            "passed",
            "exceeded",
        )
    else:
        assert (outcome(actual), outcome(actual - 1)) == ("passed", "exceeded")


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        ({"func": "fecth"}, "No func matches 'fecth'. Did you mean 'fetch'?"),
        ({"func": "test_b*"}, "No func matches"),
        ({"kernel": "zzz"}, "No kernel matches 'zzz'. Choose from 'bump'."),
        ({"to_host": "image"}, "Did you mean to_device=?"),
        ({"to_device": "image", "within": "step"}, "There is one outside step."),
        ({"to_host": "*", "within": "stpe"}, "No func matches within='stpe'. Did you mean 'step'"),
    ],
)
def test_a_name_that_matches_nothing_fails(profile, keywords, reason):
    result = budget(profile, **keywords, max_count=5)
    assert result.outcome == "unobservable"
    assert reason in result.reason


def test_a_star_or_a_zero_limit_may_match_nothing(profile):
    star = budget(profile, to_device="*", within="step", max_count=1)
    named = budget(profile, to_host="dta", max_count=0)
    assert (star.outcome, star.actual, star.reason) == ("passed", 0, None)
    assert (named.outcome, named.actual) == ("passed", 0)
    assert "Did you mean 'data'" in named.reason


@pytest.mark.parametrize("limit", [0, 1])
def test_a_copy_budget_fails_without_device_work(limit):
    result = budget(measure(spend, 1), to_host="*", max_count=limit)
    assert result.outcome == "unobservable"
    assert "No back end saw any device work" in result.reason


def test_a_star_over_no_funcs_checks_nothing():
    assert "No func of yours ran" in budget(measure(np.ones, 3), func="*", max_time="1s").reason


def test_a_star_inside_a_func_sees_a_hot_helper(scripted):
    scripted.write("""
        def tiny(): pass
        def loop():
            for _ in range(2000): tiny()
        def test_it(halprof):
            halprof.budget(func="*", within="loop", max_count=0)
            halprof.pedantic(loop, rounds=2)
    """)
    assert "exceeded, at 2,000" in failure(scripted.check())


def test_a_budget_for_another_device_is_not_applied(profile):
    assert budget(profile, to_host="*", max_count=0, device="*Z9000*").outcome == "not_applied"


def test_a_noisy_time_over_the_limit_is_inconclusive():
    times = iter([1, 9, 9, 9, 9] + [1] * 5)
    profile = measure(lambda: spend(next(times)), warmup=0, scripted=True)
    assert budget(profile, func="*", max_time="5ms").outcome == "inconclusive"


def test_counts_are_summed_within_a_round_before_the_maximum(queue):
    left, right = (cl_array.zeros(queue, 1, np.int32) for _ in "lr")
    calls = iter(range(100))
    profile = measure(lambda: (left if next(calls) % 2 else right).get())
    assert budget(profile, to_host="*", max_count=1).outcome == "passed"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"func": "a", "max_tim": "1ms"}, "no keyword 'max_tim'. Did you mean 'max_time'"),
        ({"func": "a", "to_host": "b", "max_count": 1}, "one selector, not func and to_host"),
        ({"func": "a"}, "needs a limit"),
        ({"func": "a", "max_bytes": 1}, "max_bytes applies to copies"),
        ({"kernel": "a", "max_bytes": 1}, "max_bytes applies to copies"),
        ({"max_bytes": 1}, "max_bytes applies to copies"),
        ({"max_count": 1}, "max_count needs a selector"),
        ({"within": "a", "max_time": "1s"}, "within needs a selector"),
        ({"func": step, "max_count": 1}, "func must be a string"),
        ({"func": "a", "max_count": -1}, "max_count must be 0 or more"),
        ({"func": "a", "max_count": float("nan")}, "max_count must be a whole number"),
        ({"max_time": "5 fortnights"}, "unknown unit"),
    ],
)
def test_bad_budgets(keywords, message):
    with pytest.raises(HalprofError, match=message):
        parse_budget(keywords)
