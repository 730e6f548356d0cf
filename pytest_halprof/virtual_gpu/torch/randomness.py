"""Random numbers that follow the CUDA generator's seed and offset, though they are the CPU's."""

import threading
from typing import Any

import torch

_this_thread = threading.local()


def cuda_generator(given: Any) -> Any:
    if given is not None:
        return given
    torch.cuda.init()
    return torch.cuda.default_generators[torch._C._cuda_getDevice()]


def reseed(source: Any, salt: int = 0) -> None:
    """The op's own host code advances the offset."""
    generator().manual_seed(hash((source.initial_seed(), source.get_offset(), salt)) % (1 << 63))


def generator() -> Any:
    """Not the default one, whose numbers a GPU's ops leave alone."""
    if not hasattr(_this_thread, "generator"):
        _this_thread.generator = torch.Generator("cpu")
    return _this_thread.generator
