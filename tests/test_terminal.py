"""What a person sees, on an emulated terminal."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from contextlib import suppress
from itertools import product

import pyte
import pytest
from msgspec.structs import replace

from pytest_halprof.reports.lines import as_text
from pytest_halprof.reports.prose import summary
from pytest_halprof.reports.terminal import render
from runs import many, regressed_run

SLOW = """
    import time
    def a_stage_with_a_rather_long_name_of_its_own(): time.sleep(0.2)
    def test_quick(): pass
    def test_slow(halprof):
        halprof.pedantic(a_stage_with_a_rather_long_name_of_its_own, rounds=3)
"""


def on_terminal(*args, columns=80, rows=6, **variables):
    """The bytes, and the lines that are left on the screen or have scrolled off it."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    unset = ("COLUMNS", "NO_COLOR", "PY_COLORS", "FORCE_COLOR")
    environment = {k: v for k, v in os.environ.items() if k not in unset} | {"TERM": "xterm"}
    command = [sys.executable, "-m", "pytest", "--halprof", *args]
    child = subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment | variables)
    os.close(theirs)
    output = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            output += chunk
    os.close(ours)
    assert child.wait() == 0
    screen = pyte.HistoryScreen(columns, rows, history=500)
    pyte.ByteStream(screen).feed(output)
    past = ["".join(line[x].data for x in range(columns)) for line in screen.history.top]
    return output, [line.rstrip() for line in (*past, *screen.display)]


def test_a_long_measurement_shows_progress_and_leaves_no_trace(project):
    project.write(SLOW, header="")
    output, lines = on_terminal("-v", "-o", "verbosity_test_cases=0")
    assert b"rounds: test_slow" in output
    assert b"\x1b[1mtest_it.py::test_slow" in output
    assert not any("rounds: test_slow" in line for line in lines)
    assert ["test_it.py", "..", "[100%]"] in [line.split() for line in lines]


def test_no_colour_and_a_narrow_terminal(project):
    project.write(SLOW, header="")
    output, lines = on_terminal("-v", columns=40, NO_COLOR="1")
    assert b"halprof: " in output
    assert not any(f"\x1b[{code}m".encode() in output for code in (0, 1, 31, 32, 33))
    assert re.fullmatch(r"  a_st\w*\.\.\w*_own +[\d.]+ m?s +1", lines[lines.index("funcs") + 1])


@pytest.mark.parametrize(("args", "variables"), [(["-s"], {}), ([], {"TERM": "dumb"})])
def test_no_progress_where_it_would_garble_the_output(project, args, variables):
    project.write(SLOW, header="")
    assert b": test_slow" not in on_terminal(*args, **variables)[0]


@pytest.mark.parametrize("width", [45, 60, 80])
def test_a_narrow_table_keeps_every_time_and_verdict(scripted, width):
    lines = [line.text for line in render(regressed_run(scripted)[1], width)]
    table = lines[2 : lines.index("")]
    assert max(map(len, table)) <= width
    row = next(index for index, line in enumerate(table) if line.startswith("    stage"))
    assert "20.0 ms" in table[row]
    assert table[row + 1].strip() == "^ regressed: 2.0x slower"


def test_500_tests_lead_with_the_regressions(scripted):
    results = many(regressed_run(scripted)[1], 500, regressed=2)
    lines = as_text(render(results)).split("\n")
    listed = [line.split() for line in lines if re.match("(regressed|unchanged) ", line)]
    assert [(words[0], words[-1]) for words in listed[:3]] == [
        ("regressed", "test_it.py::test_it[498]"),
        ("regressed", "test_it.py::test_it[499]"),
        ("unchanged", "test_it.py::test_it[0]"),
    ]
    assert (len(listed), "Add -v for 300 more tests." in lines) == (200, True)
    assert sum(line == "copies to host" for line in lines) == 2
    assert as_text(render(results, in_full=True)).count("copies to host\n") == 500


def test_the_count_of_tests_is_green_only_for_a_whole_run(scripted):
    passing = many(regressed_run(scripted)[1], 2, regressed=0)

    def tone(**changes):
        return next(summary(replace(passing, **changes))).tone

    assert tone() == "good"
    assert tone(crashed=("test_lost",)) == "bad"
    assert tone(failed_unmeasured=("test_lost",)) == "bad"
    assert tone(finished=False) == "doubtful"


