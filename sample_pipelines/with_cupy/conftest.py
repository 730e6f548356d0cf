import pytest


@pytest.fixture(autouse=True, scope="session")
def _gpu():
    import cupy

    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        pytest.skip(f"needs an NVIDIA GPU ({error})")
