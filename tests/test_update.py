import errno
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from projects import failure, passes
from pytest_halprof import HalprofError
from pytest_halprof.model.baseline import Entry
from pytest_halprof.storage.store import Store


@pytest.fixture
def recorded(scripted):
    scripted.pipeline()
    assert "recorded test_it.py::test_it" in passes(scripted.update())
    return scripted


def times(project):
    (machine,) = project.entries()[0]["machines"]
    return {time["name"]: time["samples_ns"][0] / 1e6 for time in machine["times"]}


def test_what_is_stored(recorded):
    (entry,) = recorded.entries()
    assert (entry["test"], entry["backends"]) == ("test_it", ["opencl"])
    assert [copy["name"] for copy in entry["copies"]] == ["image", "<total>", "data", "<total>"]
    (machine,) = entry["machines"]
    assert any(version.startswith("pyopencl ") for version in machine["versions"])
    assert os.uname().nodename not in machine["machine"].split()
    assert times(recorded)["stage"] == 10


def test_an_update_accepts_regressions_and_says_what_changed(recorded):
    recorded.pipeline(stage_ms=30, extra="data.get()")
    output = passes(recorded.update("--halprof-strict"))
    assert "all copies to host: 1 copy, 1 KiB -> 2 copies, 2 KiB" in output
    assert "func stage: 10.0 ms -> 30.0 ms" in output
    passes(recorded.check("--halprof-strict"))


def test_a_small_change_in_bytes_is_not_rounded_away(recorded):
    recorded.pipeline(length=257)
    assert "1 copy, 1,024 B -> 1 copy, 1,028 B" in passes(recorded.update())


def test_unchanged_slots_stay_byte_for_byte_so_creep_adds_up(recorded):
    before, written_at = recorded.stored(), recorded.baseline.stat().st_mtime_ns
    recorded.pipeline(stage_ms=11.5)
    assert "No baseline was changed" in passes(recorded.update())
    assert (recorded.stored(), recorded.baseline.stat().st_mtime_ns) == (before, written_at)
    recorded.pipeline(stage_ms=13)
    assert "func stage" in failure(recorded.check())
    recorded.update()
    (file,) = [file for file, data in recorded.stored().items() if data != before[file]]
    assert (file.parent.suffix, recorded.baseline.stat().st_mtime_ns) == (".times", written_at)
    old, new = before[file].splitlines(), file.read_bytes().splitlines()
    (changed,) = [line for was, line in zip(old, new, strict=True) if was != line]
    assert b'"name": "stage"' in changed


def test_an_inconclusive_time_is_never_stored(recorded):
    before = recorded.stored()
    recorded.pipeline(stage_ms="50 if next(N) % 2 else 10", before="global N; N = iter(range(999))")
    assert "inconclusive" in passes(recorded.update())
    assert recorded.stored() == before


def test_other_machines_and_tests_are_left_alone(recorded):
    path = recorded.pipeline(stage_ms=99)
    first = recorded.entries()[0]["machines"][0]
    recorded.update("--halprof-machine=~other")
    assert recorded.entries()[0]["machines"][0] == first
    path.write_text(path.read_text().replace("test_it", "test_new"))
    recorded.update()
    assert [entry["test"] for entry in recorded.entries()] == ["test_it", "test_new"]


TEARDOWN_ERROR = "@pytest.fixture(autouse=True)\ndef breaks():\n    yield\n    1 / 0\n"


@pytest.mark.parametrize(
    "parts",
    [
        {"after": "assert False"},
        {"after": "pytest.skip()"},
        {"after": "assert False", "marker": "@pytest.mark.xfail"},
        {"marker": TEARDOWN_ERROR},
        {"marker": "@pytest.mark.skip"},
        {"before": "halprof.budget(to_host='*', max_count=1)"},
        {"before": "halprof.budget(max_time='1ms')"},
        {"after": "halprof.budget(max_time='1s')"},
        {"after": "raise KeyboardInterrupt"},
        {"before": "return"},
    ],
    ids=str,
)
@pytest.mark.parametrize("has_baseline", [True, False])
def test_a_test_that_did_not_pass_or_measure_changes_no_file(scripted, parts, has_baseline):
    if has_baseline:
        scripted.pipeline()
        scripted.update()
    before = scripted.stored()
    scripted.pipeline(extra="data.get()", **parts)
    result = scripted.run("--halprof-update", no_reraise_ctrlc=True)
    assert "No baseline was changed" in result.stdout.str()
    assert scripted.stored() == before
    assert scripted.baseline.parent.exists() == has_baseline


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_a_failed_subtest_blocks_its_test(scripted):
    scripted.write("""
        def test_it(halprof, subtests):
            halprof(lambda: spend(1))
            with subtests.test():
                assert False
    """)
    assert scripted.update().ret == 1
    assert scripted.stored() == {}


def test_a_failing_test_blocks_only_itself(scripted):
    scripted.write("""
        @pytest.mark.parametrize("good", [True, False])
        def test_it(halprof, good):
            halprof(lambda: spend(1))
            assert good
    """)
    result = scripted.update()
    assert (
        "not recorded, because the test did not pass: test_it.py::test_it[False]" in result.outlines
    )
    assert [entry["test"] for entry in scripted.entries()] == ["test_it[True]"]


