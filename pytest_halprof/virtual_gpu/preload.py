"""Import this before CuPy and PyTorch, or pass `-p pytest_halprof.virtual_gpu.preload`."""

from pytest_halprof.virtual_gpu.start import install

install()
