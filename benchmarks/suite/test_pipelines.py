"""The project that the benchmarks copy and gate. `planted.json` holds the slowdowns in its code."""

import json
from pathlib import Path

import pyopencl as cl
import pytest
from pipelines import ALL_PIPELINES


@pytest.fixture(scope="session")
def queue():
    return cl.CommandQueue(cl.create_some_context(interactive=False))


@pytest.fixture(params=ALL_PIPELINES)
def pipeline(request, queue):
    planted = json.loads(Path(__file__).with_name("planted.json").read_text())
    return ALL_PIPELINES[request.param](queue, **planted.get(request.param, {}))


def test_ours(halprof, pipeline):
    halprof(pipeline)


def test_theirs(benchmark, pipeline):
    benchmark(pipeline)
