"""How often the time gate fails unchanged samples. Every run is a fresh process."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

BASELINES = 20
RERUNS = 5
ROOT = Path(__file__).parent.parent


def run(folder: str, flag: str) -> list[dict]:
    results = Path(folder, "results.json")
    options = [flag, f"--halprof-dir={folder}/baselines", f"--halprof-json={results}"]
    command = [sys.executable, "-m", "pytest", *options, "sample_pipelines/opencl"]
    environment = os.environ | {"POCL_MAX_PTHREAD_COUNT": "1"}
    subprocess.run(command, cwd=ROOT, env=environment, capture_output=True)
    return json.loads(results.read_text())["tests"]


def main() -> None:
    runs: Counter[str] = Counter()
    alarms: Counter[str] = Counter()
    for _ in range(BASELINES):
        with tempfile.TemporaryDirectory() as folder:
            run(folder, "--halprof-update")
            for _ in range(RERUNS):
                for test in run(folder, "--halprof"):
                    assert test["baseline"] == "times"
                    runs[test["id"]] += 1
                    alarms[test["id"]] += bool(test["failures"])
    for test_id, count in runs.items():
        print(f"{test_id}: {alarms[test_id]} false alarms in {count} runs")


if __name__ == "__main__":
    main()
