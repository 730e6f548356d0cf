import pyopencl as cl
import pytest


@pytest.fixture(scope="session")
def queue():
    """A queue on the first OpenCL device. Set PYOPENCL_CTX to choose another."""
    try:
        context = cl.create_some_context(interactive=False)
    except cl.Error as error:
        pytest.fail(f"No OpenCL device ({error}). `halprof doctor` says what to install.", False)
    return cl.CommandQueue(context)
