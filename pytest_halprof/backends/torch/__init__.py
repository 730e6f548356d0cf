"""PyTorch: a dispatch mode sees its ops, and the func tracker its modules."""

from pytest_halprof.backend_api import BackendSpec

SPEC = BackendSpec(
    name="torch",
    library="torch",
    adapter=f"{__name__}.adapter",
    blind_spots=(
        "ops and copies inside compiled code, graphs and extensions; their time goes to the func"
    ),
    install_hint="Install pytest-halprof with its `torch` extra.",
    device_hint=(
        "A model on the CPU needs no device, and gets its modules' times. Ops and copies need "
        "an accelerator, and a build of PyTorch for it."
    ),
)
