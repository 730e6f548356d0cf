"""cuRAND's host API. The numbers are NumPy's, so a seed gives other ones than on a GPU."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from pytest_halprof.virtual_gpu.cupy.libraries.host import Library, handles, view

_KINDS = {"DEFAULT": 100, "XORWOW": 101, "MRG32K3A": 121, "MTGP32": 141, "MT19937": 142}
_KINDS["PHILOX4_32_10"] = 161

_generators: dict[int, np.random.Generator] = {}
_seeds: dict[int, int] = {}
_handles = itertools.count(1)


def exports() -> dict[str, Any]:
    work = {
        "generate": partial(_bits, np.uint32),
        "generateLongLong": partial(_bits, np.uint64),
        "generatePoisson": partial(_draw, "poisson", np.uint32),
    }
    for suffix, dtype in (("", np.float32), ("Double", np.float64)):
        work[f"generateUniform{suffix}"] = partial(_uniform, dtype)
        work[f"generateNormal{suffix}"] = partial(_draw, "normal", dtype)
        work[f"generateLogNormal{suffix}"] = partial(_draw, "lognormal", dtype)
    library = Library("cuRAND")
    return {
        **{f"CURAND_RNG_PSEUDO_{name}": value for name, value in _KINDS.items()},
        **{name: library.launching(function) for name, function in work.items()},
        **handles("setStream", "setGeneratorOrdering"),
        "CURANDError": type("CURANDError", (RuntimeError,), {}),
        "getVersion": lambda: 10400,
        "createGenerator": _create,
        "destroyGenerator": lambda generator: (_generators.pop(generator), _seeds.pop(generator)),
        "setPseudoRandomGeneratorSeed": _seed,
        "setGeneratorOffset": lambda generator, offset: _seed(generator, _seeds[generator], offset),
    }


def _create(kind: int) -> int:
    _seed(generator := next(_handles), 0)
    return generator


def _seed(generator: int, seed: int, offset: int = 0) -> None:
    _seeds[generator] = int(seed)
    _generators[generator] = np.random.default_rng([int(seed), offset])


def _bits(dtype: Any, generator: int, out: int, size: int) -> None:
    most = np.iinfo(dtype).max
    view(out, (size,), dtype)[...] = _generators[generator].integers(0, most, size, dtype, True)


def _uniform(dtype: Any, generator: int, out: int, size: int) -> None:
    """cuRAND's include 1 and exclude 0."""
    view(out, (size,), dtype)[...] = 1 - _generators[generator].random(size, dtype)


def _draw(name: str, dtype: Any, generator: int, out: int, size: int, *parameters: float) -> None:
    view(out, (size,), dtype)[...] = getattr(_generators[generator], name)(*parameters, size)
