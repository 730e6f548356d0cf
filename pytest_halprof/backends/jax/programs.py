"""What a compiled program does with memory, beside its arguments and results on the device."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pytest_halprof.backends.jax.arrays import HOST_MEMORY


class MemoryNeeds(NamedTuple):
    temporary_bytes: int
    uses_host: bool


_KNOWN: WeakKeyDictionary[Any, MemoryNeeds] = WeakKeyDictionary()


def memory_needs(program: Any) -> MemoryNeeds:
    if program not in _KNOWN:
        executable = program.xla_executable
        stats = executable.get_compiled_memory_stats()
        shardings = *program.in_handler.in_shardings, *program.out_handler.out_shardings
        kinds = {getattr(sharding, "memory_kind", None) for sharding in shardings}
        _KNOWN[program] = MemoryNeeds(
            stats.temp_size_in_bytes * len(executable.local_devices()),
            bool(stats.host_temp_size_in_bytes or kinds.intersection(HOST_MEMORY)),
        )
    return _KNOWN[program]
