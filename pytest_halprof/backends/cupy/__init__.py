"""The CuPy back end. Its hooks must be set before CuPy's core is imported."""

from pytest_halprof.backend_api import BackendSpec
from pytest_halprof.backends.cupy import import_hooks

SPEC = BackendSpec(
    name="cupy",
    library="cupy",
    adapter=f"{__name__}.adapter",
    blind_spots=(
        "copies inside cuBLAS, cuFFT, CUB and other CUDA libraries, inside graphs, or of "
        "managed memory; their time goes to the func"
    ),
    install_hint="Install pytest-halprof with its `cuda12` or `cuda13` extra.",
    device_hint="CuPy needs an NVIDIA GPU, its driver, and the CUDA toolkit of its wheel.",
    before_import=import_hooks.BEFORE,
    after_import=import_hooks.AFTER,
)
