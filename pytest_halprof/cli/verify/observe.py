"""Runs the programs of one library, in a process of its own, and writes down what each tool saw."""

import json
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import msgspec

from pytest_halprof.cli.verify import trace
from pytest_halprof.cli.verify.programs import LIBRARIES, Library, Program
from pytest_halprof.model.measured import Measured
from pytest_halprof.profiler.discovery import watch_for_libraries
from pytest_halprof.runner.measurement import Measurement
from pytest_halprof.runner.plan import Plan
from pytest_halprof.runner.workload import Workload

OURS, PROFILER, EVENTS = "halprof", "torch.profiler", "CUDA events"
_REPEATS = 20


class Observed(msgspec.Struct):
    """Its figures are by program, then by tool. A tool that is not installed has no entry."""

    device: str
    counts: dict[str, dict[str, dict[str, int | None]]] = {}
    seconds: dict[str, dict[str, float | None]] = {}


def observe(library: Library, is_virtual: bool) -> Observed:
    """torch.profiler comes last, since launches stay slower once it has run."""
    observed = Observed(library.device)
    timed = [] if is_virtual else library.timed()
    for program in library.counted:
        counts = _measure(program, Plan(takes_times=False, stored_calls=5)).counts
        observed.counts[program.name] = {OURS: _comparable(program, counts)}
    for program in timed:
        slots = _measure(program, Plan(rounds=_REPEATS)).slots
        ours = next((slot.time_s for slot in slots if slot.kind != "func"), None)
        observed.seconds[program.name] = {OURS: ours, EVENTS: _by_events(library, program, timed)}
    if is_virtual or not _has_torch_profiler():
        return observed
    for program in library.counted:
        seen = trace.counts_in(_profile(library, program.run, 1)) or dict.fromkeys(trace.COUNTS)
        observed.counts[program.name][PROFILER] = _comparable(program, {**seen})
    for program in timed:
        durations = trace.durations_in(_profile(library, program.run, _REPEATS))
        observed.seconds[program.name][PROFILER] = median(durations) if durations else None
    return observed


def _measure(program: Program, plan: Plan) -> Measured:
    with Measurement(Workload(program.run), plan, Path(__file__), calibrates=False) as running:
        measured = running.sample()
    if measured.errors:
        sys.exit(measured.errors[0])
    return measured


def _comparable(program: Program, counts: dict[str, int | None]) -> dict[str, int | None]:
    names = (name for name in trace.COUNTS if name != "launches" or program.has_plain_launches)
    return {name: counts[name] for name in names}


def _by_events(library: Library, program: Program, timed: list[Program]) -> float:
    """Back to back, and queued behind longer work, so that the GPU never waits for the host."""
    for _ in range(2 * _REPEATS):
        timed[-1].run()
    start = library.record_event()
    for _ in range(_REPEATS):
        program.run()
    end = library.record_event()
    library.synchronize()
    return library.milliseconds(start, end) / 1e3 / _REPEATS


def _has_torch_profiler() -> bool:
    return bool(find_spec("torch") and import_module("torch").cuda.is_available())


def _profile(library: Library, run: Callable[[], object], repeats: int) -> trace.Events:
    from torch.profiler import ProfilerActivity, profile, record_function

    library.synchronize()
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        with record_function(trace.RANGE):
            for _ in range(repeats):
                run()
        library.synchronize()
    with TemporaryDirectory() as folder:
        profiler.export_chrome_trace(str(file := Path(folder, "trace.json")))
        events: trace.Events = json.loads(file.read_bytes())["traceEvents"]
    return events


if __name__ == "__main__":
    name, gpu, output = sys.argv[1:]
    if gpu == "virtual":
        import_module("pytest_halprof.virtual_gpu.preload")
    watch_for_libraries()
    found = LIBRARIES[name]()
    Path(output).write_bytes(msgspec.json.encode(found and observe(found, gpu == "virtual")))
