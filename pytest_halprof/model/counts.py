"""The table of counts. Budgets, baselines, checks and reports all follow from it."""

from typing import Literal, NamedTuple

from pytest_halprof.model.names import Direction, Kind

Unit = Literal["number", "bytes", "seconds"]


class Count(NamedTuple):
    name: str
    """Its key in results and baselines. Its budget is `max_<name>`."""
    words: str
    """Completes "More ... than the baseline"."""
    unit: Unit
    check: str
    """The check that fails when it rises. It is on by default."""
    storage: Direction | Literal["shared", "per_device"]
    """With the buffers of that direction, once for all machines, or for each kind of device."""
    remedy: str
    threshold: float = 0
    """The rise that still passes, as a fraction."""
    hidden_by: Kind | None = None
    """Unobserved work of this kind leaves it unknown."""
    is_optional: bool = False
    """It applies to some libraries only, so one back end that has it is enough."""


_COPYING = "Keep the data on the device, or gather it there and copy once."
_ROWS = (
    Count("copies_to_device", "copies to device", "number", "copies", "to_device", _COPYING),
    Count("bytes_to_device", "bytes to device", "bytes", "copies", "to_device", _COPYING),
    Count("copies_to_host", "copies to host", "number", "copies", "to_host", _COPYING),
    Count("bytes_to_host", "bytes to host", "bytes", "copies", "to_host", _COPYING),
    Count(
        "waits",
        "waits",
        "number",
        "waits",
        "shared",
        "The device runs dry while the host waits. Wait, or read results back, once at the end.",
        hidden_by="to_host",
    ),
    Count(
        "pageable_copies",
        "pageable copies",
        "number",
        "waits",
        "shared",
        "Only a copy from or to pinned memory can overlap with other work. Pin the host array.",
        hidden_by="to_host",
        is_optional=True,
    ),
    Count(
        "launches",
        "launches",
        "number",
        "launches",
        "per_device",
        "Each launch costs the host time. Fuse or batch the work, or move it out of the loop.",
        hidden_by="kernel",
    ),
    Count(
        "peak_bytes",
        "peak memory",
        "bytes",
        "memory",
        "per_device",
        "Drop arrays as soon as they have been used, or work in place.",
        threshold=0.02,
        hidden_by="kernel",
    ),
    Count(
        "kept_bytes",
        "memory kept by each call",
        "bytes",
        "memory",
        "per_device",
        "This is a leak. Look for a list, a cache or an autograd graph that holds those arrays.",
        threshold=0.02,
        hidden_by="kernel",
    ),
    Count(
        "allocations",
        "driver allocations",
        "number",
        "memory",
        "per_device",
        "Reuse buffers, or take them from a memory pool and do not empty it.",
        hidden_by="kernel",
    ),
    Count(
        "compiles",
        "compiles",
        "number",
        "compiles",
        "shared",
        "Compile once and keep the result. Pass a value that changes as an argument.",
    ),
    Count(
        "first_compiles",
        "compiles in the first calls",
        "number",
        "compiles",
        "shared",
        "Each one delays the first result. Share compiled code, or compile it when it is needed.",
    ),
    Count(
        "graphs",
        "calls of compiled graphs",
        "number",
        "compiles",
        "shared",
        "Look for a graph break, or too many recompiles, with TORCH_LOGS=graph_breaks,recompiles.",
        is_optional=True,
    ),
    Count(
        "op_bytes",
        "bytes through ops",
        "bytes",
        "work",
        "per_device",
        "Look for a wider type, a larger shape, or a fused op that has fallen back to its parts.",
        threshold=0.1,
        hidden_by="kernel",
        is_optional=True,
    ),
)
COUNTS = {count.name: count for count in _ROWS}
OF_COPIES = {n: count for n, count in COUNTS.items() if count.storage in ("to_device", "to_host")}
OTHER_COUNTS = {name: count for name, count in COUNTS.items() if name not in OF_COPIES}
COUNT_LIMITS = {f"max_{name}": count for name, count in COUNTS.items()}
LIMIT_UNITS: dict[str, Unit] = {"max_time": "seconds", "max_count": "number", "max_bytes": "bytes"}
LIMIT_UNITS["max_first_call"] = "seconds"
LIMIT_UNITS.update((limit, count.unit) for limit, count in COUNT_LIMITS.items())
SLOT_FIELDS: dict[Unit, str] = {"seconds": "time_s", "number": "count", "bytes": "bytes"}


def counts_hidden_by(kinds: tuple[Kind, ...]) -> tuple[str, ...]:
    return tuple(n for n, count in COUNTS.items() if (count.hidden_by or count.storage) in kinds)
