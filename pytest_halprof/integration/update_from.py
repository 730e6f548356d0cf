"""The plugin behind `halprof update --from`. It loads the project's settings, and no code."""

from pathlib import Path

import pytest

from pytest_halprof.cli.accept_results import accept_results
from pytest_halprof.cli.output import complain, emit
from pytest_halprof.errors import HalprofError
from pytest_halprof.gate.store import Store
from pytest_halprof.integration.settings import read_settings
from pytest_halprof.reports.lines import as_text


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--accept-results", action="append", help="set by `halprof update --from`")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> None:
    """`addopts` may hold options of a conftest file, or of a plugin that only CI has."""
    unknown = parser.parse_known_and_unknown_args(args)[1]
    args[:] = [argument for argument in args if argument not in unknown]


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int:
    paths = list(map(Path, config.getoption("accept_results")))
    try:
        settings = read_settings(config)
        lines, status = accept_results(paths, Store(settings.folder), settings.policy)
    except HalprofError as error:
        return complain(error)
    emit(as_text(lines))
    return status
