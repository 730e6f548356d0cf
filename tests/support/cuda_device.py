"""CuPy on the scripted GPU, or on a real one under `make test-gpu`. Import this before CuPy."""

from functools import cache

from gpu_choice import IS_REHEARSAL, ON_GPU
from pytest_halprof.profiler.discovery import watch_for_libraries

PLUGINS = () if ON_GPU and not IS_REHEARSAL else ("-p", "scripted_gpu")

if PLUGINS:
    import scripted_gpu  # noqa: F401
_watch = watch_for_libraries()
import cupy  # noqa: E402

_watch.stop()

_SOURCE = r"""
extern "C" __global__ void pause_kernel(long long nanoseconds) {
#ifdef __VIRTUAL_GPU__
    virtual_gpu_take_time(nanoseconds);
#else
    long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
#endif
}
"""


@cache
def pause_kernel():
    return cupy.RawKernel(_SOURCE, "pause_kernel")


def pause(milliseconds):
    """Launches a kernel that takes this long, on the current stream."""
    pause_kernel()((1,), (1,), (cupy.int64(milliseconds * 1e6),))
