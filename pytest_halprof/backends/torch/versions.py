"""Leaves an older PyTorch alone. We rely on its internals, and must not change how it runs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_halprof.backends.protocol import Backend, Variables

OLDEST = (2, 13)
MODULE_CALL = "torch.nn.modules.module", "Module._call_impl"


def is_supported() -> bool:
    import torch

    return tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) >= OLDEST


class Outdated(Backend):
    """Only a warning, since the user's own funcs can be timed as for any other library."""

    @staticmethod
    def reason() -> str:
        import torch

        return (
            f"PyTorch {torch.__version__} is too old for its modules, ops and copies to be seen, "
            f"or its device waited for. Install {OLDEST[0]}.{OLDEST[1]} or later."
        )

    def attach(self) -> None:
        self._sink.watch(*MODULE_CALL, self._warn)

    @contextmanager
    def _warn(self, variables: Variables) -> Iterator[None]:
        self._sink.warn(self.reason())
        yield
