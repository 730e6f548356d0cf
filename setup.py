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
# Each is built from the folder of that name.
LINUX_HELPERS = {
    "backends/cuda_runtime/_native": ["-ldl"],
    "backends/torch/at_runtime/_observer": [],
    "virtual_gpu/_libcuda": ["-Wl,-soname,libcuda.so.1", "-ldl"],
}


def extension(path, sources, **options):
    name = f"pytest_halprof/{path}".replace("/", ".")
    return Extension(name, sources, py_limited_api=True, optional=True, **options)


extensions = [extension(helper, [f"pytest_halprof/{helper}.c"]) for helper in HELPERS]
for helper, link_flags in LINUX_HELPERS.items() if sys.platform == "linux" else ():
    folder = f"pytest_halprof/{helper.replace('/_', '/')}"
    options = {
        "depends": glob(f"{folder}/*.h"),
        "extra_compile_args": ["-fvisibility=hidden"],
        "extra_link_args": ["-Wl,-Bsymbolic", "-pthread", *link_flags],
    }
    extensions.append(extension(helper, sorted(glob(f"{folder}/*.c")), **options))

setup(ext_modules=extensions, options={"bdist_wheel": {"py_limited_api": "cp311"}})
