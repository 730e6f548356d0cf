"""Sends the CUDA calls of loaded libraries through forwarders, for the life of the process.

Each goes on to the function that the loader had chosen, so nothing need be loaded in any order.
"""

import ctypes
import os
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from pytest_halprof.backends.cuda_runtime import _native
from pytest_halprof.backends.cuda_runtime.functions import (
    DRIVER_LAUNCHES,
    PREFIXES,
    Function,
    Kind,
    function_named,
)

_NVIDIAS = re.compile(
    r"lib(cuda(rt)?|cublas(Lt)?|cudnn(_\w+)?|cudss|cufft\w*|cufile\w*|cupti|curand|cusolver\w*"
    r"|cusparse(Lt)?|cutensor\w*|nccl|npp[a-z]+|nv(blas|idia-[\w-]+|jpeg|rtc|shmem\w*))"
    r"(-[0-9a-f]{8})?\.so.*"
)
_CUPYS = ("cupy", "cupy_backends", "cupyx")


class Library(NamedTuple):
    path: str
    base: int
    dynamic: int
    start: int
    variables: int
    end: int

    def imports(self, *prefixes: str) -> list[tuple[str, int]]:
        """Its imported symbols that begin so, each with the place that holds its address."""
        return _native.imports(self.base, self.dynamic, tuple(map(str.encode, prefixes)))

    def handle(self) -> ctypes.CDLL:
        """This waits if it is still being loaded, and keeps it from being unloaded."""
        return ctypes.CDLL(self.path or None, os.RTLD_NOLOAD)

    def target(self, symbol: str, place: int) -> int | None:
        """The function that it calls by that name."""
        own, address = self.handle(), ctypes.c_size_t.from_address(place).value
        if not self.start <= address < self.end:
            return address or None
        # It is bound lazily. The loader will look in the global scope first.
        first, second = address_of(ctypes.CDLL(None), symbol), address_of(own, symbol)
        return second if first is None or _are_two_releases(first, second) else first


def libraries() -> list[Library]:
    return [Library(*row) for row in _native.libraries()]


def address_of(library: ctypes.CDLL, symbol: str) -> int | None:
    with suppress(AttributeError):
        return ctypes.cast(library[symbol], ctypes.c_void_p).value
    return None


def is_left_alone(path: str) -> bool:
    """CuPy's back end reports its calls. NVIDIA's libraries are counted where they are called."""
    folders = (f for name in _CUPYS for f in getattr(sys.modules.get(name), "__path__", ()))
    is_cupys = any(path.startswith(os.path.join(folder, "")) for folder in folders)
    return is_cupys or bool(_NVIDIAS.fullmatch(os.path.basename(path)))


def _are_two_releases(first: int, second: int | None) -> bool:
    """Such as libcudart.so.12 and .13, whose symbols the loader tells apart by their versions."""
    homes = [
        os.path.basename(library.path).partition(".so")[0]
        for library in libraries()
        for address in (first, second or 0)
        if library.start <= address < library.end
    ]
    return len(homes) == 2 and homes[0] == homes[1]


class Forwarding:
    def __init__(
        self, main: Library, allocator: Library, loaders: Mapping[str, Mapping[str, Kind]]
    ) -> None:
        """The runtime is the one that `main` uses. `allocator` makes its calls under a lock.

        `loaders` has, by a pattern of their paths, the libraries that look up the driver's
        functions or load other libraries, and the symbols by which they do.
        """
        self._allocator, self._loaders = allocator, loaders
        self._seen: set[Library] = set()
        self._lock = threading.RLock()
        imports = dict(main.imports("cuda"))
        queries = [
            main.target(name, imports[name]) if name in imports else None
            for name in ("cudaPointerGetAttributes", "cudaStreamIsCapturing")
        ]
        if queries[0] is None or queries[1] is None:
            raise LookupError(f"{os.path.basename(main.path)} does not link CUDA's runtime")
        _native.set_queries(queries[0], queries[1])

    def extend(self) -> None:
        """To the libraries that have been loaded since."""
        with self._lock:
            for library in libraries():
                if library not in self._seen:
                    if not is_left_alone(library.path):
                        self._forward(library)
                    self._seen.add(library)

    def _forward(self, library: Library) -> None:
        loaders = {
            symbol: Function(kind)
            for pattern, symbols in self._loaders.items()
            if re.search(pattern, library.path)
            for symbol, kind in symbols.items()
        }
        for symbol, place in library.imports(*PREFIXES, *loaders):
            function = loaders.get(symbol) or function_named(symbol)
            if function and (real := library.target(symbol, place)):
                _native.write_word(place, _forwarder(real, library == self._allocator, function))
        for real, ours in _driver_launches() if loaders else ():
            start = library.variables
            while variable := _native.find_word(start, library.end, real):
                _native.write_word(start := variable, ours)


@cache
def _forwarder(real: int, is_in_allocator: bool, function: Function) -> int:
    return _native.add_forwarder(real, is_in_allocator, function)


@cache
def _driver_launches() -> tuple[tuple[int, int], ...]:
    """Each with its forwarder, which a lookup gives from now on."""
    return tuple(_substituted(ctypes.CDLL("libcuda.so.1")))


def _substituted(driver: ctypes.CDLL) -> Iterator[tuple[int, int]]:
    for name, function in DRIVER_LAUNCHES.items():
        if real := address_of(driver, name):
            _native.substitute(real, ours := _forwarder(real, False, function))
            yield real, ours
