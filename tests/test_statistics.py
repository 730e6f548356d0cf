import random
from statistics import median

import pytest
from scipy.stats import binom

from pytest_halprof.gate.statistics import median_interval, thin, time_verdict


@pytest.mark.parametrize("count", [7, 10, 11, 30, 31, 200, 5000])
def test_the_interval_is_the_tightest_that_holds_with_99_percent(count):
    low, _, high = median_interval(range(count))
    assert binom.cdf(low, count, 0.5) <= 0.01 < binom.cdf(low + 1, count, 0.5)
    assert high == count - 1 - low


def test_few_samples_give_their_extremes():
    assert median_interval([3, 1, 2]) == (1, 2, 3)


@pytest.mark.parametrize(
    ("now", "passes", "verdict"),
    [
        ([12.4] * 10, [10], "unchanged"),
        ([12.6] * 10, [10], "regressed"),
        ([8.0] * 10, [10], "unchanged"),
        ([7.8] * 10, [10], "improved"),
        ([10, 20] * 5, [10], "inconclusive"),
        ([10] * 28 + [500, 900], [30], "unchanged"),
        ([20] * 60, [30, 30], "regressed"),
        ([20] * 60 + [10] * 7, [60, 7], "inconclusive"),
        ([5] * 60 + [10] * 7, [60, 7], "inconclusive"),
    ],
)
def test_verdicts(now, passes, verdict):
    assert time_verdict([10] * 10, now, passes, tolerance=0.2, floor=0.5) == verdict


def test_doubt_makes_a_regression_inconclusive_but_never_unchanged():
    verdicts = [time_verdict([10] * 5, [20] * 5, [5], 0.2, 0, doubt) for doubt in (-99, 7, 9, 99)]
    assert verdicts == ["regressed", "regressed", "inconclusive", "inconclusive"]


def test_a_noisy_baseline_is_not_taken_for_unchanged():
    assert time_verdict([5, 10, 10, 40, 40], [30] * 5, [5], 0.2, 0) == "inconclusive"


def test_one_hiccup_in_a_short_baseline_does_not_blind_the_gate():
    assert time_verdict([10, 10, 10, 10, 90], [30] * 5, [5], 0.2, 0) == "regressed"


def test_thinning_keeps_the_median_and_widens_the_interval():
    generator = random.Random(0)
    samples = [generator.lognormvariate(0, 0.5) for _ in range(201)]
    whole, thinned = median_interval(samples), median_interval(thin(samples))
    assert len(thin(samples)) == 31
    assert (
        thinned.low <= whole.low <= thinned.median == median(samples) <= whole.high <= thinned.high
    )
