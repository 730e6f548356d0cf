"""Reaches into libHalide, on the builds whose layouts have been checked and on no others."""

import ctypes
import platform
import sys
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_size_t, c_void_p
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import halide as hl

from pytest_halprof.backends.halide.apis import APIS, INTERFACES

KNOWN_VERSIONS = ("19.0.0", "21.0.0")

_STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
# An object that is returned by value is constructed in the first argument.
_FUNCTIONS: dict[str, tuple[str, list[Any]]] = {
    "pipeline": ("_ZN6Halide4Func8pipelineEv", [c_void_p] * 2),
    "target": ("_ZNK6Halide8Pipeline23get_compiled_jit_targetEv", [c_void_p] * 2),
    "modules": (
        "_ZN6Halide8Internal16JITSharedRuntime3getEPN4llvm6ModuleERKNS_6TargetEb",
        [c_void_p, c_void_p, c_void_p, c_bool],
    ),
    "symbol": (f"_ZNK6Halide8Internal9JITModule19find_symbol_by_nameERK{_STRING}", [c_void_p] * 2),
    "delete": ("_ZdlPv", [c_void_p]),
}


class _String(ctypes.Structure):
    _fields_ = (("text", c_char_p), ("length", c_size_t), ("storage", c_size_t * 2))


@cache
def version() -> str | None:
    """The version of the wheel that `halide` was imported from, if it was."""
    for distribution in metadata.distributions(name="halide"):
        if Path(str(distribution.locate_file("halide/__init__.py"))) == Path(hl.__file__):
            return distribution.version
    return None


@cache
def open_runtime() -> "Runtime | str":
    """The hooked runtime, or the reason why this Halide cannot be hooked."""
    if (release := version()) not in KNOWN_VERSIONS:
        known = " and ".join(KNOWN_VERSIONS)
        return f"this is Halide {release or 'from outside a wheel'}, and we know {known}"
    if (sys.platform, platform.machine(), ctypes.sizeof(c_void_p)) != ("linux", "x86_64", 8):
        return "Halide can be hooked only on x86-64 Linux"
    try:
        from pytest_halprof.backends.halide import _event_log  # noqa: F401
    except ImportError:
        return "pytest-halprof was installed without a C compiler"
    try:
        return Runtime(ctypes.CDLL(str(Path(hl.__file__).parent / "lib64" / "libHalide.so")))
    except (OSError, AttributeError):
        return f"this Halide {release} is not the build from PyPI"


class Runtime:
    """Halide compiles its runtime, and a module for each GPU interface, on first use."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._call = {
            name: CFUNCTYPE(c_void_p, *parameters)((symbol, library))
            for name, (symbol, parameters) in _FUNCTIONS.items()
        }
        self._every_api = hl.Target()
        for api in APIS:
            if hasattr(hl.TargetFeature, api.feature):
                self._every_api.set_feature(getattr(hl.TargetFeature, api.feature))
        self._modules: list[c_void_p] = []
        self._interfaces = (0,) * len(INTERFACES)

    def compiled_target(self, owner: Any) -> Any:
        """What a Func or Pipeline realizes for by default: unknown until it has been compiled."""
        pipeline, target = owner, hl.Target()
        if isinstance(owner, hl.Func):
            pipeline = hl.Pipeline()
            self._call["pipeline"](_this(pipeline), _this(owner))
        self._call["target"](_this(target), _this(pipeline))
        return target

    def host_range(self, buffer: Any) -> tuple[int, int] | None:
        """Asking through the buffer protocol would abort Halide 19 if there is no host memory."""
        from pytest_halprof.backends.halide._event_log import host_range

        return host_range(_this(buffer).value or 0)

    def interfaces(self) -> tuple[int, ...]:
        """The address of each of `INTERFACES`, or 0. This also finds the modules for `symbol`."""
        vector = (c_void_p * 3)()
        self._call["modules"](vector, None, _this(self._every_api), False)
        start, stop = vector[0] or 0, vector[1] or 0
        # Their references are never given back, so that the addresses stay good.
        modules = [c_void_p(c_void_p.from_address(at).value) for at in range(start, stop, 8)]
        self._call["delete"](start)
        if len(modules) != len(self._modules):
            self._modules = modules
            getters = (self.symbol(f"halide_{name}_device_interface") for _, name in INTERFACES)
            self._interfaces = tuple(get and CFUNCTYPE(c_void_p)(get)() for get in getters)
        return self._interfaces

    def symbol(self, name: str) -> int:
        string = ctypes.byref(_String(name.encode(), len(name)))
        found = (self._call["symbol"](ctypes.byref(module), string) for module in self._modules)
        return next(filter(None, found), 0)


def _this(wrapper: object) -> c_void_p:
    """pybind11 keeps the pointer to the C++ object straight after Python's header."""
    return c_void_p.from_address(id(wrapper) + object.__basicsize__)
