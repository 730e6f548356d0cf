"""We rely on PyTorch's internals, so an older one is not touched."""

import re

from pytest_halprof.backend_api import HookError

OLDEST = (2, 9)


def require_supported() -> None:
    import torch

    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST:
        raise HookError(
            f"PyTorch {torch.__version__} is too old for its modules, ops and copies to be seen, "
            f"or its device waited for. Install {OLDEST[0]}.{OLDEST[1]} or later."
        )
