"""Runs a test's body once more, with fresh fixtures, inside its one call phase.

pytest has no public way to do that. Unlike a second protocol, this leaves one set of reports, and
works beside the plugins that replace the protocol.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import pytest

__tracebackhide__ = True

_OUTCOMES = Exception, BaseExceptionGroup, pytest.fail.Exception, pytest.skip.Exception


def has_hidden_failure(item: pytest.Item) -> bool:
    """A unittest case does not raise its failure or its skip, but leaves it on the item."""
    return bool(getattr(item, "_excinfo", None))


def run_again(
    item: pytest.Item, around_body: Callable[[], AbstractContextManager[object]]
) -> BaseException | None:
    """Returns what it raised. The first run's outcome stands, whatever this one's is."""
    if not isinstance(item, pytest.Function):
        return None
    state: Any = item.session._setupstate
    if "caplog" in item.funcargs:  # Its records belong to the phase, not to the fixture.
        item.funcargs["caplog"].clear()  # type: ignore[attr-defined]
    # A teardown may look for the call's report. A real fault shows again in the last one.
    with suppress(*_OUTCOMES):
        state.teardown_exact(item.parent)
    if vars(item).pop("_instance", None) is not None:
        item._obj = None
    item._initrequest()
    try:
        with _unreported(item):
            state.setup(item)
            with around_body():
                item.runtest()
    except _OUTCOMES as error:
        return error
    finally:
        hidden = vars(item).pop("_excinfo", None)
    return hidden[0].value if hidden else None


class _WithoutReports:
    def __init__(self, hooks: object) -> None:
        self._hooks = hooks

    def __getattr__(self, name: str) -> Any:
        is_muted = name in ("pytest_runtest_logreport", "pytest_exception_interact")
        return (lambda **arguments: []) if is_muted else getattr(self._hooks, name)


@contextmanager
def _unreported(item: pytest.Item) -> Iterator[None]:
    """Subtests and pytest-benchmark report from inside the body."""
    benchmarks = getattr(getattr(item.config, "_benchmarksession", None), "benchmarks", [])
    earlier, hooks_of = len(benchmarks), item.session.gethookproxy
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(item.session), "gethookproxy", lambda p: _WithoutReports(hooks_of(p)))
        try:
            yield
        finally:
            del benchmarks[earlier:]