def test_a_long_table_keeps_what_is_large_or_has_changed(scripted):
    source = "".join(f"def small_{number}(): spend(1)\n" for number in range(70)) + (
        "def changed(): spend({})\n"
        "def caller(): changed(); spend({})\n"
        "def pipeline():\n"
        "    spend(5000); caller()\n"
        "    for number in range(70): globals()[f'small_{{number}}']()\n"
        "@pytest.mark.halprof_budget(func='changed', max_time='1s')\n"
        "def test_it(halprof): halprof(pipeline)"
    )
    scripted.write(source.format(1, 3))
    scripted.update()
    scripted.write(source.format(3, 1))
    output = scripted.check().stdout.str()
    names = re.search(r"^funcs\n(.*)^copies to device", output, re.DOTALL | re.MULTILINE)[1]
    assert [line.split()[0] for line in names.splitlines()] == [
        "pipeline",
        "caller",
        "changed",
        "small_*",
    ]
    assert re.search(r"small_\* x70 +70.0 ms", names)
    assert "small_69" in scripted.check("-v").stdout.str()


def test_small_rows_are_summed(scripted):
    names = ["".join(letters) for letters in product("abcdefgh", repeat=2)]
    source = "".join(f"def f_{name}(): spend(1)\n" for name in names)
    source += f"def pipeline(): spend({{}}); {'; '.join(f'f_{name}()' for name in names)}\n"
    source += "def test_it(halprof): halprof(pipeline)"
    scripted.write(source.format(100))
    scripted.update()
    scripted.write(source.format(500))
    assert re.search(r"\n    53 more +53.0 ms", scripted.check().stdout.str())


def test_a_passing_suite_takes_a_line_for_each_test(scripted):
    results = many(regressed_run(scripted)[1], 30, regressed=0)
    header, *lines = as_text(render(results)).split("\n")
    assert (header.split()[0], header.split()[-1]) == ("result", "test")
    assert [line.split()[-1] for line in lines[:30]] == [test.id for test in results.tests]
    assert len(lines) == 32


def own_lines(result):
    """All that is printed of a failure, from its heading to the end of our report."""
    lines = result.outlines
    start, end = (
        next(i for i, line in enumerate(lines) if heading in line)
        for heading in ("= FAILURES =", "= short test summary")
    )
    return lines[start + 2 : end]


LAYERS = """
def attention(data): device.fast(); spend(1); {}
def mlp(data): device.fast(); spend(1)
def model(halprof, data):
    for number in range(24):
        with halprof.region(f"layers.{{number}}"):
            attention(data); mlp(data)
def test_it(halprof):
    halprof(model, halprof, cl_array.zeros(queue, 4, np.float32))
"""


def test_one_new_wait_in_24_layers_takes_at_most_25_lines_and_the_first_names_it(scripted):
    scripted.write(LAYERS.format(""))
    scripted.update()
    scripted.write(LAYERS.format("queue.finish()"))
    lines = own_lines(scripted.check("--disable-warnings"))
    place = f"attention ({scripted.line_of('finish')})"
    assert lines[0] == f"More waits than the baseline: 24, against 0, in {place}"
    assert len(lines) <= 25


def test_a_failure_deep_in_hundreds_of_kernels_takes_at_most_60_lines(scripted):
    """Every stage has become slower, and has a new round trip."""
    names = ["".join(letters) for letters in product("abcdefg", repeat=3)]
    source = "".join(f"def {name}_(d): device.fast(); spend({{0}}); {{1}}\n" for name in names)
    source += f"def level_0(d): {'; '.join(f'{name}_(d)' for name in names)}\n"
    source += "".join(f"def level_{n + 1}(d): level_{n}(d)\n" for n in range(8))
    source += "def test_it(halprof): halprof.pedantic(level_8, args=(DATA,), rounds=6)\n"
    source += "DATA = cl_array.zeros(queue, 4, np.float32)"
    scripted.write(source.format(10, ""))
    scripted.update()
    scripted.write(source.format(30, "d.set(d.get())"))
    lines = own_lines(scripted.check("--disable-warnings"))
    assert lines[0].startswith("More copying to device than the baseline: 343 copies")
    assert len(lines) <= 60, "\n".join(lines)
