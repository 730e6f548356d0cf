"""Runs a known program under the hooks, so that a release which bypasses one cannot pass blind."""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any, cast

import jax
import numpy

from pytest_halprof.backend_api import Copy, Recorder
from pytest_halprof.backends.jax import hooks
from pytest_halprof.backends.jax.events import Events
from pytest_halprof.backends.jax.queues import our_own_work
from pytest_halprof.backends.jax.retraces import Retraces

_EXPECTED = Counter(launches=3, to_device=6, to_host=3, waits=6, compiles=1)
_BLIND = (
    "jax {} cannot be hooked: {}. Upgrade pytest-halprof, or install a release of jax that it "
    "supports."
)


class _Tally:
    """As much of a recorder as counting needs."""

    lock, released = nullcontext(), nullcontext
    is_timing, is_counting = False, True

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def timed(self, call: Callable[[], Any], wait: object) -> tuple[Any, int]:
        return call(), 0

    def count(self, name: str, amount: int = 1) -> None:
        self.counts[name] += amount

    def kernel(self, *details: object) -> None:
        self.count("launches")

    def copy(self, device: object, copy: Copy, elapsed: object) -> None:
        self.counts.update({copy.direction: 1, "waits": copy.blocks})

    def warn(self, *details: object) -> None:
        pass

    def allocate(self, size: int) -> Callable[[], object]:
        return int


@cache
def why_blind() -> str | None:
    """Call this with no hook set, once JAX has started its devices."""
    try:
        with our_own_work(), jax.default_device(jax.local_devices()[0]):
            seen = _counts()
    except Exception as error:
        return _BLIND.format(jax.__version__, f"{type(error).__name__}: {error}")
    wrong = ", ".join(name for name in _EXPECTED if seen[name] != _EXPECTED[name])
    return _BLIND.format(jax.__version__, f"its {wrong} are miscounted") if wrong else None


def _counts() -> Counter[str]:
    tally, numbers, add = _Tally(), numpy.ones(2, numpy.int32), jax.jit(lambda a, b: a + b)
    events = Events(recorder := cast(Recorder, tally))

    def program() -> Any:
        return add(jax.device_put(numbers), numbers).block_until_ready()

    for read in (numpy.asarray, jax.device_get, repr):
        with hooks.passed_to(events), Retraces(recorder, events.hears).watched():
            read(program())
        program()  # From now on it has a fast path.
    return tally.counts
