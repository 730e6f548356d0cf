"""Options, markers and the fixture. An ordinary pytest run imports nothing else of ours."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from argparse import Namespace

    from pytest_halprof.pytest_run.fixture import Halprof

_FIXTURE: pytest.StashKey[Halprof] = pytest.StashKey()
_VALUES = {
    "dir": ("DIR", "the folder of baselines (default: .halprof in the rootdir)"),
    "machine": ("NAME", "file times under this name, in place of the detected hardware"),
    "tolerance": ("PERCENT", "the slowdown that counts as a regression (default: 20%)"),
    "fail_on": (
        "LIST",
        "what fails a test: by default the counts, copy-time, func-time, wall and time-budgets; "
        "also missing, stale, inconclusive, empty, or none. +stale adds to the default, "
        "-wall takes from it, and plain names replace it",
    ),
    "json": ("FILE", "write the results to this file"),
    "markdown": ("FILE", "write a report for a pull request to this file"),
    "html": ("FILE", "write a page to this file"),
    "trace": ("FILE", "write a trace for Perfetto to this file"),
    "gpus": ("LIST", "give each pytest-xdist worker one of these GPUs, such as 0,1"),
}
_SWITCHES = {
    "strict": "also fail on a missing baseline, or when nothing was profiled",
    "counts_only": "gate only the counts, which need no quiet machine, and take no times",
    "copies_only": "the former name of counts-only, under which times are still taken and shown",
}
_ON_BY_DEFAULT = {
    "benchmark": "profile and gate the tests that use pytest-benchmark's fixture",
    "github": "on GitHub Actions, write the job summary and annotations",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("halprof", "GPU profiling")
    group.addoption(
        "--halprof", action="store_true", help="profile, check budgets, compare with the baseline"
    )
    group.addoption(
        "--halprof-update", action="store_true", help="record the baseline (implies --halprof)"
    )
    text = "also gate the counts of tests that do not use the fixture (implies --halprof)"
    group.addoption("--halprof-all", action="store_true", default=None, help=text)
    parser.addini("halprof_all", text, type="bool")
    # Flags default to None, or they would mask the ini keys.
    for name, (metavar, text) in _VALUES.items():
        group.addoption(_flag(name), metavar=metavar, default=None, help=text.replace("%", "%%"))
        parser.addini(f"halprof_{name}", text)
    for name, text in _SWITCHES.items():
        group.addoption(_flag(name), action="store_true", default=None, help=text)
        parser.addini(f"halprof_{name}", text, type="bool")
    for name, text in _ON_BY_DEFAULT.items():
        parser.addini(f"halprof_{name}", text, type="bool", default=True)
    text = "run CUDA code on the CPU, and gate only its counts"
    group.addoption("--halprof-virtual-gpu", action="store_true", help=text)
    parser.addini("halprof_virtual_gpu", text, type="bool")
    parser.addini("halprof_virtual_gpu_memory", "its memory (default: 16GiB)")
    parser.addini("halprof_virtual_gpu_capability", "its compute capability (default: 8.0)")
    parser.addini("halprof_modules", "more packages whose functions are funcs", type="args")


def _flag(name: str) -> str:
    return f"--halprof-{name.replace('_', '-')}"


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _start_virtual_gpu_if_asked(early_config, early_config.known_args_namespace)
    if _is_asked_for(early_config, early_config.known_args_namespace):
        from pytest_halprof.profiler.discovery import watch_for_libraries

        # A conftest file may import CuPy, and after that it is too late.
        early_config.add_cleanup(watch_for_libraries().stop)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "halprof(rounds, warmup_rounds, measure_for, tolerance, cold_cache, host_only, counted): "
        "the calls",
    )
    config.addinivalue_line("markers", "halprof_budget(...): the same as halprof.budget(...)")
    _start_virtual_gpu_if_asked(config, config.option)  # A remote worker knows only now.
    if _is_profiling(config):
        from pytest_halprof.pytest_run.start import start_run

        start_run(config)


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    if not _is_profiling(config) and not config.getoption("collectonly"):
        flags = [_flag(n) for n in (*_VALUES, *_SWITCHES) if config.getoption(f"halprof_{n}")]
        if flags:
            terminalreporter.line(f"halprof: {', '.join(flags)} had no effect without --halprof")


def _start_virtual_gpu_if_asked(config: pytest.Config, options: Namespace) -> None:
    try:
        is_asked = options.halprof_virtual_gpu or config.getini("halprof_virtual_gpu")
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"halprof_virtual_gpu has a wrong value: {error}") from None
    if is_asked or "pytest_halprof.virtual_gpu.preload" in sys.modules:
        from pytest_halprof.pytest_run.virtual_gpu import start_virtual_gpu

        start_virtual_gpu(config)


def _is_profiling(config: pytest.Config) -> bool:
    # A remote worker does not get the flags in PYTEST_ADDOPTS.
    return "halprof" in getattr(config, "workerinput", ()) or _is_asked_for(config, config.option)


def _is_asked_for(config: pytest.Config, options: Namespace) -> bool:
    if options.halprof or options.halprof_update or options.halprof_all:
        return True
    try:
        return bool(config.getini("halprof_all"))
    except (TypeError, ValueError):
        return True  # Reading the settings says what is wrong.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    if _FIXTURE in item.stash:
        item.stash[_FIXTURE]._close()
        del item.stash[_FIXTURE]


@pytest.fixture
def halprof(request: pytest.FixtureRequest) -> Halprof:
    """Profiles a callable under --halprof; otherwise just calls it."""
    from pytest_halprof.pytest_run.fixture import create_fixture

    fixture = request.node.stash[_FIXTURE] = create_fixture(request.node)
    return fixture
