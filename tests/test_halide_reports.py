"""Halide's reports, as it printed them and as people save them. See data/halide/README.md."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_halprof.backends.halide.names import Names
from pytest_halprof.backends.halide.report import (
    ReportError,
    read_json,
    read_text,
    without_reports,
)
from pytest_halprof.cli.main import main
from pytest_halprof.runner.halide_reports import measured_from

DATA = Path(__file__).parent / "data/halide"
TEXTS = {path.name: path.read_text("utf-8") for path in sorted(DATA.glob("[12][19]-*.txt"))}
PROGRAM, JSON = TEXTS["21-program.txt"], (DATA / "main.json").read_text()


def row_ms(text, section, name):
    return float(re.search(rf"\[{section}.*?\n    {name}\S*: +([\d.]+)ms", text, re.DOTALL)[1])


def run(capsys, *args):
    status = main(list(map(str, args)))
    return status, "".join(capsys.readouterr())


@pytest.mark.parametrize("name", ["19-program.txt", "21-program.txt"])
def test_a_programs_report(name):
    (report,) = read_text(TEXTS[name])
    assert (report.pipeline, report.runs, report.uses_device) == ("chain", 200, True)
    times = {(s.kind, s.name): s.time_s for s in measured_from([[report]], "").slots}
    assert times["func", "A"] == pytest.approx(row_ms(TEXTS[name], "funcs", "A") / 1e3)
    assert times["to_host", "B"] == pytest.approx(row_ms(TEXTS[name], ".*to host", "B") / 1e3)
    copying = sum(seconds for (kind, _), seconds in times.items() if kind != "func")
    per_run = float(re.search(r"per run: ([\d.]+)", TEXTS[name])[1]) / 1e3
    assert times["func", "pipeline chain"] + copying == pytest.approx(per_run, rel=1e-4)
    assert without_reports(TEXTS[name]).splitlines() == [TEXTS[name].splitlines()[0]]


@pytest.mark.parametrize("name", ["19-jit.txt", "21-jit.txt"])
def test_several_pipelines_with_colours_and_odd_names(name):
    assert "\x1b[" in TEXTS[name]
    reports = read_text(TEXTS[name])
    assert [r.names.pipeline for r in reports] == ["D", "D", "D", "odd: name (1,0%)"]
    assert [r.uses_device for r in reports] == [True, True, True, False]
    assert reports[0].pipeline != reports[2].pipeline
    assert without_reports(TEXTS[name]) == "starting\nbetween\n"


@pytest.mark.parametrize(
    "saved",
    [
        PROGRAM.replace("\n", "\r\n").encode(),
        PROGRAM.encode("utf-16"),
        PROGRAM.encode("utf-8-sig"),
        re.sub(r" +\n", "\n", PROGRAM).rstrip().encode(),
        b"caf\xe9 \xff\n" + PROGRAM.encode(),
        PROGRAM.replace("\n", "\nwarning: from another stream\n")
        .replace("chain\nwarning: from another stream\n", "50% done...chain\n")
        .encode(),
        PROGRAM.replace("time per run", "time/run").encode(),
    ],
    ids=["CRLF", "UTF-16", "BOM", "trimmed", "stray bytes", "mixed in", "the header of 17"],
)
def test_it_reads_the_same_however_it_was_saved(saved, tmp_path, capsys):
    (tmp_path / "log").write_bytes(saved)
    expected = run(capsys, "show", "-v", DATA / "21-program.txt")
    assert run(capsys, "show", "-v", tmp_path / "log") == expected
    assert expected[0] == 0
    assert re.search(r"\n +B +about \d", expected[1].partition("copies to host")[2])


def test_json_is_per_attributed_run_and_sums_a_funcs_places():
    (report,) = read_json(JSON)
    assert report.seconds == pytest.approx(0.005)
    expected = {"A": 3e-3, "B": 6e-4, "B (copy to host)": 5e-4, "C (copy to device)": 4e-4}
    assert report.rows == pytest.approx(expected)


TABLE = f"""\
before
{"-" * 104}
chain
 total time: 50.000000 ms  samples: 50  runs: 12 (10 timed)  time per run: 5.000000 ms
 heap allocations: 24  peak heap usage: 524K
  name                   │ time     percent │ active│ heap │ peak │ avg  │
  A                      │   3.00ms (60.0%) │  1.00 │      │      │      │
{"-" * 104}
after
  mine │ a │ b │
