"""Runs a test's body once more, with fresh fixtures, inside its one call phase.

pytest has no public way to do that. Unlike a second protocol, this leaves one set of reports, and
works beside the plugins that replace the protocol.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

import pytest

__tracebackhide__ = True


def has_hidden_failure(item: pytest.Item) -> bool:
    """A unittest case does not raise its failure or its skip, but leaves it on the item."""
    return bool(getattr(item, "_excinfo", None))


def run_again(item: pytest.Item, around_body: Callable[[], AbstractContextManager[object]]) -> None:
    """The first run's outcome stands, whatever this one's is."""
    if not isinstance(item, pytest.Function):
        return
    state: Any = item.session._setupstate
    benchmarks = getattr(getattr(item.config, "_benchmarksession", None), "benchmarks", [])
    earlier = len(benchmarks)
    if "caplog" in item.funcargs:  # Its records belong to the phase, not to the fixture.
        item.funcargs["caplog"].clear()  # type: ignore[attr-defined]
    state.teardown_exact(item.parent)
    if vars(item).pop("_instance", None) is not None:
        item._obj = None
    item._initrequest()
    with suppress(Exception, pytest.fail.Exception, pytest.skip.Exception):
        state.setup(item)
        with around_body():
            item.runtest()
    vars(item).pop("_excinfo", None)
    del benchmarks[earlier:]
