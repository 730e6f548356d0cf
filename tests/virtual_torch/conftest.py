import pytest
import torch

import keep_torch  # noqa: F401
from pytest_halprof.virtual_gpu import refusals

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def refused():
    """Gives what has been refused since it was last called."""
    yield refusals.take
    refusals.take()
