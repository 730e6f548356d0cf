"""Points the C functions that a module of `cupy_backends` exports at Python methods."""

import re
import sys
from collections.abc import Callable
from typing import NoReturn

from pytest_halprof.errors import VirtualGpuError
from pytest_halprof.virtual_gpu.refusals import refuse

try:
    from pytest_halprof.virtual_gpu.cupy import _forwarders
except ImportError:
    raise VirtualGpuError(
        "pytest-halprof was installed without the virtual GPU's helper for CuPy. Install it again "
        "where there is a C compiler and Python's headers, or from a wheel that was built there."
    ) from None

_LETTERS = {
    r"int __pyx_skip_dispatch|struct __pyx_opt_args_\w+ \*\w+|void": "",
    r"int|cudaMemcpyKind|CUdevice|__pyx_t_\w+_(MemoryKind|Device)": "i",
    r"unsigned int": "I",
    r"intptr_t": "n",
    r"size_t|uintmax_t": "z",
    r"float": "f",
    r"(PyObject|struct __pyx_obj_\w+) \*": "O",
}
_NEED_NO_DEVICE = {"check_status", "get_build_version", "_getCUDAMajorVersion"}


def redirect(module_name: str, implementation: object) -> None:
    """Before any other module copies them. A function with no method of its name is refused."""
    module = sys.modules[module_name]
    for name, capsule in module.__pyx_capi__.items():
        signature = _signature(_forwarders.declaration(capsule))
        if signature and name not in _NEED_NO_DEVICE:
            method = getattr(implementation, name, None) or refusing(f"{module_name}.{name}")
            if hasattr(module, name):
                setattr(module, name, _with_keywords(method, getattr(module, name)))
            _forwarders.redirect(capsule, signature, method)


def address_of(module_name: str, function: str) -> int:
    return _forwarders.address(sys.modules[module_name].__pyx_capi__[function])


def refusing(name: str) -> Callable[..., NoReturn]:
    def function(*args: object, **kwargs: object) -> NoReturn:
        raise refuse(f"a call of {name}")

    return function


def _with_keywords(method: Callable[..., object], real: Callable[..., object]) -> object:
    """The real function's docstring declares its parameters."""
    declared = (real.__doc__ or "").partition("(")[2].partition(")")[0]
    names = re.findall(r"(\w+)(?:=[^,]*)?(?:,|$)", declared)

    def function(*args: object, **kwargs: object) -> object:
        rest = names[len(args) : len(args) + len(kwargs)]
        if set(rest) != set(kwargs):
            raise TypeError(f"{real.__name__} takes {', '.join(names)}.")
        return method(*args, *(kwargs[name] for name in rest))

    return function


def _signature(declaration: str) -> str | None:
    """None for a variable, and for a function that only builds a structure."""
    returned, is_function, parameters = declaration.removesuffix(")").partition("(")
    letters = "".join(
        next((letter for pattern, letter in _LETTERS.items() if re.fullmatch(pattern, part)), "?")
        for part in (returned.strip(), *parameters.split(", "))
    )
    return letters if is_function and "?" not in letters else None
