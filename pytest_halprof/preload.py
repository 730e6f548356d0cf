"""Import this before CuPy, or pass `-p pytest_halprof.preload`, where CuPy loads too early."""

from pytest_halprof.profiler.discovery import watch_for_libraries

watch_for_libraries()
