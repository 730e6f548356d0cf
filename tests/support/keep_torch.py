"""pytester forgets the modules that a run imported. Many of PyTorch's cannot be loaded twice."""

import sys
from contextlib import suppress

import torch._dynamo  # noqa: F401
from _pytest.pytester import SysModulesSnapshot

import pytest_halprof.backends.torch.backend
import pytest_halprof.backends.torch.modelled.source

with suppress(ImportError):
    import pytest_halprof.backends.torch.at_runtime.source  # noqa: F401

_restore = SysModulesSnapshot.restore


def _restore_but_for_torch(snapshot):
    kept = {
        name: module
        for name, module in sys.modules.items()
        if name.startswith(("torch.", "triton"))
    }
    _restore(snapshot)
    sys.modules.update(kept)


SysModulesSnapshot.restore = _restore_but_for_torch
