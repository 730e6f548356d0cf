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
    output, lines = on_terminal()
    assert b"rounds: test_slow" in output
    assert b"\x1b[1mtest_it.py::test_slow" in output
    assert not any("rounds: test_slow" in line for line in lines)
    assert ["test_it.py", "..", "[100%]"] in [line.split() for line in lines]


def test_no_colour_and_a_narrow_terminal(project):
    project.write(SLOW, header="")
    output, lines = on_terminal(columns=40, NO_COLOR="1")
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
    table = lines[2 : next(i for i, line in enumerate(lines) if line.startswith("would catch"))]
    assert max(map(len, table)) <= width
    row = next(index for index, line in enumerate(table) if line.startswith("    stage"))
    assert "20.0 ms" in table[row]
    assert table[row + 1].strip() == "^ +100% regressed"


def test_500_tests_lead_with_the_regressions(scripted):
    results = many(regressed_run(scripted)[1], 500, regressed=2)
    lines = as_text(render(results)).split("\n")
    assert lines[0] == "2 of 500 failed or regressed:"
    assert lines[1].startswith("  test_it.py::test_it[498]: More copying to host")
    assert lines[1].endswith("stray in stage: new, 1 copy of 4 B, at test_it.py:10")
    assert "Add -v for 498 more tables." in lines
    assert sum(line == "copies to host" for line in lines) == 2
    assert len(lines) < 50 + 2 * 8  # Each table has 8 rows of counts.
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
    assert [line.split()[0] for line in names.splitlines()] == ["pipeline", "caller", "changed"]
    assert "Add -v for 70 more rows" in output
    assert "small_69" in scripted.check("-v").stdout.str()
