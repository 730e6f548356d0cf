"""Builds the C helpers. Without a compiler the rest installs: see docs/usage.md."""

import sys
from glob import glob

from setuptools import Extension, setup

HELPERS = (
    "backends/cupy/_trampolines",
    "backends/halide/_event_log",
    "profiler/tracing/_profile_filter",
    "profiler/_relaunch",
    "virtual_gpu/cupy/_forwarders",
)


def extension(path, sources, **options):
    name = f"pytest_halprof/{path}".replace("/", ".")
    return Extension(name, sources, py_limited_api=True, optional=True, **options)


extensions = [extension(helper, [f"pytest_halprof/{helper}.c"]) for helper in HELPERS]
if sys.platform == "linux":
    virtual_gpu = extension(
        "virtual_gpu/_libcuda",
        sorted(glob("pytest_halprof/virtual_gpu/libcuda/*.c")),
        extra_compile_args=["-fvisibility=hidden"],
        extra_link_args=["-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic", "-pthread"],
        libraries=["dl"],
    )
    extensions.append(virtual_gpu)

setup(ext_modules=extensions, options={"bdist_wheel": {"py_limited_api": "cp311"}})
