"""Reads what torch.profiler saw on the GPU from its trace."""

from collections import Counter
from typing import Any

RANGE = "halprof doctor"
"""The profiler waits for the device by itself, outside this range."""
COUNTS = (
    *("copies_to_device", "bytes_to_device", "copies_to_host", "bytes_to_host"),
    *("pageable_copies", "waits", "launches"),
)
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_DIRECTIONS = {"HtoD": "to_device", "DtoH": "to_host"}
_WAITS = ("cudaDeviceSynchronize", "cudaStreamSynchronize", "cudaEventSynchronize")

Events = list[dict[str, Any]]


def counts_in(events: Events) -> dict[str, int] | None:
    """None if it saw no device work, as where it is not allowed to."""
    if not (on_device := _on_device(events)):
        return None
    counts: Counter[str] = Counter()
    for event in on_device:
        kind = event["name"].split()[1] if event["cat"] == "gpu_memcpy" else ""
        if direction := _DIRECTIONS.get(kind):
            counts[f"copies_{direction}"] += 1
            counts[f"bytes_{direction}"] += event["args"]["bytes"]
            counts["pageable_copies"] += "Pageable" in event["name"]
        else:
            counts["launches"] += 1
    ours = next(e for e in events if (e.get("cat"), e["name"]) == ("user_annotation", RANGE))
    for event in events:
        if event["name"].startswith(_WAITS):
            counts["waits"] += ours["ts"] <= event["ts"] <= ours["ts"] + ours["dur"]
    return {name: counts[name] for name in COUNTS}


def durations_in(events: Events) -> list[float]:
    """In seconds, of each kernel and copy."""
    return [event["dur"] / 1e6 for event in _on_device(events)]


def _on_device(events: Events) -> Events:
    return [event for event in events if event.get("cat") in _ON_DEVICE]
