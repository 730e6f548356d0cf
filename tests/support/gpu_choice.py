"""Whether the tests are to use a GPU, as under `make test-gpu`."""

import os

_CHOICE = os.environ.get("HALPROF_TEST_GPU")
IS_REHEARSAL = _CHOICE == "virtual"
"""The tests for a GPU run on the virtual one, with less work."""
ON_GPU = _CHOICE == "1" or IS_REHEARSAL
