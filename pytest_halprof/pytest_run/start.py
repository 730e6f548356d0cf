"""Registers the plugins that a profiling run needs in this process."""

import pytest

from pytest_halprof.errors import HookError, UsageError
from pytest_halprof.profiler.discovery import require_all_loaded, watch_for_libraries
from pytest_halprof.pytest_run.gpu_lock import GpuLock
from pytest_halprof.pytest_run.item_profiler import RunContext
from pytest_halprof.pytest_run.progress import Progress
from pytest_halprof.pytest_run.ranks import Ranks
from pytest_halprof.pytest_run.run import Run
from pytest_halprof.pytest_run.settings import Settings, read_settings
from pytest_halprof.pytest_run.verdicts import Verdicts
from pytest_halprof.pytest_run.workers import WORKER_INPUT, Controller, read_worker_input
from pytest_halprof.runner.stopping import Stopping
from pytest_halprof.storage.store import Store
from pytest_halprof.text import printable


def start_run(config: pytest.Config) -> None:
    try:
        require_all_loaded()
        settings, store, lock = _settings(config)
    except (UsageError, HookError) as error:
        raise pytest.UsageError(printable(str(error))) from None
    register = config.pluginmanager.register
    has_benchmarks = hasattr(config.option, "benchmark_autosave")
    gates_benchmarks = has_benchmarks and settings.gates_benchmarks
    fixtures = {"halprof", *["benchmark"] * gates_benchmarks}
    context = RunContext(settings, store, Stopping(settings.policy), lock, Progress(config))
    ranks = None if settings.rank is None else Ranks(settings.rank)
    if ranks:
        register(ranks, "halprof-ranks")
    register(Verdicts(context, fixtures, ranks), "halprof-verdicts")
    if gates_benchmarks:
        from pytest_halprof.pytest_run.benchmark_fixture import BenchmarkGate

        register(BenchmarkGate(), "halprof-benchmark-gate")
    only_lists = config.getoption("collectonly") or config.getoption("setuponly", False)
    if hasattr(config, "workerinput") or only_lists:
        return
    register(run := Run(settings, store, ranks), "halprof-run")
    register(Controller(settings, store), "halprof-controller")
    if has_benchmarks:
        from pytest_halprof.pytest_run.benchmark_rows import BenchmarkRows

        register(BenchmarkRows(run.outcomes), "halprof-benchmark-rows")


def _settings(config: pytest.Config) -> tuple[Settings, Store, GpuLock]:
    if given := getattr(config, "workerinput", {}).get(WORKER_INPUT):
        if not any(map(config.getoption, ("halprof", "halprof_update", "halprof_all"))):
            config.add_cleanup(watch_for_libraries().stop)
        return read_worker_input(config, given)
    settings = read_settings(config)
    settings.reports.check(settings.folder)
    return settings, Store(settings.folder), GpuLock(None)
