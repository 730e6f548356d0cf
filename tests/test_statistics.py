import random
from statistics import median

import pytest
from scipy.stats import binom

from pytest_halprof.checks.timing.rounds import Rounds, thin
from pytest_halprof.checks.timing.statistics import Rule, judge_times, median_interval

KERNEL = {"kernel": 1}


def judged(before, now, passes=(), floor=0, slots=1, shares=KERNEL, **more):
    sides = (side if isinstance(side, Rounds) else Rounds(side) for side in (before, now))
    verdict, doubt, *_ = judge_times(*sides, passes, Rule(0.2, floor, shares, slots, **more))
    return doubt or verdict


def rounds(*states, part="kernel"):
    """Ten rounds for each pair of a time and the reference's time."""
    times, levels = zip(*(state for state in states for _ in range(10)), strict=True)
    return Rounds(times, calibration={part: levels})


@pytest.mark.parametrize("count", [7, 10, 11, 30, 31, 200, 5000])
def test_the_interval_is_the_tightest_that_holds_with_99_percent(count):
    low, _, high = median_interval(range(count))
    assert binom.cdf(low, count, 0.5) <= 0.01 < binom.cdf(low + 1, count, 0.5)
    assert high == count - 1 - low


def test_few_samples_give_their_extremes():
    assert median_interval([3, 1, 2]) == (1, 2, 3)


@pytest.mark.parametrize(
    ("now", "passes", "finding"),
    [
        ([11.9] * 10, [10], "unchanged"),
        ([12.1] * 10, [10], "regressed"),
        ([8.4] * 10, [10], "unchanged"),
        ([8.2] * 10, [10], "improved"),
        ([10, 20] * 5, [10], "noise"),
        ([11.9, 12.1] * 5, [10], "borderline"),
        ([10] * 28 + [500, 900], [30], "unchanged"),
        ([20] * 60, [30, 30], "regressed"),
        ([20] * 60 + [10] * 7, [60, 7], "noise"),
        ([5] * 60 + [10] * 7, [60, 7], "noise"),
    ],
)
def test_verdicts(now, passes, finding):
    assert judged([10] * 10, now, passes) == finding


@pytest.mark.parametrize(("now", "finding"), [(14.9, "unchanged"), (15.1, "regressed")])
def test_a_slowdown_must_also_pass_the_floor(now, finding):
    assert judged([10] * 10, [now] * 10, floor=5) == finding


@pytest.mark.parametrize(
    ("before", "now"),
    [([(10, 1)], [(25, 1.5)]), ([(9, 1), (10, 1), (11, 1)], [(13, 1), (14, 1), (15, 1)])],
    ids=["feels the machine more", "varies by itself"],
)
def test_by_the_devices_clock_a_kernel_is_allowed_its_own_variation(before, now):
    assert judged(rounds(*before), rounds(*now)) == "regressed"
    assert judged(rounds(*before), rounds(*now), has_device_clock=True) != "regressed"


def test_a_regression_that_varies_does_not_excuse_itself():
    now = rounds((30, 1), (50, 1), (70, 1), (50, 1))
    assert judged(rounds((10, 1)), now, has_device_clock=True) == "regressed"


def test_more_slots_need_more_evidence_each():
    now = [10] * 4 + [20] * 16
    assert [judged([10] * 10, now, slots=slots) for slots in (1, 20)] == ["regressed", "noise"]


@pytest.mark.parametrize(
    ("before", "now", "finding"),
    [
        ([(10, 1)], [(20, 2)], "slower_machine"),
        ([(10, 1)], [(10, 2)], "unchanged"),
        ([(10, 1)], [(25, 2)], "regressed"),
        ([(20, 2)], [(10, 1)], "unchanged"),
        ([(20, 2)], [(15, 1)], "faster_machine"),
        ([(20, 2)], [(25, 1)], "regressed"),
        # One state in common settles it, whether or not the slot feels the machine's speed.
        ([(10, 1), (20, 2), (20, 2)], [(15, 1)], "regressed"),
        ([(20, 1), (20, 2), (20, 2)], [(20, 1)], "unchanged"),
        ([(10, 1)], [(20, 2), (20, 2), (10, 1)], "unchanged"),
        ([(10, 1)], [(15, 2), (15, 2), (15, 1)], "regressed"),
    ],
)
def test_the_machines_speed_is_allowed_for(before, now, finding):
    assert judged(rounds(*before), rounds(*now)) == finding


