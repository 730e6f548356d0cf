"""Small programs whose copies, waits and launches are easy to get wrong."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

_SMALL, _LARGE = 2**20, 2**24
"""Lengths in float32: a kernel of a few microseconds, and one of tens or hundreds."""


class Program(NamedTuple):
    name: str
    run: Callable[[], object]
    has_plain_launches: bool = True
    """False where a CUDA library or the GPU's size decides how many kernels there are."""


class Library(NamedTuple):
    device: str
    counted: list[Program]
    timed: Callable[[], list[Program]]
    """Each is one kernel or copy, and does not wait. The last is the longest."""
    synchronize: Callable[[], object]
    record_event: Callable[[], Any]
    milliseconds: Callable[[Any, Any], float]


def of_torch() -> Library | None:
    import torch

    if torch.version.hip or not torch.cuda.is_available():
        return None

    def record_event() -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def timed() -> list[Program]:
        small, large = (torch.ones(length, device="cuda") for length in (_SMALL, _LARGE))
        pinned = torch.ones(_SMALL).pin_memory()
        return [
            Program("a kernel on 4 MiB", small.neg_),
            Program("an upload of 4 MiB", partial(small.copy_, pinned, non_blocking=True)),
            Program("a kernel on 64 MiB", large.neg_),
        ]

    counted, synchronize = list(_torch_programs(torch)), torch.cuda.synchronize
    elapsed = torch.cuda.Event.elapsed_time
    return Library(torch.cuda.get_device_name(), counted, timed, synchronize, record_event, elapsed)


def _torch_programs(torch: Any) -> Iterator[Program]:
    host = torch.arange(1.0, 257.0)
    pinned, x, fill = host.pin_memory(), host.cuda(), torch.zeros((), device="cuda")
    mask, weights = x > 100, torch.ones(8, device="cuda", requires_grad=True)
    model = torch.nn.Sequential(torch.nn.Linear(256, 8), torch.nn.ReLU()).cuda()
    optimizer, worker = torch.optim.AdamW(model.parameters()), ThreadPoolExecutor(1)

    def asynchronous() -> None:
        pinned.copy_(pinned.to("cuda", non_blocking=True).abs(), non_blocking=True)
        torch.cuda.synchronize()

    def train() -> None:
        optimizer.zero_grad()
        (loss := model(host.cuda()).sum()).backward()
        optimizer.step()
        loss.item()

    yield Program("there and back", lambda: (host.cuda() * 2).cpu())
    yield Program("the same, pinned", asynchronous)
    yield Program("item() on a thread", lambda: worker.submit(x[0].item).result())
    yield Program("masked_fill by a tensor", lambda: x.masked_fill(mask, fill))
    yield Program("x[mask]", lambda: x[mask], False)
    yield Program("unique", x.unique, False)
    yield Program("prod's gradient", lambda: torch.autograd.grad(weights.prod(), weights), False)
    yield Program("a training step", train, False)


def of_cupy() -> Library | None:
    import cupy
    import numpy

    try:
        name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    except cupy.cuda.runtime.CUDARuntimeError:
        return None

    def record_event() -> Any:
        return cupy.cuda.get_current_stream().record()

    def timed() -> list[Program]:
        small, large = (cupy.ones(length, numpy.float32) for length in (_SMALL, _LARGE))
        return [
            Program("a kernel on 4 MiB", partial(cupy.negative, small, small)),
            Program("a kernel on 64 MiB", partial(cupy.negative, large, large)),
        ]

    host = numpy.arange(256, dtype=numpy.float32)
    x = cupy.asarray(host)
    counted = [
        Program("there and back", lambda: (cupy.asarray(host) * 2).get()),
        Program("float()", lambda: float(x[0])),
        Program("a list as an index", lambda: x[[1, 2, 3]]),
    ]
    synchronize = cupy.cuda.Device().synchronize
    return Library(name, counted, timed, synchronize, record_event, cupy.cuda.get_elapsed_time)


LIBRARIES = {"torch": of_torch, "cupy": of_cupy}
