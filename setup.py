"""Builds the C helpers. Without a compiler the rest installs: see docs/usage.md."""

from setuptools import Extension, setup

HELPERS = (
    "backends/cupy/_trampolines",
    "backends/halide/_event_log",
    "profiler/tracing/_profile_filter",
    "profiler/_relaunch",
)

setup(
    ext_modules=[
        Extension(
            f"pytest_halprof/{helper}".replace("/", "."),
            [f"pytest_halprof/{helper}.c"],
            py_limited_api=True,
            optional=True,
        )
        for helper in HELPERS
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
