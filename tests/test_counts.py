"""The table of counts: one more row is all that a count needs."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pytest_halprof
from profiling import budget, measure
from pytest_halprof import HalprofError
from pytest_halprof.model.counts import COUNTS

ROW = '    Count("flushes", "flushes", "number", "flushes", "shared", "Flush once.", 0.5),\n'
EMITS = """
toygpu.flush = lambda: None
real_init = ToyBackend.__init__
def init(self, recorder):
    real_init(self, recorder)
    toygpu.flush = lambda: recorder.count("flushes")
ToyBackend.__init__ = init
"""
TESTS = """\
import pytest, toygpu
def decode():
    for _ in range({flushes}):
        toygpu.flush()
def pipeline():
    toygpu.to_device(bytes(8))
    decode()
    toygpu.flush()
def test_gated(halprof):
    halprof.pedantic(pipeline, rounds=2)
def test_budget(halprof):
    halprof.budget(max_flushes=2, within="decode")
    halprof.pedantic(pipeline, rounds=2)
def test_unobserved(halprof):
    halprof.budget(max_flushes=0)
    halprof.pedantic(list, rounds=2)
"""


def upload(toy):
    toy.to_device(bytes(100))


def pipeline(toy):
    upload(toy)
    toy.to_host(toy.to_device(bytes(20)))


def test_copies_are_counts_and_null_where_nothing_was_observed(toy):
    expected = {
        "copies_to_device": 2,
        "bytes_to_device": 120,
        "copies_to_host": 1,
        "bytes_to_host": 20,
    }
    assert measure(pipeline, toy).counts == dict.fromkeys(COUNTS) | expected | {"launches": 0}
    assert measure(list).counts == dict.fromkeys(COUNTS)


@pytest.mark.parametrize(
    ("keywords", "outcome", "actual"),
    [
        ({"max_copies_to_device": 2}, "passed", 2),
        ({"max_copies_to_host": 0}, "exceeded", 1),
        ({"max_bytes_to_device": "0.1kB"}, "exceeded", 120),
        ({"max_bytes_to_device": "0.1kB", "within": "upload"}, "passed", 100),
        ({"max_copies_to_host": 0, "within": "uplaod"}, "unobservable", None),
        ({"max_copies_to_host": 0, "device": "H100"}, "not_applied", None),
    ],
)
def test_each_count_is_a_budget(toy, keywords, outcome, actual):
    result = budget(measure(pipeline, toy), **keywords)
    assert (result.outcome, result.actual) == (outcome, actual)


def test_a_count_s_budget_cannot_pass_without_a_device():
    assert budget(measure(list), max_copies_to_host=0).outcome == "unobservable"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_copies_to_host": 0, "func": "f"}, "takes no func=. To narrow it"),
        ({"max_copies_to_host": "1MB"}, "must be a whole number"),
        ({"max_copies_to_hots": 0}, "Did you mean 'max_copies_to_host'"),
        ({"max_copies_to_host": 0, "max_time": "1s", "within": "f"}, "within needs a selector"),
    ],
)
def test_mistakes(halprof, keywords, message):
    with pytest.raises(HalprofError, match=message):
        halprof.budget(**keywords)


def edit(path, old, new):
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def test_one_row_and_one_call_make_a_count(project, toy_site, installs, tmp_path, halprof_command):
    site = shutil.copytree(toy_site, tmp_path / "site")
    shutil.copytree(Path(pytest_halprof.__file__).parent, site / "pytest_halprof")
    edit(site / "pytest_halprof/model/counts.py", "_ROWS = (\n", f"_ROWS = (\n{ROW}")
    adapter = site / "halprof_toy/adapter.py"
    edit(adapter, '("launches",)', '("flushes",)')
    adapter.write_text(adapter.read_text() + EMITS)
    installs(site)

    def run(flushes, *arguments):
        project.write(TESTS.format(flushes=flushes), header="")
        command = sys.executable, "-m", "pytest_halprof", *arguments
        if arguments[0].startswith("-"):
            command = sys.executable, "-m", "pytest", "--halprof-copies-only", *arguments
        return subprocess.run(command, capture_output=True, text=True).stdout

    assert "  flushes: 2\n" in run(1, "--halprof-update")
    stored = json.loads(project.baseline.read_text())
    assert stored["baselines"][0]["counts"] == {"flushes": 2}
    assert "'flushes' is no count that this release" in halprof_command("show")[1]
    assert "  flushes: 2\n" in run(1, "show")

    within_the_threshold = run(2, "--halprof-update")
    assert "1 failed, 2 passed" in within_the_threshold
    assert (
        "max_flushes 0: cannot be checked. No back end saw any device work" in within_the_threshold
    )
    assert json.loads(project.baseline.read_text()) == stored

    files = {kind: project.root / f"out.{kind}" for kind in ("json", "markdown", "html", "trace")}
    terminal = run(
        8, "--halprof", "-v", *(f"--halprof-{kind}={file}" for kind, file in files.items())
    )
    texts = {kind: file.read_text() for kind, file in files.items()}
    cause = "More flushes than the baseline: 9, against 2, in decode (test_it.py:4)\n"
    for report in (terminal, texts["markdown"], texts["html"]):
        assert cause in report
        assert "regressed: was 2" in report
    assert "within='decode', max_flushes 2: exceeded, at 8, in " in terminal
    assert "\n  pipeline (test_it.py:7) > decode: 8," in terminal
    gated = json.loads(texts["json"])["tests"][1]
    assert (gated["counts"]["flushes"], gated["failures"]) == (9, ["flushes"])
    assert '"ph": "C", "name": "flushes"' in texts["trace"]
    assert "::error file=test_it.py,line=4," in run(8, "show", files["json"], "--github")
    assert cause in run(8, "compare", ".halprof", files["json"])
    assert "  flushes: 2 -> 9\n" in run(8, "update", "--from", files["json"])
