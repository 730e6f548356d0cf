"""PyTorch: its ops are seen `at_runtime` or `modelled`, and its modules by the func tracker."""

from pytest_halprof.backend_api import BackendSpec

SPEC = BackendSpec(
    name="torch",
    library="torch",
    adapter=f"{__name__}.adapter",
    blind_spots="each kernel of compiled code, graphs and extensions; their time is the func's",
    install_hint="Install pytest-halprof with its `torch` extra.",
    device_hint=(
        "A model on the CPU needs no device, and gets its modules' times. Ops and copies need "
        "an accelerator, and a build of PyTorch for it."
    ),
)