def test_odd_parameter_ids_and_labels(scripted):
    scripted.pytester.makeini(
        "[pytest]\ndisable_test_id_escaping_and_forfeit_all_rights_to_community_support = true"
    )
    source = """
        IDS = ["x" * 100_000 + "1", "x" * 100_000 + "2", "\u65e5\u672c\u8a9e", "../../up", "/etc/x",
               "C:\\\\x", "a::b", "a@b", 'q"uote', "\\x1b[31mred\\n"]
        @pytest.mark.parametrize("_", range(len(IDS)), ids=IDS)
        def test_it(halprof, _):
            halprof.pedantic(lambda: spend({}), rounds=5, label="\\udcff\\x1b[2J")
    """
    scripted.write(source.format(1))
    assert "\x1b" not in passes(scripted.update(), 10)
    assert len(scripted.entries()) == 10
    names = {file.name for file in scripted.stored() if file.parent.name != "test_it.py.times"}
    assert names <= {"test_it.py.json", ".gitattributes", ".gitignore", ".lock"}
    assert scripted.baseline.stat().st_size < 20_000
    passes(scripted.check("--halprof-strict", "--halprof-json=out.json"), 10)
    scripted.write(source.format(9))
    result = scripted.check()
    result.assert_outcomes(failed=10)
    messages = [report.longreprtext for report in result.reprec.getfailures()]
    assert all("\x1b" not in message and len(message) < 1000 for message in messages)


@pytest.mark.with_all_plugins
def test_xdist_workers_leave_the_writing_to_the_controller(project):
    source = """
        import os, pytest
        from pytest_halprof.storage import store
        if "PYTEST_XDIST_WORKER" in os.environ:
            store.write_files = None
        @pytest.mark.xdist_group("g")
        @pytest.mark.parametrize("n", range(3))
        def test_it(halprof, n):
            halprof.pedantic(lambda: n, rounds=2)
    """
    project.write(source, header="")
    passes(project.pytester.runpytest_subprocess("--halprof-update", "-n2", "--dist=loadgroup"), 3)
    assert [entry["test"] for entry in project.entries()] == [f"test_it[{n}]" for n in range(3)]


ENTRY = Entry(test="t", backends=(), copies=())


def add(folder, name, modules=("a.py",)):
    return Store(folder).edit(modules, lambda _, entries: [*entries, replace(ENTRY, test=name)])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_full_disk_leaves_every_file_as_it_was(tmp_path, monkeypatch):
    add(tmp_path, "old", ["a.py", "b.py"])
    before, syncs = contents(tmp_path), []

    def fsync(descriptor):
        syncs.append(descriptor)
        if len(syncs) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(HalprofError, match=r"b\.py\.json: No space left on device"):
        add(tmp_path, "new", ["a.py", "b.py"])
    assert contents(tmp_path) == before


def test_a_failed_write_fails_the_run(scripted, monkeypatch):
    def replace_file(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    scripted.pipeline()
    monkeypatch.setattr(os, "replace", replace_file)
    result = scripted.update()
    assert result.ret == 1
    assert "error: Cannot write" in result.stdout.str()


CHILD = """
import os, signal, sys
from pathlib import Path
from pytest_halprof.storage.store import Store
from pytest_halprof.model.baseline import Entry
folder, name, count, victim = sys.argv[1:]
if victim:
    setattr(os, victim, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
for number in range(int(count)):
    entry = Entry(test=f"{name}{number}", backends=(), copies=())
    Store(Path(folder)).edit(["a.py"], lambda _, entries: [*entries, entry])
"""


def child(*args):
    return subprocess.run([sys.executable, "-c", CHILD, *map(str, args)]).returncode


@pytest.mark.parametrize("victim", ["fsync", "replace"])
def test_a_kill_leaves_the_file_whole_and_the_lock_free(tmp_path, victim):
    add(tmp_path, "old")
    before = (tmp_path / "a.py.json").read_bytes()
    assert child(tmp_path, "new", 1, victim) == -9
    assert (tmp_path / "a.py.json").read_bytes() == before
    add(tmp_path, "next")
    assert not list(tmp_path.glob("*.tmp"))


def test_updates_at_once_lose_nothing(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda name: child(tmp_path, name, 40, ""), "abc")) == [0, 0, 0]
    assert len(json.loads((tmp_path / "a.py.json").read_text())["baselines"]) == 120


def test_a_symlink_and_its_permissions_are_kept(tmp_path):
    add(tmp_path / "real", "old")
    (tmp_path / "real/a.py.json").chmod(0o640)
    (tmp_path / "a.py.json").symlink_to("real/a.py.json")
    add(tmp_path, "new")
    assert len(Store(tmp_path / "real").read("a.py")) == 2
    assert (tmp_path / "real/a.py.json").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("module", ["../a.py", "/a.py", "x/../../a.py"])
def test_no_module_leads_outside_the_folder(tmp_path, module):
    with pytest.raises(HalprofError, match="outside the baseline folder"):
        add(tmp_path / "inside", "t", [module])
