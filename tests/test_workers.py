"""pytest-xdist's workers, local and remote, and other plugins that change how tests run."""

import json
import os
import re
import subprocess
import sys
from itertools import pairwise

import execnet.script
import pytest

from projects import failure, passes

pytestmark = pytest.mark.with_all_plugins

SUITE = """
    import os, time
    LOG = {log!r}

    def pipeline(image):
        start = time.monotonic()
        data = cl_array.to_device(queue, image)
        device.fast()
        time.sleep(0.005)
        {extra}
        result = data.get()
        with open(LOG, "a") as log:
            print(start, time.monotonic(), os.getpid(), os.getenv("CUDA_VISIBLE_DEVICES"), file=log)
        return result

    pytestmark = pytest.mark.halprof(rounds=3, warmup_rounds=1)

    @pytest.mark.parametrize("size", range(1, 5))
    def test_ours(halprof, size):
        halprof(pipeline, np.ones(size))

    @pytest.mark.parametrize("size", range(1, 3))
    def test_theirs(benchmark, size):
        benchmark(pipeline, np.ones(size))

    def test_asked_for_late(request):
        request.getfixturevalue("halprof")(pipeline, np.ones(1))
"""
TESTS = 7
COPIES = ("--halprof-copies-only", "--benchmark-disable")


@pytest.fixture
def suite(project, tmp_path):
    project.pytester.makeini("[pytest]\naddopts = --benchmark-max-time=0.05")
    project.log = tmp_path / "calls.log"
    project.plant = lambda extra="": project.write(SUITE.format(log=str(project.log), extra=extra))
    project.plant()
    return project