@pytest.mark.parametrize(
    ("before", "now", "finding"),
    [
        # The reference reads the same in a busy state that costs this code little or much.
        ([(13, 1.4)], [(19, 1.4), (19, 1.4), (11, 1)], "noise"),
        ([(11, 1), (13, 1.4), (13, 1.4)], [(19, 1.4)], "noise"),
        ([(11, 1)], [(22, 1.4)], "slower_machine"),
        ([(11, 1), (19, 1.4), (19, 1.4)], [(13, 1.4)], "unchanged"),
        # The quiet rounds decide, though they are few.
        ([(11, 1), *[(13, 1.4)] * 5], [(11, 1), *[(19, 1.4)] * 5], "unchanged"),
        ([(11, 1), *[(19, 1.4)] * 5], [(15, 1), *[(19, 1.4)] * 5], "regressed"),
        ([(11, 1)], [(14, 1)], "regressed"),
        ([(11, 1)], [(25, 1.4)], "regressed"),
        ([(10, 1)], [(55, 3)], "regressed"),
    ],
)
def test_host_code_may_feel_a_busy_machine_more_than_the_calibration(before, now, finding):
    sides = rounds(*before, part="host"), rounds(*now, part="host")
    assert judged(*sides, shares={"host": 1}) == finding


def test_a_faster_device_does_not_cancel_the_allowance_for_a_slower_host():
    before = Rounds([10] * 10, calibration={"host": [1] * 10, "kernel": [2] * 10})
    now = Rounds([15] * 10, calibration={"host": [2] * 10, "kernel": [1] * 10})
    rule = Rule(0.2, shares={"host": 0.5, "kernel": 0.5})
    assert judge_times(before, now, (), rule).doubt == "slower_machine"


@pytest.mark.parametrize(("now", "verdict"), [(11, "inconclusive"), (12.1, "regressed")])
def test_a_faster_calibration_does_not_fail_a_copy_that_is_within_the_tolerance(now, verdict):
    before = Rounds([10] * 10, calibration={"copy": [1.15] * 10})
    after = Rounds([now] * 10, calibration={"copy": [1] * 10})
    assert judge_times(before, after, (), Rule(0.2, shares={"copy": 1})).verdict == verdict


@pytest.mark.parametrize(("usual", "finding"), [(20, "noise"), (30, "regressed")])
def test_a_copy_does_not_fail_on_a_few_rounds_that_the_rest_contradict(usual, finding):
    before = rounds((10, 1), part="copy")
    now = rounds((15, 1), *[(usual, 2)] * 4, part="copy")
    assert judged(before, now, shares={"copy": 1}) == finding


def test_rounds_with_chance_page_faults_are_left_out():
    mixed = Rounds([0.001, 0.004] * 10, faults=[0, 1000] * 10)
    assert judged([0.001] * 10, mixed) == "unchanged"
    assert judged(mixed, [0.0015] * 10) == "regressed"


def test_a_noisy_baseline_is_not_taken_for_unchanged():
    assert judged([5, 10, 10, 40, 40], [30] * 5) == "noisy_baseline"


def test_one_hiccup_in_a_short_baseline_does_not_blind_the_gate():
    assert judged([10, 10, 10, 10, 90], [30] * 5) == "regressed"


def test_thinning_keeps_the_median_and_widens_the_interval():
    generator = random.Random(0)
    samples = [generator.lognormvariate(0, 0.5) for _ in range(201)]
    kept = thin(Rounds(samples), {}, 31).times
    whole, thinned = median_interval(samples), median_interval(kept)
    assert len(kept) == 31
    assert (
        thinned.low <= whole.low <= thinned.median == median(samples) <= whole.high <= thinned.high
    )


def test_thinning_keeps_enough_of_a_rare_state_to_compare_with():
    kept = thin(rounds((10, 1), *[(20, 2)] * 15), KERNEL, 31)
    assert median(kept.times) == 20
    assert judged(kept, rounds((15, 1))) == "regressed"
