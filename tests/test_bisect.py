"""`halprof bisect`, in real repositories and processes."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from repositories import CODE, Repository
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
