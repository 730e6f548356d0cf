"""What the copies' pattern suggests, whatever the baseline says."""

from collections.abc import Iterator
from itertools import islice

from pytest_halprof.model.measured import Event
from pytest_halprof.model.names import DIRECTIONS, UNNAMED
from pytest_halprof.model.results import Profile, Slot
from pytest_halprof.model.timeline import extent
from pytest_halprof.reports.lines import direction_words
from pytest_halprof.units import format_size, format_time

_MOST_OF_A_KIND = 2
_MANY, _TINY_BYTES = 10, 1024
# A stage may pad its data or change its type.
_MOST_GROWTH = 4


def advice(profile: Profile) -> Iterator[str]:
    yield from islice(_round_trips(profile), _MOST_OF_A_KIND)
    yield from islice(_tiny_copies(profile), _MOST_OF_A_KIND)


def _round_trips(profile: Profile) -> Iterator[str]:
    """Only buffers whose every upload is a round trip: in a loop, the first upload is not."""
    trips: dict[int, list[tuple[Event, Event] | None]] = {}
    last_copy: dict[int, Event] = {}
    for event in profile.timeline:
        if event.track != "copy":
            continue
        if profile.slots[event.slot].kind == "to_device":
            before = last_copy.get(event.thread)
            trip = (before, event) if before and _is_round_trip(before, event) else None
            trips.setdefault(event.slot, []).append(trip)
        last_copy[event.thread] = event
    for first, *others in trips.values():
        if first and all(others):
            yield _round_trip_words(profile, *first)


def _is_round_trip(download: Event, upload: Event) -> bool:
    small, large = sorted((download.bytes or 0, upload.bytes or 0))
    return upload.returns and 0 < large <= _MOST_GROWTH * small


def _round_trip_words(profile: Profile, download: Event, upload: Event) -> str:
    down, up = profile.slots[download.slot], profile.slots[upload.slot]
    stage = _stage_between(profile, download, upload)
    cost = (download.time_s or 0) + (upload.time_s or 0)
    # We see that the upload is new, but not what it was made from.
    is_same = up.name == down.name != UNNAMED
    return (
        f"{down.name} goes to the host{_at(down)} and {'' if is_same else f'{up.name} '}comes "
        f"straight back{_at(up)}, with only {stage} between. "
        f"{'Do' if is_same else f'If {up.name} is made from it, do'} "
        f"that work on the device to save both copies "
        f"({format_size(download.bytes or 0)}{f', {format_time(cost)}' if cost else ''})."
    )


def _stage_between(profile: Profile, download: Event, upload: Event) -> str:
    start, end = extent(download)[1], extent(upload)[0]
    between = [
        event
        for event in profile.timeline
        if (event.track, event.thread) == ("host", upload.thread)
        and start - 1e-9 <= extent(event)[0]
        and extent(event)[1] <= end + 1e-9
    ]
    gap = end - start
    longest = max(between, key=lambda event: event.time_s or 0, default=None)
    buffer = profile.slots[upload.slot]
    # A Halide buffer is named after the Func that computes it, which may be too quick to sample.
    if any(slot.kind == "func" and slot.name == buffer.name for slot in profile.slots):
        return f"the host stage {buffer.name}"
    if longest and (longest.time_s or 0) > max(gap / 4, 0):
        return f"the host stage {profile.slots[longest.slot].name}"
    return f"host code in {buffer.func}" if buffer.func else "host code"


def _at(slot: Slot) -> str:
    return f" at {slot.sites[0].file}:{slot.sites[0].line}" if len(slot.sites) == 1 else ""


def _tiny_copies(profile: Profile) -> Iterator[str]:
    for direction in DIRECTIONS:
        lines: dict[tuple[str, int], tuple[int, int]] = {}
        for site in (site for s in profile.slots if s.kind == direction for site in s.sites):
            count, size = lines.get((site.file, site.line), (0, 0))
            lines[site.file, site.line] = count + (site.count or 0), size + (site.bytes or 0)
        for (file, line), (count, size) in lines.items():
            if count >= _MANY and size <= count * _TINY_BYTES:
                remedy = (
                    "Each makes the host wait. Gather the values on the device and copy once."
                    if direction == "to_host"
                    else "Put the values into one array and copy once."
                )
                yield (
                    f"{file}:{line} makes {count:,} copies {direction_words(direction)} "
                    f"averaging {format_size(round(size / count))}. {remedy}"
                )
