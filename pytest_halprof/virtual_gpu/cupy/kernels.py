"""Modules and kernels. A kernel is compiled when it is looked up, since only that names it."""

import ctypes
import re
from collections.abc import Callable, Sequence
from functools import cached_property

from pytest_halprof.virtual_gpu import runtime
from pytest_halprof.virtual_gpu.cupy.calls import check
from pytest_halprof.virtual_gpu.cupy.compiler import CompileError, build
from pytest_halprof.virtual_gpu.refusals import refuse

__tracebackhide__ = True

MOST_SHARED_BYTES = 163 << 10
_TRAPPED, _BAD_ADDRESS = 1, 2
_STATUSES = {_TRAPPED: 719, _BAD_ADDRESS: 700}
_REASONS = {
    3: "it divides an integer by zero",
    4: "its threads wait at different barriers",
    5: "its blocks wait for each other",
}

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_DYNAMIC_SHARED = re.compile(
    r"extern\s+(?:__align__\([^;]*?\)\s+)?__shared__\s+(?:__align__\([^;]*?\)\s+)?([^;]+?)\s*\b(\w+)\s*\[\s*\]"
)
_VARIABLE = re.compile(
    r"\b__(?:device|constant|managed)__\b([^;(){}=]*?)\b(\w+)\s*(?:\[[^;=]*\])?\s*[;=,]"
)
_PLAIN_KERNEL = re.compile(r"(>\s*)?__global__\s+void\s+(?:__launch_bounds__\(.*?\)\s*)?(\w+)\s*\(")


class Kernel:
    def __init__(self, name: str, library: "_Library", number: int) -> None:
        self._name = name
        sizes = (ctypes.c_size_t * 512)()
        self._sizes = sizes[: library.loaded[f"parameter_sizes_{number}"](sizes)]
        self._grid = library.loaded[f"{'fibers' if library.cooperates else 'loop'}_{number}"]

    def bind(self, dimensions: Sequence[int], parameters: int) -> Callable[[], None]:
        """The launch as a task. Its arguments are copied now, as CUDA does."""
        given = (ctypes.c_void_p * len(self._sizes)).from_address(parameters) if parameters else ()
        copies = [
            # A long double has the strictest alignment that an argument may need.
            (ctypes.c_longdouble * (size // 16 + 1))()
            for size in self._sizes
        ]
        for copy, address, size in zip(copies, given, self._sizes, strict=True):
            if not address:
                raise TypeError(f"The kernel {self._name} takes {len(self._sizes)} arguments.")
            ctypes.memmove(copy, address, size)
        shape = (ctypes.c_uint * 6)(*dimensions)

        def run() -> None:
            arguments = (ctypes.c_void_p * len(copies))(*map(ctypes.addressof, copies))
            reason = runtime.library().virtual_gpu_run_grid(self._grid, shape, arguments)
            if reason in _REASONS:
                raise refuse(f"the kernel {self._name}", _REASONS[reason])
            check(_STATUSES.get(reason, 0))

        return run


class _Library:
    def __init__(
        self, source: str, options: list[str], kernels: list[str], variables: list[str]
    ) -> None:
        lines = [
            '#include "virtual_gpu.h"\n#line 1 "kernel"',
            _DYNAMIC_SHARED.sub(r"auto *\2 = (\1 *)virtual_gpu::dynamic_shared", source),
            *(f"EXPORT_KERNEL({number}, {name})" for number, name in enumerate(kernels)),
            *(f"EXPORT_VARIABLE({name})" for name in variables),
        ]
        path = build("\n".join(lines), options)
        self.loaded = ctypes.CDLL(str(path))
        # Fibers are slow, and only threads that wait for each other need them.
        self.cooperates = b"virtual_gpu_meet_" in path.read_bytes()


class Module:
    def __init__(self, source: str, options: list[str], names: list[str]) -> None:
        self._source, self._options = source, options
        self._code = _COMMENT.sub("", source)
        self._variables = [
            name
            for kind, name in _VARIABLE.findall(self._code)
            if not re.search(r"\b(const|constexpr|operator)\b", f"{kind} {name}")
        ]
        plain = [name for is_template, name in _PLAIN_KERNEL.findall(self._code) if not is_template]
        self._names = list(dict.fromkeys((*plain, *names)))
        self._kernels: dict[str, Kernel] = {}

    def kernel(self, name: str) -> Kernel:
        if name not in self._kernels:
            try:
                self._kernels[name] = self._compile(name)
            except CompileError as error:
                raise refuse(f"the kernel {name}", f"the C++ compiler says\n{error}") from None
        return self._kernels[name]

    def variable(self, name: str) -> int:
        if name not in self._variables:
            raise refuse(f"a module's variable {name}", "no such variable can be changed")
        try:
            return ctypes.c_size_t.in_dll(self._whole.loaded, f"address_of_{name}").value
        except CompileError as error:
            raise refuse(f"the module of {name}", f"the C++ compiler says\n{error}") from None

    def _compile(self, name: str) -> Kernel:
        words = set(re.findall(r"\w+", self._code))
        if {"volatile", "__shared__"} <= words and not words & {"__syncwarp", "__threadfence"}:
            raise refuse(
                f"the kernel {name}",
                "it uses volatile shared memory, and may rely on a warp running in lockstep",
                "Add __syncwarp(), which GPUs need too since Volta.",
            )
        if not self._variables:
            return Kernel(name, _Library(self._source, self._options, [name], []), 0)
        if name not in self._names:
            raise refuse(f"the kernel {name}", "a macro declares it, in a module with variables")
        return Kernel(name, self._whole, self._names.index(name))

    @cached_property
    def _whole(self) -> _Library:
        """Kernels that share variables must be in one library."""
        return _Library(self._source, self._options, self._names, self._variables)
