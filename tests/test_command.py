"""`halprof.command`, on programs that print Halide's recorded reports or go wrong."""

import os
import time
from pathlib import Path

import pytest

from projects import failure, passes
from pytest_halprof import HalprofError

REPORTS = Path(__file__).parent / "data/halide"
HEADER = f"import os, sys, pytest\nREPORTS = {str(REPORTS)!r}\n"


@pytest.fixture
def program(project):
    def write(script, options="rounds=5", budget=""):
        call = f"halprof.command([sys.executable, '-S', 'program.py'], {options})"
        (project.root / "program.py").write_text(HEADER.replace(", pytest", "") + script)
        project.write(f"def test_it(halprof):\n    {budget}\n    {call}", header=HEADER)

    return write


def printing(name, stream="stdout"):
    return f"sys.{stream}.write(open(REPORTS + '/{name}').read())"


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_new_round_trip_fails_and_an_update_accepts_it(project, program, stream):
    program(printing("21-program-all-gpu.txt", stream))
    passes(project.update())
    passes(project.check("--halprof-strict"))
    program(printing("21-program.txt", stream))
    message = failure(project.check("--halprof-fail-on=copies"))
    assert "\n  B in pipeline chain: new\n" in message
    assert "\n  C in pipeline chain: new\n" in message
    assert "B to host in pipeline chain: new -> not counted" in passes(project.update())
    passes(project.check("--halprof-fail-on=copies,stale"))


def test_a_slower_copy_is_caught(project, program):
    report = "open(REPORTS + '/main.json').read().replace('\"samples\": 50', '\"samples\": 5000')"
    write = f"open(os.environ['HL_PROFILER_JSON_OUTPUT'], 'w').write({report}"
    program(f"{write})")
    passes(project.update())
    program(f"{write}.replace(' 5000000,', ' 25000000,'))")
    message = failure(project.check("--halprof-fail-on=copy-time"))
    assert message.startswith("B to host in pipeline chain is slower than the baseline: 2.50 ms")


def test_the_json_of_later_versions_is_asked_for_and_read(project, program):
    text = "open(REPORTS + '/main.json').read()"
    program(f"open(os.environ['HL_PROFILER_JSON_OUTPUT'], 'w').write({text})")
    slots = project.results()["tests"][0]["slots"]
    assert {s["name"]: s["time_s"] for s in slots}["A"] == pytest.approx(0.003)


@pytest.mark.parametrize(
    ("limit", "outcome"), [("1s", "passed"), ("1us", "exceeded"), ("3.01ms", "inconclusive")]
)
def test_a_time_budget_allows_for_the_sampling(project, program, limit, outcome):
    script = "open(os.environ['HL_PROFILER_JSON_OUTPUT'], 'w').write(open(REPORTS + '/main.json')"
    program(f"{script}.read())", budget=f"halprof.budget(func='A', max_time='{limit}')")
    assert project.results()["tests"][0]["budgets"][0]["outcome"] == outcome


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("print('all is well')", "printed no Halide profile"),
        (printing("14.txt"), "Halide 16 or older, which does not sync the device"),
        (printing("21-program.txt") + "; sys.exit(3)", "failed with exit status 3."),
        ("print('\\x1b[2Jlast words', flush=True); os.abort()", "crashed with signal 6 (Abort"),
    ],
)
def test_a_program_that_goes_wrong_fails_and_is_not_recorded(project, program, script, words):
    program(script)
    message = failure(project.update())
    assert words in message
    assert "\x1b" not in message
    assert "pytest_halprof/" not in message
    assert not project.baseline.exists()


def test_a_time_out_stops_its_children_too(project, program):
    script = "import time\nif not os.fork(): print(os.getpid(), file=open('pid', 'w'), flush=True)"
    program(f"{script}\ntime.sleep(60)", "timeout='3s'")
    assert "was stopped after 3.00 s. If it needs longer, set timeout=." in failure(project.run())
    status = Path("/proc", (project.root / "pid").read_text().strip(), "cmdline")
    deadline = time.monotonic() + 20
    while os.path.exists(status) and status.read_bytes():
        assert time.monotonic() < deadline


def test_without_the_flag_it_runs_once_with_its_cwd_and_env(halprof, tmp_path):
    words = ["/bin/sh", "-c", "echo $WORD >> log; echo done"]
    assert halprof.command(words, cwd=tmp_path, env={"WORD": "once"}).stdout == "done\n"
    assert (tmp_path / "log").read_text() == "once\n"


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        ("./blur 100", {}, "needs a list"),
        ([], {}, "needs a list"),
        (["./blur", 100], {}, "needs a list"),
        (["./no-such-program"], {}, "cannot be started"),
        (["true"], {"timeout": 5}, "timeout"),
        (["true"], {"env": ["A=1"]}, "env must be a dict"),
        (["true"], {"time_out": "5s"}, "Did you mean 'timeout'"),
    ],
)
def test_mistakes(halprof, args, options, words):
    with pytest.raises(HalprofError, match=words):
        halprof.command(args, **options)


def test_one_cold_run_gives_no_time_to_judge(project, program):
    once = "rounds=1, warmup_rounds=0"
    program(printing("21-program.txt"), once, "halprof.budget(func='A', max_time='1min')")
    assert "One cold call gives no time to judge" in failure(project.check())
    program(printing("21-program.txt"), once)
    passes(project.update())
    assert "machines" not in project.entries()[0]
    assert "a single call gates only counts" in passes(project.check("--halprof-strict"))
