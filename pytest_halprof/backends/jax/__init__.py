"""The JAX back end. It uses only the stable part of the back end API."""

from pytest_halprof.backend_api import BackendSpec

SPEC = BackendSpec(
    name="jax",
    library="jax",
    adapter=f"{__name__}.adapter",
    blind_spots="the kernels inside one program, or its copies for callbacks and offloading",
    install_hint="Install pytest-halprof with its `jax` extra, which needs Python 3.12.",
    companions=("jaxlib",),
)
