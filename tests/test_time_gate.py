"""The time gate on a scripted machine: how long it measures, what it allows for, whom it blames."""

import itertools
import json
import re

import pyopencl as cl
import pytest

from profiling import CLOCK, MACHINE, spend
from projects import failure, passes
from pytest_halprof.profiler import discovery, machine
from pytest_halprof.runner import stopping

pytestmark = pytest.mark.most_rounds(200)

STAGES = """
def inner(): {inner}
def outer(): inner(); {outer}
def pipeline(): outer(); device.fast(); {rest}
{marker}
def test_it(halprof):
    global N; N = iter(range(10**6))
    halprof(pipeline)
"""
LONGER = "@pytest.mark.halprof(measure_for='4s')"


@pytest.fixture
def stages(scripted):
    def write(inner="work(4)", outer="work(4)", rest="work(2)", marker=""):
        scripted.write(STAGES.format(inner=inner, outer=outer, rest=rest, marker=marker))

    write()
    passes(scripted.update())
    return write


def profile(project, *args):
    return project.results(*args)["tests"][0]


def blamed(project):
    return [slot["name"] for slot in profile(project)["slots"] if slot["blamed"]]


def test_a_clear_verdict_takes_one_pass_and_a_slowdown_takes_more(scripted, stages):
    assert len(profile(scripted)["passes"]) == 1
    stages(inner="work(8)")
    assert len(profile(scripted)["passes"]) > 2


def test_a_baseline_is_measured_for_longer_only_when_it_is_written(scripted, stages):
    def rounds():
        scripted.update("--halprof-json=results.json")
        return json.loads((scripted.root / "results.json").read_text())["tests"][0]["rounds"]

    unchanged = rounds()
    scripted.baseline.unlink()
    assert rounds() > 5 * unchanged


@pytest.mark.parametrize("keyword", ["rounds=7", "measure_for='100ms'"])
def test_a_length_that_the_test_sets_is_kept_to(scripted, stages, keyword):
    stages(inner="work(9 if next(N) % 2 else 1)", marker=f"@pytest.mark.halprof({keyword})")
    test = profile(scripted)
    assert (len(test["passes"]), test["slots"][2]["doubt"]) == (1, "noise")


def test_a_slower_machine_is_reported_as_that(scripted, stages):
    MACHINE.slowness = 2
    output = passes(scripted.check())
    assert "This machine is 2.0x slower than it was for the baseline" in output
    assert "inconclusive: func pipeline, func outer, func inner, wall time: the machine" in output
    assert "use `halprof against`" in output
    assert "the machine is slower" in failure(scripted.check("--halprof-fail-on=inconclusive"))
    before = scripted.stored()
    passes(scripted.update())
    assert scripted.stored() == before


@pytest.mark.parametrize("slowness", [1, 2])
def test_code_that_slows_every_slot_equally_is_a_regression(scripted, stages, slowness):
    MACHINE.slowness = slowness
    stages("work(8)", "work(8)", "work(4)")
    assert "func inner is slower" in failure(scripted.check())


def test_a_faster_machine_is_neither_a_stale_baseline_nor_a_cover(scripted, stages):
    MACHINE.slowness = 0.5
    assert "is stale" not in passes(scripted.check("--halprof-fail-on=stale,inconclusive"))
    stages(inner="work(8)")
    assert profile(scripted)["slots"][2]["doubt"] == "faster_machine"


def test_it_waits_for_a_slow_spell_to_end(scripted, stages):
    spell = "setattr(MACHINE, 'slowness', 2 if next(N) < 100 else 1); work(2)"
    stages(rest=spell)
    passes(scripted.check("--halprof-fail-on=func-time,inconclusive"))
    stages(inner="spend(6)", rest=spell)
    assert "func inner is slower than the baseline: 6.00 ms against 4.00" in failure(
        scripted.check()
    )


@pytest.mark.most_rounds(stopping._MOST_ROUNDS)
def test_a_short_call_outwaits_a_burst_that_the_calibration_does_not_feel(scripted, monkeypatch):
    for spec in list(backends := discovery.installed().packages):
        monkeypatch.delitem(backends, spec)  # Their hooks would slow these many calls.
    source = """
        from profiling import CLOCK
        START = CLOCK.now
        def stage(): spend(0.6 if CLOCK.now - START < {} * 1e9 else 0.3)
        def test_it(halprof): halprof(stage)
        """
    scripted.write(source.format(0))
    passes(scripted.update())
    scripted.write(source.format(3))
    passes(scripted.check())
    scripted.write(source.format(30))
    assert "func stage is slower" in failure(scripted.check())


