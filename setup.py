"""Builds the helper that the CuPy back end needs. Without a compiler, the rest still installs."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "pytest_halprof.backends.cupy._trampolines",
            ["pytest_halprof/backends/cupy/_trampolines.c"],
            py_limited_api=True,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
