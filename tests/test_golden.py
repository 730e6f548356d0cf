"""Every file and report of one suite, on the scripted clock and the toy back end.

A difference here is a change that users see. If it is meant, run with HALPROF_WRITE_GOLDEN=1, and
review the diff.
"""

import json
import os
import platform
import re
from pathlib import Path

import pytest

from profiling import spend

pytestmark = pytest.mark.most_rounds(200)

GOLDEN = Path(__file__).parent / "data/golden"
REPORTS = {
    "json": "results.json",
    "markdown": "report.md",
    "html": "report.html",
    "trace": "trace.json",
}


@pytest.fixture
def run(scripted, toy, monkeypatch):
    monkeypatch.setattr(toy, "sleep", lambda seconds: spend(1000 * seconds))
    monkeypatch.setattr(platform, "python_version", lambda: "3.x")

    def run(changed, *flags):
        scripted.write((GOLDEN / "suite.txt").read_text().format(changed=changed), header="")
        result = scripted.run("--halprof-machine=ci", *flags)
        report = result.stdout.str().split(" halprof =")[1].split("\n=")[0].lstrip("=\n")
        failures = (f"{r.nodeid}\n{r.longreprtext}" for r in result.reprec.getfailures())
        return "\n\n".join((report, *failures, f"exit {result.ret:d}\n"))

    return run


def assert_golden(name, text):
    text = text.replace(os.getcwd(), "ROOT")
    text = re.sub(r"<(style|script)>.*?</\1>|sha256-[^']*", "...", text, flags=re.DOTALL)
    if os.environ.get("HALPROF_WRITE_GOLDEN"):
        (GOLDEN / name).write_text(text, "utf-8")
    expected = (GOLDEN / name).read_text("utf-8")
    if name == "results.json":
        # The last digits of a sum differ between Python versions.
        new, old = (
            json.loads(t, parse_float=lambda x: round(float(x), 9)) for t in (text, expected)
        )
        assert without_new_fields(new, old) == old
    else:
        # Other plugins may add an empty line to pytest's summary.
        assert text.replace("\n\n\nexit", "\n\nexit") == expected.replace("\n\n\nexit", "\n\nexit")


def without_new_fields(new, old):
    """A results file may gain fields."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_new_fields(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_new_fields, new, old))
    return new


def test_record_check_compare_and_accept(run, scripted, halprof_command):
    def command(*arguments):
        status, output = halprof_command(*arguments)
        return f"{output}exit {status}\n"

    assert_golden("update.txt", run(False, "--halprof-update", "--halprof-json=before.json"))
    assert_golden("baseline.json", scripted.baseline.read_text("utf-8"))
    (times,) = scripted.baseline.with_suffix(".times").iterdir()
    assert_golden("times.json", times.read_text("utf-8"))
    assert_golden("show.txt", command("show"))
    files = [f"--halprof-{kind}={name}" for kind, name in REPORTS.items()]
    assert_golden("check.txt", run(True, "--halprof", *files))
    for name in REPORTS.values():
        assert_golden(name, Path(name).read_text("utf-8"))
    assert_golden("github.txt", command("show", "results.json", "--github"))
    assert_golden("compare.txt", command("compare", "before.json", "results.json"))
    every_check = "--fail-on=+missing,+stale,+inconclusive,+empty"
    assert_golden("compare-all.txt", command("compare", ".halprof", "results.json", every_check))
    assert_golden("update-from.txt", command("update", "--from", "results.json"))
    assert_golden("accepted.json", scripted.baseline.read_text("utf-8"))


def test_counts_only(run, scripted):
    run(False, "--halprof-update", "--halprof-counts-only")
    assert_golden("counts-only.txt", run(True, "--halprof", "--halprof-counts-only"))


def test_copies_only(run, scripted):
    run(False, "--halprof-update", "--halprof-copies-only")
    assert_golden("copies-only.json", scripted.baseline.read_text("utf-8"))
    assert_golden(
        "copies-only.txt", run(True, "--halprof", "--halprof-copies-only", "--halprof-strict")
    )
