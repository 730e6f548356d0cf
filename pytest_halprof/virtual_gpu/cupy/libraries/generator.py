"""`cupy.random.Generator`, whose kernels are compiled for a GPU. The numbers are NumPy's."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_halprof.virtual_gpu.cupy.libraries.host import Library, on_device, view_of


def redirect() -> None:
    module = vars(sys.modules["cupy.random._generator_api"])
    library = Library("cuRAND", "cupy.cuda.stream")
    names = [name for name in vars(module["Generator"]) if hasattr(np.random.Generator, name)]
    methods = {name: library.launching(_method(name)) for name in names if name[0] != "_"}
    module["Generator"] = type("Generator", (_Generator,), methods)
    module["init_curand"] = library.launching(lambda *args: None)
    module["random_raw"] = library.launching(_random_raw)


class _Generator:
    def __init__(self, bit_generator: Any) -> None:
        self.bit_generator = bit_generator


def _source(bit_generator: Any) -> Any:
    if not hasattr(bit_generator, "_on_host"):
        bit_generator._on_host = np.random.default_rng(bit_generator._seed_seq)
    return bit_generator._on_host


def _method(name: str) -> Callable[..., Any]:
    def draw(self: _Generator, *args: Any, **kwargs: Any) -> Any:
        out = kwargs.pop("out", None)
        if out is not None:
            kwargs["size"] = out.shape
        # Of NumPy's methods, only some take these, where CuPy's take them too.
        dtype = kwargs.pop("dtype", None) if name in ("uniform", "beta") else None
        if name == "standard_exponential":
            kwargs.pop("method", None)
        method = getattr(_source(self.bit_generator), name)
        drawn = method(*map(_on_host, args), **{k: _on_host(v) for k, v in kwargs.items()})
        values = np.asarray(drawn, dtype or kwargs.get("dtype"))
        if out is None:
            return on_device(values)
        view_of(out)[...] = values
        return out

    return draw


def _on_host(value: Any) -> Any:
    return view_of(value) if isinstance(value, sys.modules["cupy"].ndarray) else value


def _random_raw(bit_generator: Any, out: Any) -> None:
    view_of(out)[...] = _source(bit_generator).integers(-(2**31), 2**31, out.shape)
