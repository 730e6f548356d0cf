"""The Halide back end. `names`, `report` and `timeline` work without Halide."""

from pytest_halprof.backend_api import BackendSpec

SPEC = BackendSpec(
    name="halide",
    library="halide",
    adapter=f"{__name__}.adapter",
    blind_spots=(
        "Funcs that are inlined or computed inside another's kernel, or pipelines that were "
        "compiled ahead of time"
    ),
    install_hint="Install pytest-halprof with its `halide` extra.",
    device_hint=(
        "Halide's CPU targets need no device. For the others, install your GPU's driver, or "
        "a CPU device (Debian and Ubuntu: apt-get install mesa-vulkan-drivers)."
    ),
)
