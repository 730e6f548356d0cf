import pyopencl as cl
import pytest

from .pipelines import ALL_PIPELINES

KINDS = ALL_PIPELINES


@pytest.fixture(scope="session")
def queue():
    return cl.CommandQueue(cl.create_some_context(interactive=False))


@pytest.fixture
def pipeline(kind, queue, planted):
    return kind(queue, **planted)


def test_ours(halprof, pipeline):
    halprof(pipeline)


def test_theirs(benchmark, pipeline):
    benchmark(pipeline)
