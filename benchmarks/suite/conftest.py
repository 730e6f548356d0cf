"""The project that the benchmarks copy and gate. `planted.json` holds the slowdowns in its code."""

import json
from pathlib import Path

import pytest


def pytest_generate_tests(metafunc):
    params = [
        pytest.param(
            kind, id=name, marks=pytest.mark.halprof(tolerance=vars(kind).get("TOLERANCE"))
        )
        for name, kind in metafunc.module.KINDS.items()
    ]
    metafunc.parametrize("kind", params)


@pytest.fixture
def planted(kind):
    return json.loads(Path(__file__).with_name("planted.json").read_text()).get(kind.__name__, {})
