"""`halprof run`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
    import sys
    from helpers import download
    def main():
        image = np.ones(256, np.float32)
        download(cl_array.to_device(queue, image))
        print(__name__, sys.argv)
    if __name__ == "__main__":
        main()
        {ending}
"""


@pytest.fixture
def run(project):
    project.write("def download(data):\n    return data.get()", "tools/helpers.py", header="")

    def run(*args, ending=""):
        project.write(SCRIPT.format(ending=ending), "tools/script.py")
        support = {"PYTHONPATH": str(Path(__file__).parent / "support")}
        command = [sys.executable, "-m", "pytest_halprof", "run", *args]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | support)

    return run


def test_a_script_runs_once_as_python_would_run_it(project, run, halprof_command):
    options = "--json=out.json", "--html", "out.html", "--trace=trace.json"
    done = run(*options, "tools/script.py", "--json", "-h", ending="import os; os.chdir('tools')")
    assert (done.returncode, done.stdout) == (0, "__main__ ['tools/script.py', '--json', '-h']\n")
    assert "helpers.py:2" in done.stderr
    (profile,) = json.loads((project.root / "out.json").read_text())["tests"]
    copies = [(s["name"], s["func"], s["bytes"]) for s in profile["slots"] if s["bytes"]]
    assert copies == [("image", "main", 1024), ("data", "download", 1024)]
    assert "data to host" in (project.root / "trace.json").read_text()
    assert halprof_command("show", "out.json")[0] == 0


@pytest.mark.parametrize(
    ("ending", "status", "text"),
    [("sys.exit(3)", 3, ""), ("sys.exit('no luck')", 1, "no luck"), ("1 / 0", 1, "ZeroDivision")],
)
def test_a_script_that_fails_keeps_its_status_and_gets_its_report(run, ending, status, text):
    done = run("tools/script.py", ending=ending)
    assert (done.returncode, text in done.stderr, "1 KiB" in done.stderr) == (status, True, True)
    assert "runpy" not in done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["missing.py"], "no script to read"),
        (["--html=tools", "tools/script.py"], "cannot be written"),
        (["--html=tools/script.py", "tools/script.py"], "is read by this command"),
    ],
)
def test_bad_input_stops_it_before_the_script_runs(run, args, message):
    done = run(*args)
    assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True)


def test_threads_are_waited_for_as_python_does_and_stderr_may_be_closed(project, run):
    ending = (
        "import concurrent.futures as futures, time; pool = futures.ThreadPoolExecutor(); "
        "pool.submit(lambda: (time.sleep(0.3), main())); sys.stderr.close()"
    )
    done = run("--json=out.json", "tools/script.py", ending=ending)
    (profile,) = json.loads((project.root / "out.json").read_text())["tests"]
    assert (done.returncode, [total["count"] for total in profile["totals"][:2]]) == (0, [2, 2])
    assert "copies to host" in done.stderr
