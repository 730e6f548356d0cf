"""`torchrun -m pytest`, with two ranks and gloo."""

import json
import subprocess
import sys

import pytest
import torch

from torch_device import PLUGINS

pytestmark = pytest.mark.skipif(not torch.distributed.is_available(), reason="needs gloo")

HEADER = "import os, pytest, torch\nfrom torch_device import DEVICE\n"
SOURCE = """
from torch import distributed, nn
RANK, AFTER = int(os.environ["RANK"]), "AFTER" in os.environ

@pytest.fixture(scope="module", autouse=True)
def group():
    distributed.init_process_group("gloo")
    yield
    distributed.destroy_process_group()

def step(model, x):
    model(x.cpu() if DEVICE.type != "cuda" else x).sum().backward()
    if AFTER and RANK == 1:
        x.sum().item()

def test_step(halprof):
    model = nn.Linear(4, 1).to("cuda" if DEVICE.type == "cuda" else "cpu")
    halprof.budget(max_time="1ns")
    halprof(step, nn.parallel.DistributedDataParallel(model), torch.ones(4 + RANK, 4).to(DEVICE))

CACHE = []

def test_a_cache_that_is_cold_on_one_rank():
    if AFTER and RANK == 1 and not CACHE:
        CACHE.append(torch.ones(1).to(DEVICE))
    torch.ones(2).to(DEVICE)
    distributed.all_reduce(torch.ones(1))

@pytest.mark.skipif(RANK == 1, reason="one is enough")
def test_on_one_rank(halprof):
    halprof(torch.ones(2).to, DEVICE)
"""


def test_each_rank_is_counted_and_one_writes_the_files(project, pytestconfig, monkeypatch):
    def torchrun(*args):
        launcher = "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
        command = [sys.executable, "-m", *launcher, "--nproc-per-node=2", "-m", "pytest", *PLUGINS]
        command += "-p", "no:cacheprovider", "--halprof-all", *args
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath / "tests/support"), prepend=":")
    project.write(SOURCE, header=HEADER)
    update = torchrun("--halprof-update")
    assert (update.returncode, update.stdout.count("Wrote 1 file")) == (0, 1), update.stdout
    assert [(entry["test"][:9], entry["label"]) for entry in project.entries()] == [
        *(("test_a_ca", "rank 0"), ("test_a_ca", "rank 1"), ("test_on_o", "rank 0")),
        *(("test_step", "rank 0"), ("test_step", "rank 1")),
    ]

    monkeypatch.setenv("AFTER", "1")
    check = torchrun("--halprof-json=results.json")
    assert check.returncode != 0
    assert project.line_of("item()") in check.stdout
    profiles = json.loads((project.root / "results.json").read_text())["tests"]
    assert [(p["id"], p["label"]) for p in profiles if p["failures"]] == [
        ("test_it.py::test_step", "rank 1")
    ]
    assert [p["label"] for p in profiles if "cache-fill" in p["warning_codes"]] == ["rank 1"]
    assert {budget["outcome"] for p in profiles for budget in p["budgets"]} == {"not_applied"}
