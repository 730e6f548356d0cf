"""The first call, a slow start, and time that grows, on a scripted machine."""

import pytest

from projects import failure, passes
from pytest_halprof.runner import plan

pytestmark = pytest.mark.most_rounds(200)

SOURCE = """
def stage(number): {stage}
def pipeline(numbers): stage(next(numbers)); work(5); device.fast()
@pytest.mark.halprof({marker})
def test_it(halprof):
    {before}
    halprof(pipeline, iter(range(10**6)))
"""


@pytest.fixture
def write(scripted):
    def write(stage, marker="", before=""):
        scripted.write(SOURCE.format(stage=stage, marker=marker, before=before))

    return write


def compiling(milliseconds):
    return f"work(5 if number else {milliseconds})"


def test_a_slower_first_call_is_shown_and_fails_only_its_own_check(scripted, write):
    write(compiling(95))
    assert "first call 100 ms" in passes(scripted.update("-v"))
    write(compiling(2995))
    assert "first call 3.00 s" in passes(scripted.check("-v"))
    text = failure(scripted.check("--halprof-fail-on=+first-call"))
    assert text.startswith("The first call is slower than the baseline: 3.00 s against 100 ms")


def test_an_update_accepts_the_first_call_only_where_it_is_checked(scripted, write):
    write(compiling(95))
    passes(scripted.update())
    before, checked = scripted.stored(), "--halprof-fail-on=+first-call"
    write(compiling(2995))
    passes(scripted.update())
    assert scripted.stored() == before
    assert "first call: 100 ms -> 3.00 s" in passes(scripted.update(checked))
    passes(scripted.check(checked))


@pytest.mark.parametrize(("before", "now"), [(95, 180), (5, 50)])
def test_one_sample_must_change_by_much(scripted, write, before, now):
    write(compiling(before))
    passes(scripted.update())
    write(compiling(now))
    passes(scripted.check("--halprof-fail-on=+first-call"))


@pytest.mark.parametrize("flags", [(), ("--halprof-counts-only",)])
def test_the_first_calls_budget(scripted, write, flags):
    write(compiling(95), before="halprof.budget(max_first_call='200ms')")
    passes(scripted.check(*flags))
    write(compiling(2995), before="halprof.budget(max_first_call='200ms')")
    text = failure(scripted.check(*flags))
    assert all(part in text for part in ("the first call", "3.00 s", "200 ms"))


def test_the_first_calls_budget_takes_no_selector(scripted, write):
    write("pass", before="halprof.budget(func='stage', max_first_call='1s')")
    assert "max_first_call limits the whole call, and takes no func=" in failure(scripted.check())


def test_time_that_grows_is_reported_as_that_and_not_as_noise(scripted, write):
    write("work(5)")
    passes(scripted.update())
    write("work(5 + number / 2)")
    assert "  stage takes longer with each call: from" in failure(scripted.check())
    output = passes(scripted.update())
    assert "stage takes longer with each call" in output
    assert "measured again" not in output


@pytest.mark.parametrize(
    "stage",
    ["work(5 if number < 30 else 15)", "setattr(MACHINE, 'slowness', 1 + number / 20)"],
    ids=["one step", "the machine"],
)
def test_what_is_no_growth(scripted, write, stage):
    write(stage, "rounds=20")
    assert "growing-time" not in scripted.results()["tests"][0]["warning_codes"]


def test_a_slow_start_is_waited_out(scripted, write):
    write(f"spend(0.6 if CLOCK.now < START + {plan.WARM_FOR_NS * 0.9} else 0)")
    source = (scripted.root / "test_it.py").read_text()
    start = "from profiling import CLOCK\nSTART = CLOCK.now\n"
    scripted.write(source.replace("work(5)", "work(1)"), header=start)
    assert max(scripted.results()["tests"][0]["totals"][-1]["samples_s"]) == pytest.approx(0.001)


def test_a_slow_start_that_outlasts_the_warm_up_is_warned_of(scripted, write):
    write("work(15 if number < 29 else 5)", "rounds=20")
    assert "the call took 20.0 ms in them, and 10.0 ms later" in passes(scripted.check())
