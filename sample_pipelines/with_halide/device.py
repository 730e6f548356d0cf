"""Finds an OpenCL device for Halide on a machine that has only the one from PyPI."""

import ctypes
from pathlib import Path


def pyopencls_loader() -> Path | None:
    """Halide looks for libOpenCL.so, and PyOpenCL's wheel has its own under another name."""
    import pyopencl

    return next(Path(pyopencl.__file__).parent.glob(".libs/libOpenCL-*"), None)


def opencl_target():
    import halide as hl

    if loader := pyopencls_loader():
        ctypes.CDLL(str(loader), ctypes.RTLD_GLOBAL)
    return hl.Target("host-opencl")