"""


def test_the_table_of_later_versions_is_withheld():
    assert without_reports(TABLE) == "before\nafter\n  mine │ a │ b │\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ((DATA / "14.txt").read_text(), "16 or older, which does not sync the device, and so misp"),
        (TABLE, "HL_PROFILER_JSON_OUTPUT=FILE"),
        (PROGRAM[: PROGRAM.index(" heap allocations")], "cut short"),
        (PROGRAM[: PROGRAM.index("    A")], "cut short"),
        (JSON[:-40], "truncated"),
        (JSON.replace('"billed_runs": 10', '"billed_runs": -1'), "$.pipelines[0].billed_runs"),
        ("no report here\n", "no report of Halide's profiler either"),
    ],
    ids=["14", "table", "no heap line", "no rows", "cut JSON", "bad JSON", "nothing"],
)
def test_what_cannot_be_used_is_refused(text, words, tmp_path, capsys):
    (tmp_path / "log").write_text(text, "utf-8")
    status, output = run(capsys, "show", tmp_path / "log")
    assert status == 2
    assert words in output


def test_compare_finds_the_round_trip_and_nothing_in_the_same_report(capsys):
    before, after = DATA / "21-program-all-gpu.txt", DATA / "21-program.txt"
    assert run(capsys, "compare", after, after)[0] == 0
    status, output = run(capsys, "compare", before, after)
    assert status == 1
    assert "going by the number of buffers, in pipeline chain\n  B in pipeline" in output
    assert "\n  C in pipeline chain: new\n" in output
    assert run(capsys, "compare", after, before, "--fail-on=copies")[0] == 0


def test_a_func_with_too_few_samples_is_inconclusive(tmp_path, capsys):
    few = JSON.replace('"samples": 50', '"samples": 2')
    (tmp_path / "a").write_text(few)
    (tmp_path / "b").write_text(few.replace("30000000", "45000000"))
    status, output = run(capsys, "compare", tmp_path / "a", tmp_path / "b")
    assert status == 0
    assert re.search(r"inconclusive: .*func A.*too few samples", output)


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        (["f", "f0"], ["f", "<f1>"]),
        (["f$3", "f0"], ["f", "<f1>"]),
        (["A$12", "A$9", "A$9 (copy to host)"], ["A#2", "A", "A"]),
        (
            ["f12", "f9", "f3$0", "f32_sum", "conv_f32"],
            ["<f2>", "<f1>", "f3", "f32_sum", "conv_f32"],
        ),
        (
            ["p3_im", "f4_in_f7", "A$1_global_wrapper$0"],
            ["<p1>_im", "<f1>_in_<f>", "A_global_wrapper"],
        ),
    ],
)
def test_stable_names(rows, names):
    parts = map(Names("", rows).part, rows)
    assert [part.name.rpartition(":")[2] for part in parts] == names


@st.composite
def damaged(draw, texts):
    text = draw(st.sampled_from(texts))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(text)))
        other = draw(st.integers(0, len(text)))
        filler = st.sampled_from([text[other : other + 200], "0", "9" * 30, "\n", ""]) | st.text()
        text = text[:start] + draw(filler) + text[start + draw(st.integers(0, 80)) :]
    return text


@settings(derandomize=True, max_examples=400)
@given(damaged([*TEXTS.values(), TABLE, JSON]))
def test_a_damaged_report_gives_a_profile_or_our_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(text, "utf-8")
    assert main(["show", str(path)]) in (0, 2)
    assert main(["compare", str(path), str(path)]) in (0, 2)
    with suppress(ReportError):
        assert all(min([r.seconds, *r.rows.values()]) >= 0 for r in read_text(text))


@settings(derandomize=True, max_examples=200)
@given(st.sampled_from(list(TEXTS.values())), st.data())
def test_other_lines_change_no_figure_and_are_all_kept(text, data):
    lines = re.findall(r"[^\n]*\n", text)
    places = [i for i, line in enumerate(lines) if not line.startswith(" total time")]
    place = data.draw(st.sampled_from(places))
    line = "> " + data.draw(st.text().filter(lambda words: "\n" not in words)) + "\n"
    mixed = "".join([*lines[:place], line, *lines[place:]])
    assert read_text(mixed) == read_text(text)
    assert without_reports(mixed).replace(line, "", 1) == without_reports(text)
