"""The PyOpenCL back end. Its modules import PyOpenCL, so they are loaded late."""

from pytest_halprof.backend_api import BackendSpec

SPEC = BackendSpec(
    name="opencl",
    library="pyopencl",
    adapter=f"{__name__}.adapter",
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
)
