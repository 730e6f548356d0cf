"""Adds our wall and slot times to what pytest-benchmark saves, but not to its table or its gate."""

from collections.abc import Callable, Generator, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import pytest
from pytest_benchmark.stats import Metadata

from pytest_halprof.model.names import split_test_id
from pytest_halprof.model.results import Profile, Slot
from pytest_halprof.pytest_run.verdicts import Outcome
from pytest_halprof.reports.lines import buffer_names, direction_words, slot_words, title
from pytest_halprof.text import printable


class BenchmarkRows:
    def __init__(self, outcomes: Callable[[], Iterable[Outcome]]) -> None:
        self._outcomes = outcomes

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        theirs = session.config._benchmarksession  # type: ignore[attr-defined]
        if not theirs.benchmarks and any(outcome.profiles for outcome in self._outcomes()):
            # It saves nothing without a benchmark of its own, and skips one that has failed.
            theirs.benchmarks.append(_benchmark("halprof", "halprof", has_error=True))
        return (yield)

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_benchmark_generate_json(self, include_data: bool) -> Generator[None, Any, Any]:
        document = yield
        for outcome in self._outcomes():
            for profile in outcome.profiles:
                rows = () if profile.errors else _rows(profile, outcome)
                document["benchmarks"] += (row.as_dict(include_data=include_data) for row in rows)
        return document


def _rows(profile: Profile, outcome: Outcome) -> Iterator[Any]:
    test = printable(title(profile.id, profile.label))
    short, buffers = split_test_id(test)[1], buffer_names(profile.slots)
    for slot in (*reversed(profile.totals), *profile.slots):
        if slot.samples_s:
            name = printable(_name(slot, buffers))
            row = _benchmark(
                f"{short}: {name}",
                f"{test}: {name}",
                group=f"halprof {test}",
                param=outcome.param,
                params=outcome.params,
                extra_info={"halprof": _about(profile, slot)},
            )
            for seconds in slot.samples_s:
                row.update(seconds)
            yield row


def _name(slot: Slot, buffers: dict[Slot, str]) -> str:
    if slot in buffers:
        return f"{buffers[slot]} {direction_words(slot.kind)}"
    if slot.kind == "kernel" and slot.func:
        return f"kernel {slot.name} in {slot.func}"
    return slot_words(slot.kind, slot.name, slot.func_id)


def _about(profile: Profile, slot: Slot) -> dict[str, object]:
    fields = "kind", "count", "bytes", "time_verdict", "copies_verdict"
    return {"machine": profile.machine, **{field: getattr(slot, field) for field in fields}}


def _benchmark(name: str, fullname: str, **fields: object) -> Any:
    blank = dict.fromkeys(("group", "param", "params", "cprofile_stats", "has_error"))
    fixture = SimpleNamespace(name=name, fullname=fullname, **blank | {"extra_info": {}} | fields)
    return Metadata(fixture, iterations=1, options={"timer": "perf_counter"})
