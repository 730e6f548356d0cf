"""The back ends that exist, described without importing their libraries."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from pytest_halprof.backends import host_memory
from pytest_halprof.backends.import_watch import ImportWatch, imported_library
from pytest_halprof.backends.protocol import Backend, MemoryRange, Recorder
from pytest_halprof.errors import HookError


class SelfTest(NamedTuple):
    """A pipeline that copies `size` bytes to a device, launches one kernel and copies them back."""

    device: str
    size: int
    run: Callable[[], None]
    launches: int = 1
    """0 where the back end has no slots for kernels."""


class Adapter(Protocol):
    """The module that implements a back end."""

    def create(self, recorder: Recorder) -> Backend: ...

    def memory_of(self, value: object) -> MemoryRange | None: ...

    def self_tests(self) -> Iterator[SelfTest]: ...


@dataclass(frozen=True)
class BackendSpec:
    name: str
    library: str
    blind_spots: str
    install_hint: str
    device_hint: str

    def load(self) -> Adapter:
        try:
            return cast(Adapter, import_module(f"pytest_halprof.backends.{self.name}.adapter"))
        except (ImportError, AttributeError) as error:
            raise self.unknown_library(error) from None

    def unknown_library(self, error: Exception) -> HookError:
        return HookError(
            f"{self.library} cannot be hooked: {error}. Upgrade pytest-halprof, or install a "
            f"release of {self.library} that it supports."
        )

    def is_imported(self) -> bool:
        return imported_library(self.library) is not None


BACKENDS = (
    BackendSpec(
        name="opencl",
        library="pyopencl",
        blind_spots=(
            "copies made by C libraries that bypass PyOpenCL, or by the driver on its own "
            "(USE_HOST_PTR, fine-grained SVM, migration)"
        ),
        install_hint="Install pytest-halprof with its `opencl` extra, or `pocl` for a CPU device.",
        device_hint=(
            "Install your GPU's OpenCL driver, or the system's PoCL for a CPU device (Debian and "
            "Ubuntu: apt-get install pocl-opencl-icd; Fedora: dnf install pocl). PoCL from PyPI "
            "works only on x86-64 Linux, with `ld` on the PATH and a processor that it knows."
        ),
    ),
    BackendSpec(
        name="cupy",
        library="cupy",
        blind_spots=(
            "copies inside cuBLAS, cuFFT, CUB and other CUDA libraries, inside graphs, or of "
            "managed memory; their time is billed to the func"
        ),
        install_hint="Install pytest-halprof with its `cuda12` or `cuda13` extra.",
        device_hint="CuPy needs an NVIDIA GPU, its driver, and the CUDA toolkit of its wheel.",
    ),
    BackendSpec(
        name="halide",
        library="halide",
        blind_spots=(
            "Funcs that are inlined or computed inside another's kernel, or pipelines that were "
            "compiled ahead of time"
        ),
        install_hint="Install pytest-halprof with its `halide` extra.",
        device_hint=(
            "Halide's CPU targets need no device. For the others, install your GPU's driver, or "
            "a CPU device (Debian and Ubuntu: apt-get install mesa-vulkan-drivers)."
        ),
    ),
    BackendSpec(
        name="torch",
        library="torch",
        blind_spots=(
            "ops and copies inside compiled code, graphs and extensions; "
            "their time is billed to the func"
        ),
        install_hint="Install pytest-halprof with its `torch` extra.",
        device_hint=(
            "A model on the CPU needs no device, and gets its modules' times. Ops and copies need "
            "an accelerator, and a build of PyTorch for it."
        ),
    ),
)


def watch_for_libraries() -> ImportWatch:
    """Prepare for the libraries that can be hooked only while they are being imported."""

    def hook_cupy() -> None:
        from pytest_halprof.backends.cupy.hooks import install

        install()

    def hook_cupys_streams() -> None:
        from pytest_halprof.backends.cupy.hooks import installed

        with suppress(HookError):
            installed().follow_streams(sys.modules["cupy.cuda.stream"])

    before = {} if "cupy._core" in sys.modules else {"cupy._core": hook_cupy}
    watch = ImportWatch({"cupy.cuda.stream": hook_cupys_streams} if before else {}, before)
    watch.start()
    return watch


def memory_finders() -> list[Callable[[object], MemoryRange | None]]:
    """Functions that locate the memory of a value: one for the host, one per library in use."""
    finders: list[Callable[[object], MemoryRange | None]] = [host_memory.memory_of]
    for spec in filter(BackendSpec.is_imported, BACKENDS):
        with suppress(HookError):  # It is reported to the tests that use the library.
            finders.append(spec.load().memory_of)
    return finders
