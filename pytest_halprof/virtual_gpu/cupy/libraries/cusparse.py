"""cuSPARSE: only enough for `cupyx.scipy` to be imported. All its work is refused."""

from typing import Any

from pytest_halprof.virtual_gpu.cupy.libraries.host import handles


def exports() -> dict[str, Any]:
    return {
        **handles("create", "destroy", "setStream"),
        **dict.fromkeys(("getVersion", "get_build_version"), lambda *handle: 12600),
        "CuSparseError": type("CuSparseError", (RuntimeError,), {}),
    }