@pytest.fixture
def socket_worker(project, tmp_path):
    """Options for a worker that has a folder of its own, into which xdist copies the project."""
    script = os.path.join(execnet.script.__path__[0], "socketserver.py")
    (home := tmp_path / "remote").mkdir()
    server = subprocess.Popen(
        [sys.executable, "-u", script, "127.0.0.1:0"],
        cwd=home,
        env=os.environ | {"PYTHONPATH": os.path.join(os.path.dirname(__file__), "support")},
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        port = next(filter(None, (re.search(r"127.0.0.1', (\d+)", t) for t in server.stdout)))[1]
        yield "--dist=load", f"--tx=socket=127.0.0.1:{port}", f"--rsyncdir={project.root}"
    finally:
        server.kill()
        server.communicate()


def slots_of(project, *options):
    project.spawn("--halprof", "--halprof-json=out.json", *COPIES, *options)
    fields = "kind", "name", "func_id", "count", "bytes", "copies_verdict", "sites"
    return {
        test["id"]: (
            [[slot[field] for field in fields] for slot in test["slots"]],
            test["failures"],
        )
        for test in json.loads((project.root / "out.json").read_text())["tests"]
    }


def calls_of(project):
    rows = [line.split() for line in project.log.read_text().splitlines()]
    return sorted((float(start), float(end), pid, gpu) for start, end, pid, gpu in rows)


def test_local_workers_record_what_a_serial_run_does_and_share_the_gpu_lock(suite):
    passes(suite.spawn("--halprof-update", *COPIES), TESTS)
    serial = suite.baseline.read_bytes()
    suite.baseline.unlink()
    suite.log.unlink()
    passes(suite.spawn("--halprof-update", "-n2", "--halprof-copies-only"), TESTS)
    assert suite.baseline.read_bytes() == serial
    calls = calls_of(suite)
    assert len({pid for _, _, pid, _ in calls}) == 2
    assert all(first[1] <= second[0] for first, second in pairwise(calls))

    suite.plant("data.get()")
    assert slots_of(suite, "-n2") == slots_of(suite)


@pytest.mark.parametrize("has_ini", [True, False])
def test_a_remote_worker_judges_by_the_controllers_baselines(suite, socket_worker, has_ini):
    if not has_ini:
        (suite.root / "tox.ini").unlink()
    passes(suite.spawn("--halprof-update", *COPIES), TESTS)
    suite.plant("data.get()")
    serial = slots_of(suite)
    assert [failures for _, failures in serial.values()] == [["copies", "waits"]] * TESTS
    assert slots_of(suite, *socket_worker) == serial
    output = suite.spawn("--halprof", *COPIES, *socket_worker).stdout.str()
    assert re.search(r"halprof update \S+ '?test_it.py::", output)


def test_a_remote_worker_records_and_shares_the_gpu_lock_with_a_local_one(
    suite, socket_worker, monkeypatch
):
    passes(suite.spawn("--halprof-update", *COPIES), TESTS)
    serial = suite.baseline.read_bytes()
    suite.baseline.unlink()
    suite.log.unlink()
    # A socket worker does not inherit this.
    monkeypatch.setenv("PYTEST_ADDOPTS", "--halprof-update --halprof-copies-only")
    passes(suite.spawn(*socket_worker, "--tx=popen//chdir=../beside"), TESTS)
    assert suite.baseline.read_bytes() == serial
    calls = calls_of(suite)
    assert len({pid for _, _, pid, _ in calls}) == 2
    assert all(first[1] <= second[0] for first, second in pairwise(calls))


def test_a_remote_worker_is_told_of_a_damaged_baseline(suite, socket_worker):
    suite.baseline.parent.mkdir()
    suite.baseline.write_text("{")
    result = suite.spawn("--halprof", *COPIES, *socket_worker)
    result.assert_outcomes(failed=TESTS)
    assert "it is truncated" in result.stdout.str()


def test_each_worker_gets_a_gpu_among_the_visible_ones_and_waits_for_no_other(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    project.pytester.makeconftest(
        "import os; os.environ['EARLY'] = os.environ['CUDA_VISIBLE_DEVICES']"
    )
    source = """
        import os, pathlib, time
        def meet():
            pathlib.Path(f"gpu{os.environ['EARLY']}").touch()
            deadline = time.monotonic() + 60
            while len(list(pathlib.Path().glob("gpu*"))) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.01)
        def test_it(halprof):
            halprof.pedantic(meet, rounds=1, warmup_rounds=0)
    """
    project.write(source, header="")
    output = passes(project.spawn("--halprof", "-v", "-n2", "--dist=each", "--halprof-gpus=0,2"), 2)
    assert sorted(path.name for path in project.root.glob("gpu*")) == ["gpu4", "gpu7"]
    assert output.count("host only") == 1
    refused = project.spawn("--halprof", "-n2", "--halprof-gpus=0,3")
    assert "leaves only 3" in refused.stderr.str()


def test_a_killed_worker_frees_the_device_and_loses_no_baseline(project):
    source = """
        import os, signal, time, pytest
        def stage(number):
            if number == {victim}:
                if not os.fork():  # It outlives the worker, as a data loader may.
                    os.closerange(0, 3)
                    for number in range(3, 100):
                        if "pipe" in os.path.realpath(f"/dev/fd/{{number}}"):
                            os.close(number)
                    while not os.path.exists("done"):
                        time.sleep(0.05)
                    os._exit(0)
                os.kill(os.getpid(), signal.SIGKILL)
        @pytest.mark.parametrize("number", range({tests}))
        def test_it(halprof, number):
            halprof.pedantic(stage, (number,), rounds=1, warmup_rounds=0)
    """
    project.write(source.format(victim=None, tests=3), header="")
    passes(project.spawn("--halprof-update"), 3)
    before = project.entries()
    project.write(source.format(victim=0, tests=6), header="")
    try:
        result = project.spawn("--halprof-update", "-n2", "--halprof-json=out.json")
    finally:
        (project.root / "done").touch()
    result.assert_outcomes(passed=5, failed=1)
    assert "A worker died in test_it.py::test_it[0]" in result.stdout.str()
    assert (project.entries()[:3], len(project.entries())) == (before, 6)


def test_a_rerun_counts_only_its_last_attempt(scripted):
    scripted.write("""
        attempts = []
        def test_it(halprof):
            attempts.append(1)
            halprof(lambda: cl_array.to_device(queue, np.ones(len(attempts))))
            assert len(attempts) == 2
    """)
    assert scripted.update("--reruns=2").ret == 0
    assert scripted.entries()[0]["copies"][0]["bytes"] == 16


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_subtests_are_recorded_by_label_unless_one_fails(project, workers):
    source = """
        def stage(): pass
        def test_it(halprof, subtests):
            for label in "ab":
                with subtests.test(label):
                    halprof.pedantic(stage, rounds=1, warmup_rounds=0, label=label)
                    assert label != {bad!r}
    """
    project.write(source.format(bad="a"), header="")
    assert project.spawn("--halprof-update", workers).ret == 1
    assert not project.baseline.exists()
    project.write(source.format(bad=None), header="")
    assert project.spawn("--halprof-update", workers).ret == 0
    assert [entry["label"] for entry in project.entries()] == ["a", "b"]


def test_a_random_order_records_the_same_file(suite):
    passes(suite.spawn("--halprof-update", *COPIES), TESTS)
    in_order = suite.baseline.read_bytes()
    suite.baseline.unlink()
    passes(suite.spawn("--halprof-update", *COPIES, "--random-order-seed=3"), TESTS)
    assert suite.baseline.read_bytes() == in_order


def test_coverage_is_complete_and_is_not_in_the_times(project):
    source = """
        import sys
        traced = []
        def stage():
            traced.append(sys.gettrace() is not None)
        def after():
            return 1
        def test_it(halprof):
            halprof.pedantic(stage, rounds=2)
            assert traced[1:] == [False] * 6
            assert after()
    """
    project.write(source, header="")
    result = project.spawn("--halprof", "-v", "--cov=.", "--cov-fail-under=100", "-Werror")
    assert "stage" in passes(result)
    assert "Trace function changed" not in result.stderr.str()


def test_the_gpus_option_says_when_it_does_nothing(scripted):
    scripted.pipeline(before="halprof.budget(max_time='1ms')")
    result = scripted.check("--halprof-gpus=0,1")
    assert "exceeded" in failure(result)
    assert "--halprof-gpus had no effect without workers" in result.stdout.str()
