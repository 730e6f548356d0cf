"""Modules and kernels. A kernel is compiled when it is looked up, since only that names it."""

import ctypes
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pytest_halprof.virtual_gpu import runtime
from pytest_halprof.virtual_gpu.cupy import source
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
    def __init__(self, text: str, options: list[str], kernels: list[str], has_state: bool) -> None:
        device = runtime.settings()
        lines = [source.for_the_host(text, 100 * device.major + 10 * device.minor)]
        lines += (f"EXPORT_KERNEL({number}, {name})" for number, name in enumerate(kernels))
        path = build("\n".join(lines), options, exports_all=has_state)
        # Fibers are slow, and only threads that wait for each other need them.
        self.cooperates = b"virtual_gpu_meet_" in path.read_bytes()
        if has_state:  # Each module has variables of its own.
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                self.loaded = ctypes.CDLL(shutil.copy(path, folder))
        else:
            self.loaded = ctypes.CDLL(str(path))


class Module:
    def __init__(self, text: str, options: list[str], names: list[str]) -> None:
        self._text, self._options = text, options
        self._names = list(dict.fromkeys((*source.plain_kernels(text), *names)))
        self._kernels: dict[str, Kernel] = {}
        self._whole: _Library | None = None

    def kernel(self, name: str) -> Kernel:
        if name not in self._kernels:
            with _compiling(f"the kernel {name}"):
                self._kernels[name] = self._compile(name)
        return self._kernels[name]

    def variable(self, name: str) -> int:
        with _compiling(f"the module of {name}"):
            library = self._whole_library().loaded
        try:
            return ctypes.addressof(ctypes.c_char.in_dll(library, name))
        except ValueError:
            raise refuse(
                f"a module's variable {name}", "none of that name can be changed"
            ) from None

    def _compile(self, name: str) -> Kernel:
        if source.may_need_lockstep(self._text):
            raise refuse(
                f"the kernel {name}",
                "its module uses volatile shared memory, and may rely on a warp's lockstep",
                "Add __syncwarp(), which GPUs need too since Volta.",
            )
        if not (self._whole or source.may_have_variables(self._text)):
            return Kernel(name, _Library(self._text, self._options, [name], False), 0)
        if name not in self._names:
            if self._whole:
                raise refuse(
                    f"the kernel {name}", "a macro declares it, in a module with variables"
                )
            self._names.append(name)
        return Kernel(name, self._whole_library(), self._names.index(name))

    def _whole_library(self) -> _Library:
        """Kernels that share variables must be in one library."""
        self._whole = self._whole or _Library(self._text, self._options, self._names, True)
        return self._whole


@contextmanager
def _compiling(what: str) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        raise refuse(what, f"the C++ compiler says\n{error}") from None
