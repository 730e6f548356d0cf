"""The functions that are forwarded, and where their arguments are."""

import re
from enum import IntEnum
from typing import NamedTuple


class Kind(IntEnum):
    """Mirrored in native/calls.h."""

    LAUNCH = 0
    COPY = 1
    WAIT = 2
    ALLOCATION = 3
    BEGIN_CAPTURE = 4
    END_CAPTURE = 5
    LOOKUP = 6
    LOAD = 7


class Function(NamedTuple):
    """Positions count the registers and stack slots of integers, so a `dim3` takes two."""

    kind: Kind
    stream: int = -1
    destination: int = -1
    source: int = -1
    size: int = -1
    rows: int = -1
    direction: int = -1


_COPY = Function(Kind.COPY, destination=0, source=1, size=2, direction=3)
_COPY_2D = Function(Kind.COPY, destination=0, source=2, size=4, rows=5, direction=6)
_LAUNCH = Function(Kind.LAUNCH)

DRIVER_LAUNCHES = {
    "cuLaunchKernel": Function(Kind.LAUNCH, stream=8),
    "cuLaunchCooperativeKernel": Function(Kind.LAUNCH, stream=8),
    "cuLaunchKernelEx": _LAUNCH,
}
"""These are often looked up as they are needed, and kept in a variable."""
_FUNCTIONS = {
    **DRIVER_LAUNCHES,
    "cudaLaunchKernel": Function(Kind.LAUNCH, stream=7),
    "cudaLaunchCooperativeKernel": Function(Kind.LAUNCH, stream=7),
    "cudaLaunchKernelExC": _LAUNCH,
    "cudaGraphLaunch": Function(Kind.LAUNCH, stream=1),
    "cudaMemset": _LAUNCH,
    "cudaMemsetAsync": Function(Kind.LAUNCH, stream=3),
    "cudaMemset2D": _LAUNCH,
    "cudaMemset2DAsync": Function(Kind.LAUNCH, stream=5),
    "cudaMemcpyPeer": _LAUNCH,
    "cudaMemcpyPeerAsync": Function(Kind.LAUNCH, stream=5),
    "cudaMemcpy": _COPY,
    "cudaMemcpyAsync": _COPY._replace(stream=4),
    "cudaMemcpy2D": _COPY_2D,
    "cudaMemcpy2DAsync": _COPY_2D._replace(stream=7),
    "cudaDeviceSynchronize": Function(Kind.WAIT),
    "cudaEventSynchronize": Function(Kind.WAIT),
    "cudaStreamSynchronize": Function(Kind.WAIT, stream=0),
    **dict.fromkeys(
        ("cudaMalloc", "cudaMallocAsync", "cudaMallocManaged", "cudaMallocFromPoolAsync"),
        Function(Kind.ALLOCATION),
    ),
    "cudaStreamBeginCapture": Function(Kind.BEGIN_CAPTURE),
    "cudaStreamBeginCaptureToGraph": Function(Kind.BEGIN_CAPTURE),
    "cudaStreamEndCapture": Function(Kind.END_CAPTURE),
}
PREFIXES = "cu", "__cuda", "nccl"

_DECORATION = re.compile(r"^__|_pt(sz|ds)$")
_LIBRARY_CALL = re.compile(
    r"(cublas|cudnn|cufft|cusolver|cusparse|curandGenerate)[A-Z]?\w*"
    r"|nccl(All(Gather|Reduce|toAll)|Bcast|Broadcast|Gather|Recv|Reduce(Scatter)?|Scatter|Send)"
)
_PREPARATION = re.compile(
    r"Create|[Dd]estroy|Set|Get|Init|Check|Descr|Finalize|Find|Plan|Size|workEstimation"
)


def function_named(symbol: str) -> Function | None:
    """A call of cuBLAS and its kind is one launch: their own kernels are not seen."""
    if _LIBRARY_CALL.fullmatch(symbol):
        return None if _PREPARATION.search(symbol) else _LAUNCH
    return _FUNCTIONS.get(_DECORATION.sub("", symbol))
