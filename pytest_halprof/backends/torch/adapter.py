"""What the rest of the package may use of the PyTorch back end."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from pytest_halprof.backend_api import Backend, HookError, MemoryRange, SelfTest
from pytest_halprof.backend_api.extended import ExtendedRecorder
from pytest_halprof.backends.torch.versions import require_supported

_LENGTH = 1024


def create(recorder: ExtendedRecorder) -> Backend:
    require_supported()
    from pytest_halprof.backends.torch.backend import TorchBackend

    return TorchBackend(recorder)


def memory_of(value: Any) -> MemoryRange | None:
    # getattr, because this may run while PyTorch is still being imported.
    if not issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ())):
        return None
    from pytest_halprof.backends.torch.tensors import tensor_range

    return tensor_range(value)


def self_tests() -> Iterator[SelfTest]:
    try:
        require_supported()
    except HookError as error:
        sys.exit(str(error))
    import torch

    from pytest_halprof.backends.torch.accelerator import describe

    for index in range(torch.accelerator.device_count()):
        device = torch.device(torch.accelerator.current_accelerator().type, index)
        name = f"{describe(device).name} (torch {torch.__version__})"
        yield SelfTest(name, 4 * _LENGTH, partial(_double, device))


def _double(device: Any) -> None:
    import torch

    numbers = torch.arange(_LENGTH, dtype=torch.int32)
    if not torch.equal((numbers.to(device) * 2).cpu(), 2 * numbers):
        raise RuntimeError("a test kernel gave wrong results")
