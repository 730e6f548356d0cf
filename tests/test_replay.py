"""A seeded replay of the statistics on real noise. It guards the rule; benchmarks/ measures it."""

import random

import pytest

from replay import STAGES, trial


def trials(count, is_planted=lambda slot, stage: False, factor=1):
    generator = random.Random(0)
    for pipeline, stage in STAGES.items():
        for _ in range(count):
            yield (
                trial(generator, pipeline, lambda s, stage=stage: is_planted(s, stage), factor),
                stage,
            )


def test_noise_that_fails_a_plain_comparison_of_medians_does_not_fail_the_gate():
    profiles = [profile for profile, _ in trials(40)]
    plain = [any(s.time_s > 1.2 * s.baseline_time_s for s in p.slots) for p in profiles]
    assert sum(plain) / len(profiles) > 0.2
    assert sum(bool(profile.failures) for profile in profiles) / len(profiles) <= 0.01


@pytest.mark.parametrize(
    "is_planted",
    [
        lambda slot, stage: slot.kind == "kernel" and slot.func == stage,
        lambda slot, stage: slot.kind == "to_host",
    ],
    ids=["kernel", "copy"],
)
def test_half_as_slow_again_is_caught_and_blamed(is_planted):
    caught = [
        any(slot.blamed and is_planted(slot, stage) for slot in profile.slots)
        for profile, stage in trials(20, is_planted, 1.5)
    ]
    assert sum(caught) / len(caught) >= 0.85


def test_host_code_that_feels_a_neighbour_more_than_the_calibration_does_not_fail_the_gate():
    generator = random.Random(0)
    profiles = [trial(generator, "Quartiles") for _ in range(200)]
    assert sum(bool(profile.failures) for profile in profiles) / len(profiles) <= 0.01


def test_a_host_func_that_is_twice_as_slow_is_still_caught():
    generator = random.Random(0)
    profiles = [trial(generator, "Quartiles", lambda s: s.name == "rank", 2) for _ in range(20)]
    caught = [any(s.blamed and s.name == "rank" for s in profile.slots) for profile in profiles]
    assert sum(caught) / len(caught) >= 0.85
