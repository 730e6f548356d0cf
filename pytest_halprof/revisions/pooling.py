"""Joins the profiles of one test from several processes, each as a pass."""

from collections.abc import Iterable, Sequence
from itertools import chain
from math import hypot
from statistics import median
from typing import Any

from msgspec.structs import astuple, replace

from pytest_halprof.checks.evaluate import as_measured, evaluate_again
from pytest_halprof.checks.policy import Policy
from pytest_halprof.model.baseline import Entry
from pytest_halprof.model.measured import (
    Calibration,
    Measured,
    MeasuredSlot,
    Node,
    SlotKey,
    has_no_wall_time,
    warning_fields,
    warnings_of,
)
from pytest_halprof.model.results import Profile

_Path = tuple[SlotKey, ...]


def evaluate_runs(
    runs: Sequence[Profile], entries: Sequence[Entry], policy: Policy, **fields: Any
) -> Profile:
    """A run in which the test failed gives the slots and the budgets. `fields` replace its own."""
    shown = next((run for run in runs if not run.test_passed), runs[0])
    pooled = pool(list(map(as_measured, runs)), replace(as_measured(shown), **fields))
    return evaluate_again(shown, entries, policy, pooled)


def pool(profiles: Sequence[Measured], first: Measured) -> Measured:
    """The slots and counts are those of `first`. Where another lacks one, that had no time."""
    if has_no_wall_time(first):
        return first
    profiles = [profile for profile in profiles if not profile.is_throttled] or profiles
    by_key = [{slot.key: slot for slot in (*p.slots, *p.totals)} for p in profiles]
    by_path = [_by_path(profile) for profile in profiles]
    lengths = [profile.rounds for profile in profiles]

    def slots(firsts: Iterable[MeasuredSlot]) -> tuple[MeasuredSlot, ...]:
        return tuple(_slot([known.get(s.key) for known in by_key], s, lengths) for s in firsts)

    totals = slots(first.totals)
    jitters = [p.sync_jitter_s for p in profiles if p.sync_jitter_s is not None]
    empty = [p.empty_kernel_s for p in profiles if p.empty_kernel_s is not None]
    return replace(
        first,
        empty_kernel_s=median(empty) if empty else None,
        rounds=sum(lengths),
        passes=tuple(lengths),
        is_throttled=profiles[0].is_throttled,
        first_call_s=min((p.first_call_s for p in profiles if p.first_call_s), default=None),
        wall_s=totals[-1].time_s,
        synced_s=median(profile.synced_s or 0 for profile in profiles),
        reference=_calibration([profile.reference for profile in profiles]),
        wall_reference=_calibration([profile.wall_reference for profile in profiles]),
        sync_jitter_s=median(jitters) if jitters else None,
        slots=slots(first.slots),
        totals=totals,
        tree=tuple(
            _node([known.get(path) for known in by_path], node, lengths)
            for path, node in _by_path(first).items()
        ),
        unwatched=tuple(sorted({name for p in profiles for name in p.unwatched})),
        errors=tuple(dict.fromkeys(error for p in profiles for error in p.errors)),
        **warning_fields({text: c for p in profiles for text, c in warnings_of(p).items()}),
    )


def _slot(
    parts: list[MeasuredSlot | None], first: MeasuredSlot, lengths: list[int]
) -> MeasuredSlot:
    present = [part for part in parts if part is not None]
    is_timed = all(part.samples_s for part in present)
    samples = _joined(parts, "samples_s", lengths) if is_timed else ()
    faults = _joined(parts, "page_faults", lengths) if is_timed else ()
    on_device = [part.device_s for part in present if part.device_s is not None]
    return replace(
        first,
        time_s=median(samples) if samples else None,
        clock="device" if all(part.clock == "device" for part in present) else "host",
        sampling_error_s=hypot(*(p.sampling_error_s or 0 for p in present)) / len(present) or None,
        device_s=median(on_device) if on_device else None,
        samples_s=samples,
        page_faults=faults if any(faults) else (),
    )


def _node(parts: list[Node | None], first: Node, lengths: list[int]) -> Node:
    is_timed = all(part is None or part.samples_s for part in parts)
    return replace(first, samples_s=_joined(parts, "samples_s", lengths) if is_timed else None)


def _joined(
    parts: Sequence[MeasuredSlot | Node | None], field: str, lengths: list[int]
) -> tuple[Any, ...]:
    """A part of one value had it in every round."""
    series = (getattr(part, field, None) or (0,) for part in parts)
    return tuple(
        values[index % len(values)]
        for values, length in zip(series, lengths, strict=True)
        for index in range(length)
    )


def _calibration(parts: list[Calibration | None]) -> Calibration | None:
    columns = zip(*(astuple(part or Calibration()) for part in parts), strict=True)
    joined = [tuple(chain(*column)) if all(column) else () for column in columns]
    return Calibration(*joined) if any(joined) else None


def _by_path(profile: Measured) -> dict[_Path, Node]:
    paths: list[_Path] = []
    for node in profile.tree:
        above = () if node.parent is None else paths[node.parent]
        paths.append((*above, profile.slots[node.slot].key))
    return dict(zip(paths, profile.tree, strict=True))
