import os
from importlib.util import find_spec

import pytest

from .device import opencl_target

collect_ignore_glob = [] if find_spec("halide") else ["*"]


@pytest.fixture(scope="session")
def target():
    """OpenCL. Set HL_JIT_TARGET, to host-cuda for one, to choose another."""
    import halide as hl

    return (
        hl.get_jit_target_from_environment() if "HL_JIT_TARGET" in os.environ else opencl_target()
    )
