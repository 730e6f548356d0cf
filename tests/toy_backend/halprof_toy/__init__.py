from pytest_halprof.backend_api import BackendSpec

SPEC = BackendSpec(
    name="toy",
    library="toygpu",
    adapter="halprof_toy.adapter",
    blind_spots="work that bypasses toygpu",
)
