"""CuPy's wrappers of the CUDA libraries, done in NumPy. The libraries need not be installed."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

from pytest_halprof.import_watch import add_finder

_HOMES = {
    **{
        f"cupy_backends.cuda.libs.{name}": name
        for name in ("cublas", "curand", "cusolver", "cusparse")
    },
    "cupy.cuda.cufft": "cufft",
    "cupyx.cusolver": "batched_solvers",
}


class _Finder(Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _HOMES else None

    def exec_module(self, module: ModuleType) -> None:
        from pytest_halprof.virtual_gpu.cupy.capsules import refusing

        def missing(name: str) -> object:
            if name.startswith("__"):
                raise AttributeError(name)
            return refusing(f"{module.__name__}.{name}")

        ours = import_module(f"{__name__}.{_HOMES[module.__name__]}")
        vars(module).update(ours.exports(), __getattr__=missing, is_cuda_python_build=lambda: False)


def stand_in() -> None:
    add_finder(_Finder())


def load() -> None:
    """Otherwise CuPy would first look for the real libraries, when these are asked for."""
    for name in _HOMES:
        if not name.startswith("cupyx") and name not in sys.modules:
            import_module(name)
