"""`halprof history`, in real repositories."""

import json
import re
import shutil
from pathlib import Path

import pytest

from repositories import Repository
from runs import HOSTILE, SHOWN

DATA = Path(__file__).parent / "data"
MODULE = ".halprof/test_it.py.json"


@pytest.fixture
def repository(scripted):
    repository = Repository(scripted.root / "elsewhere")
    shutil.move(repository.root / ".git", scripted.root)
    shutil.rmtree(repository.root)
    repository.root = scripted.root
    return repository


@pytest.fixture
def accept(scripted, repository):
    def accept(subject="More", **parts):
        scripted.pipeline(**parts)
        shutil.rmtree(".halprof/test_it.py.times", ignore_errors=True)
        assert scripted.update("--halprof-machine=ci").ret == 0
        return repository.commit(subject=subject)

    return accept


def by_commit(output):
    """The lines under each commit, newest first."""
    commits, lines = {}, []
    for line in output.splitlines():
        if line.startswith("    "):
            lines.append(line.strip())
        elif line.startswith("  "):
            lines = commits.setdefault(line.split()[0], [])
    return commits


def test_a_new_wait_and_a_slowdown_among_30_commits(scripted, repository, accept, halprof_command):
    scripted.pipeline("test_steady.py")
    changes = {0: {}, 11: {"extra": "queue.finish()"}}
    changes[23] = changes[11] | {"stage_ms": 30}
    commits = [accept(**changes[n]) if n in changes else repository.commit() for n in range(30)]
    before = repository.snapshot()
    status, output = halprof_command("history")
    listed = by_commit(output)
    assert (status, list(listed)) == (0, [commits[23], commits[11], commits[0]])
    assert listed[commits[11]] == ["waits: 2 -> 3, in pipeline > stage"]
    assert listed[commits[23]][0] == "wall time on ci: 20.0 ms -> 40.0 ms (2.0x slower)"
    assert "func stage on ci: 10.0 ms -> 30.0 ms (3.0x slower)" in listed[commits[23]]
    assert "1 of 2 baselines changed, in the 3 commits" in output
    assert "test_steady" not in output
    assert "test_steady.py::test_it" in halprof_command("history", "-v")[1]
    assert list(by_commit(halprof_command("history", "st*dy")[1])) == [commits[0]]
    assert repository.snapshot() == before
    for _ in range(2):
        assert halprof_command("history", "--html=history.html")[0] == 0
    assert "<figcaption>waits<" in Path("history.html").read_text("utf-8")


def test_a_drift_is_listed_once_it_adds_up(accept, halprof_command):
    commits = [accept(stage_ms=ms, rest_ms=0) for ms in (100, 103, 106)]
    listed = by_commit(halprof_command("history")[1])
    assert list(listed) == [commits[2], commits[0]]
    assert "100 ms -> 106 ms" in listed[commits[2]][0]


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_every_format_is_read(repository, halprof_command, number):
    def commit(edit):
        files = {MODULE: DATA / f"baseline-format-{number}.json"}
        for times in DATA.glob(f"baseline-format-{number}.times/*"):
            files[f".halprof/test_it.py.times/{times.name}"] = times
        texts = {
            name: json.loads(path.read_text(), object_hook=edit) for name, path in files.items()
        }
        return repository.commit({name: json.dumps(text) for name, text in texts.items()})

    def slower(record):
        if record.get("kind") == "wall":
            record["samples_ns"] = [3 * sample for sample in record["samples_ns"]]
        return record

    first, second = commit(dict), commit(slower)
    listed = by_commit(halprof_command("history")[1])
    assert list(listed) == [second, first]
    assert re.fullmatch(r"wall time on .* -> .* \(3.0x slower\)", listed[second][0])


def test_a_damaged_commit_is_passed_over_and_a_removal_is_listed(
    repository, accept, halprof_command
):
    accept()
    whole = Path(MODULE).read_text()
    damaged = repository.commit({MODULE: f"<<<<<<< ours\n{whole}"})
    Path(MODULE).write_bytes(whole.replace("\n", "\r\n").encode("utf-8-sig"))
    mended = repository.commit({".halprof/notes.json": "[]"})
    repository.git("rm", "-rf", ".halprof")
    shutil.rmtree(".halprof", ignore_errors=True)
    removed = repository.commit()
    status, output = halprof_command("history", "--dir=.halprof")
    assert (status, mended in output) == (0, False)
    assert f"test_it.py cannot be read at {damaged}: line 1 is a merge-conflict marker." in output
    assert by_commit(output)[removed][0].startswith("removed: ")


def test_a_merge_stands_for_its_branch_and_a_shallow_clone_says_what_it_lacks(
    repository, accept, halprof_command
):
    first = accept()
    repository.git("checkout", "-b", "side")
    accept(extra="queue.finish()")
    repository.git("checkout", "-")
    repository.git("merge", "--no-ff", "side", "-m", "Merge")
    merge = repository.git("rev-parse", "HEAD")[:12]
    assert list(by_commit(halprof_command("history")[1])) == [merge, first]
    repository.git("clone", "--depth=1", repository.root.as_uri(), "clone")
    assert "git fetch --unshallow" in halprof_command("history", "--dir=clone/.halprof")[1]


def test_names_stay_text(accept, halprof_command):
    accept()
    accept(
        HOSTILE.replace("\n", " "),
        extra=f"with H.region({HOSTILE!r}): queue.finish()",
        before="global H; H = halprof",
    )
    output = halprof_command("history", "-v")[1]
    assert (SHOWN in output, SHOWN.replace(r"\n", " ") in output) == (True, True)
    assert all(line.isprintable() for line in output.split("\n"))


def test_bad_input_names_the_remedy(scripted, repository, accept, halprof_command):
    def error(*arguments):
        status, output = halprof_command("history", *arguments)
        assert status == 2
        return output

    assert "Name the baselines' folder with --dir" in error()
    assert "No commit has baselines" in error("--dir=.halprof")
    repository.commit()
    assert "No commit has baselines" in error("--dir=.halprof")
    accept()
    assert "Did you mean 'test_it'?" in error("test_ti")
    assert "is not a halprof html report" in error("--html=test_it.py")
    shutil.rmtree(".git")
    assert "inside a git checkout" in error()
