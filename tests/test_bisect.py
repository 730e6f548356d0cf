"""`halprof bisect`, in real repositories and processes."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from repositories import CODE, TEST, Repository
from runs import HOSTILE, SHOWN

INI = {"pytest.ini": "[pytest]\npythonpath = ."}
ON_DEVICE = """\
from devices import OpenCL
device = OpenCL.shared()
def stage():
    device.fast()
    {}
"""
FOUND = "The first commit that is worse than good ("


def with_commits(tmp_path, versions, subject="Change {}"):
    """The first is tagged `good`."""
    repository = Repository(tmp_path / "my checkout")
    commits = [
        repository.commit(INI | {"product.py": code}, subject.format(number))
        for number, code in enumerate(versions)
    ]
    repository.git("tag", "good", commits[0])
    return repository, commits


def named(output):
    lines = output.partition(FOUND)[2].split("\nhalprof:")[0].splitlines()[1:]
    return [line.split()[0] for line in lines if not line.startswith("    ")]


def test_a_new_wait_among_30_commits_whatever_baselines_they_hold(tmp_path):
    versions = [ON_DEVICE.format("")] * 19 + [ON_DEVICE.format("device.queue.finish()")] * 10
    repository, commits = with_commits(tmp_path, versions)
    assert repository.halprof("update", "--halprof-counts-only")[0] == 0
    repository.commit(subject="Accept it")
    repository.git("bisect", "start", "--no-checkout", "HEAD", commits[3])
    repository.write({"product.py": "The working tree is not measured."})
    before = repository.snapshot()
    status, output = repository.halprof("bisect", "good", f"--halprof-json={tmp_path}/it.json")
    assert (status, named(output)) == (1, [commits[19]]), output
    assert "More waits than the baseline: 1, against 0, in stage (product.py:5)" in output
    assert "Only commits are measured" in output
    assert output.count("halprof: measuring") <= 6
    assert json.loads((tmp_path / "it.json").read_text())["tests"][0]["failures"] == ["waits"]
    assert repository.snapshot() == before


def test_a_slowdown_of_2x_among_30_commits_past_some_that_cannot_run(tmp_path):
    broken = ["syntax error", "def stage(): assert 0", "import os; os._exit(9)"]
    versions = [CODE.format(10)] * 13 + broken + [CODE.format(10)] * 6 + [CODE.format(20)] * 8
    repository, commits = with_commits(tmp_path, versions)
    status, output = repository.halprof("bisect", "good", "--halprof-markdown=report.md")
    assert (status, named(output)) == (1, [commits[22]]), output
    assert ": skip." in output
    assert "func stage is slower than the baseline: 20.0 ms against 10.0 ms" in output
    assert "func stage is slower" in (repository.root / "report.md").read_text()


def test_where_a_skipped_commit_may_be_the_first_both_are_named_as_text(tmp_path):
    versions = CODE.format(10), CODE.format(10), CODE.format(20)
    repository, commits = with_commits(tmp_path, versions, subject=HOSTILE.replace("\n", " "))
    repository.variables["GIT_DIR"] = str(repository.root / ".git")  # As in a hook.
    before = repository.snapshot()
    status, output = repository.halprof(
        "bisect", "good", f"--build=echo $PWD | grep -v {commits[1]}"
    )
    assert (status, named(output)) == (1, [commits[2], commits[1]]), output
    assert "is one of these:" in output
    assert "skipped: --build failed with status 1" in output
    assert (SHOWN.replace(r"\n", " ") in output, "\x1b" in output) == (True, False)
    assert repository.snapshot() == before


def test_a_commit_on_a_merged_branch_is_found_from_a_shallow_clones_worktree(tmp_path):
    origin, _ = with_commits(tmp_path, [CODE.format(10)] * 3)
    origin.git("checkout", "-b", "side")
    slow = origin.commit({"product.py": CODE.format(20)})
    origin.git("checkout", "-")
    good = origin.commit()
    origin.git("merge", "--no-ff", "side", "-m", "Merge")
    origin.git("clone", "--depth=3", origin.root.as_uri(), "../clone")
    origin.root = tmp_path / "clone"
    origin.git("worktree", "add", "../linked")
    origin.git("tag", "good", good)
    origin.root = tmp_path / "linked"
    status, output = origin.halprof("bisect", "good")
    assert (status, named(output)) == (1, [slow]), output


def test_with_nothing_to_find_it_says_so(tmp_path):
    repository, commits = with_commits(tmp_path, [CODE.format(10)] * 2)
    status, output = repository.halprof("bisect", "good")
    assert (status, "No test is worse at HEAD than at good" in output) == (0, True)
    repository.commit({"product.py": "def stage(): assert 0"})
    assert repository.halprof("bisect", "good")[0] == 2
    repository.git("checkout", commits[0])
    for ref in ("good", commits[1]):
        status, output = repository.halprof("bisect", ref)
        assert (status, "is not an ancestor of HEAD" in output) == (2, True)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing_behind(tmp_path, ending):
    started, scratch = tmp_path / "started", tmp_path / "scratch"
    hangs = f"import time; open({str(started)!r}, 'w'); time.sleep(100)"
    repository, _ = with_commits(tmp_path, [CODE.format(10), hangs, CODE.format(20)])
    scratch.mkdir()
    before = repository.snapshot()
    command = subprocess.Popen(
        [sys.executable, "-BPm", "pytest_halprof", "bisect", "good"],
        cwd=repository.root,
        env=os.environ | repository.variables | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not started.exists():
        assert command.poll() is None
        time.sleep(0.05)
    command.send_signal(ending)
    assert command.wait() == 128 + ending
    assert (repository.snapshot(), list(scratch.iterdir())) == (before, [])


def test_budgets_and_the_settings_of_other_commits_do_not_mislead_it(tmp_path):
    repository = Repository(tmp_path / "my checkout")
    budgeted = TEST.replace("    halprof(", "    halprof.budget(max_time='15ms')\n    halprof(")
    lax = "\naddopts = --halprof-counts-only\nhalprof_tolerance = 200%\nhalprof_fail_on = none"
    files = {"pytest.ini": INI["pytest.ini"] + lax, "tests/test_it.py": budgeted}
    repository.git("tag", "good", repository.commit(files | {"product.py": CODE.format(10)}))
    slow = repository.commit({"product.py": CODE.format(20)})
    repository.commit(INI)
    status, output = repository.halprof("bisect", "good", "tests", "--", "tests/test_it.py")
    assert (status, named(output)) == (1, [slow]), output


def test_a_report_that_cannot_be_written_is_refused_before_the_search(tmp_path):
    repository, _ = with_commits(tmp_path, [CODE.format(ms) for ms in (10, 10, 20)])
    repository.write({"notes.md": "Mine"})
    status, output = repository.halprof("bisect", "good", "--halprof-markdown=notes.md")
    assert (status, "is not replaced" in output, "commits left" in output) == (2, True, False)


def test_inconclusive_times_at_head_are_not_taken_for_no_worse(tmp_path):
    noisy = "import itertools\nMS = itertools.cycle([6, 9, 12, 16, 22, 30, 11])\n"
    noisy += CODE.format("{} * next(MS)")
    repository, _ = with_commits(tmp_path, [noisy.format(1), noisy.format(1.25)])
    repository.variables["PYTEST_ADDOPTS"] += " --halprof-markdown=report.md"
    status, output = repository.halprof("bisect", "good")
    assert (status, "some failed or are inconclusive" in output) == (2, True), output
    assert "and 1 inconclusive" in (repository.root / "report.md").read_text()
