"""The table of counts. Budgets, baselines, checks and reports all follow from it."""

from typing import Literal, NamedTuple

from pytest_halprof.model.names import Direction

Unit = Literal["number", "bytes", "seconds"]


class Count(NamedTuple):
    name: str
    """Its key in results and baselines. Its budget is `max_<name>`."""
    unit: Unit
    check: str
    """The check that fails when it rises. It is on by default."""
    threshold: float = 0
    """The rise that still passes, as a fraction."""
    storage: Direction | Literal["total"] = "total"
    """Buffer by buffer, with the copies in that direction, or as one figure."""
    format: int = 1
    """The first baseline format that holds it."""
    remedy: str = ""


COUNTS = (
    Count("copies_to_device", "number", "copies", storage="to_device"),
    Count("bytes_to_device", "bytes", "copies", storage="to_device"),
    Count("copies_to_host", "number", "copies", storage="to_host"),
    Count("bytes_to_host", "bytes", "copies", storage="to_host"),
)

TALLIED = {count.name: count for count in COUNTS if count.storage == "total"}
"""Those that a back end reports with `Recorder.count`. The others come from its copies."""
COUNT_LIMITS = {f"max_{count.name}": count for count in COUNTS}
LIMIT_UNITS: dict[str, Unit] = {"max_time": "seconds", "max_count": "number", "max_bytes": "bytes"}
LIMIT_UNITS.update((limit, count.unit) for limit, count in COUNT_LIMITS.items())
SLOT_FIELDS: dict[Unit, str] = {"seconds": "time_s", "number": "count", "bytes": "bytes"}