def test_a_change_that_the_medians_do_not_show_is_said_to_be_at_equal_speed(scripted, stages):
    scripted.baseline.unlink()
    stages(rest="setattr(MACHINE, 'slowness', 1 if next(N) < 50 else 2); work(2)", marker=LONGER)
    scripted.update()
    MACHINE.slowness = 1
    stages(inner="work(6)")
    assert "6.00 ms against 8.00 ms (+50% at equal machine speed)" in failure(scripted.check())


def test_a_baseline_keeps_more_rounds_of_host_code_only_from_a_changing_machine(scripted, stages):
    def stored_rounds():
        times = scripted.entries()[0]["machines"][0]["times"]
        return next(len(time["samples_ns"]) for time in times if time["name"] == "inner")

    assert stored_rounds() == 31
    scripted.baseline.unlink()
    stages(
        rest="setattr(MACHINE, 'slowness', 1 if next(N) < 100 else 1.4); work(2)",
        marker=LONGER,
    )
    passes(scripted.update())
    assert stored_rounds() == 93


def test_a_much_faster_func_makes_the_baseline_stale(scripted, stages):
    assert "is stale" not in passes(scripted.check())
    stages(inner="work(1)", outer="work(7)")
    assert "The baseline is stale: inner takes 25% of its stored time" in passes(scripted.check())
    assert "is stale" not in passes(scripted.update())


def test_a_baseline_under_noise_gets_a_warning_and_a_quiet_update_replaces_it(scripted, stages):
    scripted.baseline.unlink()
    assert "under noise" not in passes(scripted.update())
    scripted.baseline.unlink()
    whole_cycles = "@pytest.mark.halprof(rounds=27)"
    stages(inner="work((1, 2, 40, 50, 60, 3, 4, 2, 70)[next(N) % 9])", marker=whole_cycles)
    assert re.search(r"under noise: \w+ would have to be \d+% slower", passes(scripted.update()))
    stages(inner="work(6)")
    assert "the baseline's times vary too much" in passes(scripted.check())
    assert "func inner: 4.00 ms -> 6.00 ms" in passes(scripted.update())


def test_a_baseline_beside_other_processes_gets_a_warning(scripted, stages, monkeypatch):
    monkeypatch.setattr(machine.LoadMeter, "share", lambda _: 0.5)
    assert "under noise" not in passes(scripted.update())
    scripted.baseline.unlink()
    assert "other processes are using 50% of the processors" in passes(scripted.update())


@pytest.mark.parametrize(
    ("parts", "names"),
    [
        ({"inner": "work(8)"}, ["inner"]),
        ({"outer": "work(8)"}, ["outer"]),
        ({"inner": "work(5.5)", "outer": "work(14)"}, ["outer", "inner"]),
        ({"inner": "work(8)", "outer": "work(4.5)"}, ["inner"]),
        ({"inner": "work(8)", "rest": "work(9)"}, ["pipeline", "inner"]),
    ],
)
def test_blame_goes_to_the_innermost_funcs_that_explain_the_increase(
    scripted, stages, parts, names
):
    stages(**parts)
    assert blamed(scripted) == names


def test_a_callee_that_is_too_noisy_to_regress_can_still_be_the_cause(scripted, stages):
    stages(
        inner="global X; X = next(N) % 9 > 3; work(4 + 8 * X)",
        outer="work(4 + 8 * (1 - X))",
        marker="@pytest.mark.halprof(rounds=9)",
    )
    assert "func inner makes its caller slower" in failure(scripted.check())


def test_a_new_callee_is_named_under_the_func_that_it_slows(scripted, stages):
    stages(outer="work(4); check()", marker="def check(): work(5)")
    lines = failure(scripted.check()).splitlines()
    assert lines[0].startswith("func outer is slower")
    assert lines[1].startswith("  new in it: func check: 5.00 ms")


OVERLAP = """
def pipeline():
    device.fast()
    spend(10)
    {wait}
    spend(10)
def test_it(halprof):
    halprof(pipeline)
"""


