"""Starts the virtual GPU for a run of pytest, and lists what it could not compute."""

from collections.abc import Generator

import pytest

from pytest_halprof.errors import UsageError, VirtualGpuError
from pytest_halprof.text import printable
from pytest_halprof.units import format_size
from pytest_halprof.virtual_gpu import refusals, runtime, start

__tracebackhide__ = True

_PLUGIN = "halprof-virtual-gpu"
_REFUSED = "halprof_refused"
_MOST_TESTS_NAMED = 3
_SETTERS = {
    "halprof_virtual_gpu_memory": start.set_memory,
    "halprof_virtual_gpu_capability": start.set_capability,
}


def start_virtual_gpu(config: pytest.Config) -> None:
    if config.pluginmanager.has_plugin(_PLUGIN):
        return
    try:
        if not start.is_installed():
            start.install()
            start.require_a_library()
        for key, setter in _SETTERS.items():
            if value := _ini(config, key):
                setter(value, key)
    except (UsageError, VirtualGpuError) as error:
        raise pytest.UsageError(printable(str(error))) from None
    config.pluginmanager.register(_Refusals(), _PLUGIN)


def _ini(config: pytest.Config, key: str) -> object:
    try:
        return config.getini(key)
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise UsageError(f"{key} has a wrong value: {error}. Put it in quotes.") from None


class _Refusals:
    def __init__(self) -> None:
        self._tests: dict[str, dict[str, None]] = {}

    def pytest_report_header(self) -> str:
        device = runtime.settings()
        size, capability = format_size(device.memory), f"{device.major}.{device.minor}"
        return f"halprof: CUDA is a virtual GPU, with {size} and compute capability {capability}"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            yield
        finally:
            refusals.raise_if_untold()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, object, object]:
        report = yield
        if refused := refusals.take():
            setattr(report, _REFUSED, refused)  # So it reaches xdist's controller.
        return report

    pytest_make_collect_report = pytest_runtest_makereport

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        for what in getattr(report, _REFUSED, ()):
            self._tests.setdefault(what, {})[report.nodeid] = None

    pytest_collectreport = pytest_runtest_logreport

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._tests:
            return
        terminalreporter.section("what the virtual GPU could not run", yellow=True)
        for what, tests in sorted(self._tests.items()):
            more = len(tests) - _MOST_TESTS_NAMED
            named = ", ".join(sorted(tests)[:_MOST_TESTS_NAMED]) + f" and {more} more" * (more > 0)
            terminalreporter.line(printable(f"{what}: in {named}"))
