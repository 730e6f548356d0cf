"""We rely on PyTorch's internals, so an older one is not touched."""

import re

from pytest_halprof.backend_api import HookError

_OLDEST, _OLDEST_MODELLED = (2, 6), (2, 9)


def release() -> tuple[int, ...]:
    import torch

    return tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))


def require_supported() -> None:
    _require(_OLDEST, "its modules, ops and copies to be seen, or its device waited for")


def require_model(obstacle: str | None) -> None:
    """An older one compiles code again under a dispatch mode, or does not compile it at all."""
    reason = f", which cannot be done here ({obstacle})" if obstacle else ""
    _require(_OLDEST_MODELLED, f"its ops to be seen other than at the CUDA runtime{reason}")


def _require(oldest: tuple[int, int], purpose: str) -> None:
    import torch

    if release() < oldest:
        raise HookError(
            f"PyTorch {torch.__version__} is too old for {purpose}. "
            f"Install {oldest[0]}.{oldest[1]} or later."
        )