def test_lost_overlap(scripted, monkeypatch):
    """A launch keeps the device busy for 15 scripted ms, and `finish` waits for the rest."""
    launch, finish, done = cl._cl.enqueue_nd_range_kernel, cl.CommandQueue.finish, [0]

    def slow_launch(*args):
        done[0] = CLOCK.now + 15_000_000
        return launch(*args)

    def slow_finish(queue):
        CLOCK.now = max(CLOCK.now, done[0])
        finish(queue)

    monkeypatch.setattr(cl._cl, "enqueue_nd_range_kernel", slow_launch)
    monkeypatch.setattr(cl.CommandQueue, "finish", slow_finish)
    scripted.write(OVERLAP.format(wait=""))
    passes(scripted.update())
    scripted.write(OVERLAP.format(wait="queue.finish()"))
    lines = failure(scripted.check("--halprof-fail-on=-waits")).splitlines()
    assert lines[0] == "wall time is slower than the baseline: 25.0 ms against 20.0 ms (+25%)"
    assert lines[1].startswith("  No func or copy is slower on its own, so overlap was lost.")
    scripted.write(OVERLAP.format(wait="spend(6)"))
    assert "overlap" not in failure(scripted.check())
    scripted.write(OVERLAP.format(wait="queue.finish()"))
    monkeypatch.setattr(machine.LoadMeter, "share", lambda _: 0.5)
    assert "can take overlap away" in passes(scripted.check("--halprof-fail-on=-waits"))
    scripted.write(OVERLAP.format(wait="spend(30)"))
    failure(scripted.check("--halprof-fail-on=wall"))


def test_page_faults_excuse_only_the_slot_that_had_them(scripted, stages):
    faulting = "setattr(MACHINE, 'faults', MACHINE.faults + {}); work(8)"
    stages(inner=faulting.format(1000))
    assert "page faults differ" in passes(scripted.check())
    stages(inner=faulting.format(100))
    assert blamed(scripted) == ["inner"]
    stages(inner="work(8)", rest=faulting.format(1000).replace("work(8)", "work(2)"))
    assert blamed(scripted) == ["inner"]


def test_the_floor_follows_the_devices_jitter(scripted, stages, monkeypatch):
    stages(inner="work(0.2)")
    scripted.update()
    stages(inner="work(0.4)")
    assert blamed(scripted) == ["inner"]
    launch, waits = MACHINE.launch, itertools.cycle((0, 0.25, 0.5))
    monkeypatch.setattr(MACHINE, "launch", lambda n: launch(n) or n or spend(next(waits)))
    assert blamed(scripted) == []


def test_a_format_1_baseline_still_gates_and_an_update_adds_the_calibration(scripted, stages):
    entry = {key: scripted.entries()[0][key] for key in ("test", "backends", "copies", "machines")}
    for time in entry["machines"][0]["times"]:
        time.pop("reference", None)
    scripted.baseline.write_text(json.dumps({"format": 1, "baselines": [entry]}))
    assert "0 not time-gated" in passes(scripted.check())
    stages(inner="work(8)")
    assert blamed(scripted) == ["inner"]
    stages()
    passes(scripted.update())
    assert json.loads(scripted.baseline.read_text())["format"] == 4
    MACHINE.slowness = 2
    passes(scripted.check())


def test_a_slot_fails_only_if_it_costs_the_test_something_or_has_a_budget(scripted, stages):
    scripted.baseline.unlink()
    stages(inner="work(0.2)", rest="work(40)")
    passes(scripted.update())
    stages(inner="work(0.6)", rest="work(40)")
    passes(scripted.check())
    budget = "@pytest.mark.halprof_budget(func='inner', max_time='1s')"
    stages(inner="work(0.6)", rest="work(40)", marker=budget)
    assert blamed(scripted) == ["inner"]


@pytest.mark.parametrize("inner_ms", [0.1, 4])
def test_what_a_report_would_catch_is_where_it_begins_to_fail(scripted, stages, inner_ms):
    scripted.baseline.unlink()
    stages(inner=f"work({inner_ms})")
    passes(scripted.update())
    assert "would catch +20% in pipeline, outer" in passes(scripted.check("-v"))
    (least,) = (s["would_catch"] for s in profile(scripted)["slots"] if s["name"] == "inner")
    for part, names in ((0.95, []), (1.05, ["inner"])):
        stages(inner=f"work({inner_ms * (1 + part * least)})")
        assert blamed(scripted) == names


def test_an_update_in_a_noisy_spell_measures_again(scripted, stages):
    scripted.baseline.unlink()
    stages(inner="n = next(N); work((1, 4, 9, 16, 25, 2, 12)[n % 7] if n < 80 else 4)")
    assert "too noisy to gate on, so they were measured again." in passes(scripted.update())
    times = scripted.entries()[0]["machines"][0]["times"]
    assert {ns for t in times if t["name"] == "inner" for ns in t["samples_ns"]} == {4_000_000}
