"""From a scripted log of Halide's events to each Func's time."""

from statistics import median

import pytest

from pytest_halprof.backends.halide.names import BOOKKEEPING, Names
from pytest_halprof.backends.halide.timeline import Event, What, spans
from pytest_halprof.checks.timing.rounds import Rounds
from pytest_halprof.checks.timing.statistics import Rule, judge_times
from pytest_halprof.profiler.call_tree import Branch
from pytest_halprof.profiler.sampling import SampledTimes

ROWS = (*BOOKKEEPING, "A", "B", "C", "B (copy to host)")
OVERHEAD, IDLE, MALLOC, _, A, B, C, COPY = range(len(ROWS))
PARTS = [Names("C", ROWS).part(row) for row in ROWS]


def event(what, func, start, end=None):
    return Event(what, func, start=start * 1000, end=(end or start) * 1000)


def samples(*funcs):
    return [Event(What.SAMPLE, func) for func in funcs]


def shared_out(*rounds):
    """Each Func's microseconds in each round, and their error."""
    times, branches = SampledTimes(), {PARTS[i]: Branch() for i in (A, B, C)}
    for number, events in enumerate(rounds):
        times.add(branches, spans([event(What.BEGIN, -1, 0), *events], ROWS, PARTS), True)
        times.keep(number)
    times.share_out(len(rounds))
    return [
        ([ns / 1000 for ns in branch.sampled.nanoseconds], branch.sampling_error_ns / 1000)
        for branch in branches.values()
    ]


def test_a_launch_runs_from_the_event_before_it_to_the_end_of_its_sync():
    a, b, c = shared_out(
        [
            event(What.MEMORY, OVERHEAD, 10, 50),
            *samples(MALLOC),
            event(What.SYNC, A, 70, 1050),
            event(What.SYNC, B, 1060, 1250),
            event(What.WAIT, COPY, 1260, 1270),
            event(What.TO_HOST, COPY, 1270, 1500),
            *samples(*[C] * 99),
            event(What.REPORT, -1, 2000),
            event(What.END, -1, 9000),
        ]
    )
    assert (a, b) == (([1000], 0), ([200], 0))
    assert c[0] == [500]
    assert 0 < c[1] < 6


def test_a_cpu_func_just_before_a_launch_keeps_its_time():
    a, _, c = shared_out([*samples(C, C, C, A), event(What.SYNC, A, 400, 1400)])
    assert (a[0], c[0]) == ([1100], [300])


def test_samples_are_pooled_and_each_round_keeps_its_length():
    a, b, _ = shared_out(
        [*samples(A), event(What.END, -1, 100)],
        [event(What.END, -1, 200)],
        [*samples(B, IDLE, OVERHEAD), event(What.END, -1, 400)],
    )
    assert (a[0], b[0]) == ([25, 50, 100], [50, 100, 200])


def test_no_samples_is_unmeasured_and_more_rounds_sharpen_that():
    log = [*samples(A), event(What.END, -1, 200)]
    (few, few_error), (many, many_error) = (shared_out(*[log] * n)[1] for n in (2, 200))
    assert median(few) == median(many) == 0
    assert few_error > 40 * many_error > 0


@pytest.mark.parametrize(
    ("now", "error", "finding"),
    [
        (10, 0.1, "unchanged"),
        (10, 3, "few_samples"),
        (15, 3, "few_samples"),
        (15, 0.1, "regressed"),
        (30, 3, "regressed"),
        (5, 3, "unchanged"),
        (5, 0.1, "improved"),
    ],
)
def test_steady_times_are_no_surer_than_their_samples(now, error, finding):
    before, after = (Rounds([time] * 50, sampling_error=error) for time in (10, now))
    verdict, doubt, *_ = judge_times(before, after, (), Rule(0.2))
    assert (doubt or verdict) == finding
