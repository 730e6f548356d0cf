"""When each stream will be done, and the graph that is being captured."""

import ctypes
import time
from collections import Counter, defaultdict

import torch

WAIT, IS_CAPTURING, FOLLOW, BEGIN, END, REPLAY = range(6)
ALL, REFUSED = -1, -1

LOG = Counter()
"""How many waits and launches there have been."""

_done_at = defaultdict(float)
_captures = {}
_graphs = {}


def current():
    return torch.accelerator.current_stream().stream_id


def launch(seconds, compute):
    """Returns what `compute` does. A graph runs it again."""
    LOG["launches"] += 1
    if (stream := current()) in _captures:
        _captures[stream].append((seconds, compute))
    else:
        _done_at[stream] = max(_done_at[stream], time.perf_counter()) + seconds
    return compute()


def is_capturing():
    return current() in _captures


def wait(stream):
    LOG["waits"] += 1
    end = max(_done_at.values(), default=0) if stream == ALL else _done_at[stream]
    if (left := end - time.perf_counter()) > 0:
        time.sleep(left)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_longlong, ctypes.c_longlong)
def answer(request, stream, other):
    if request == IS_CAPTURING:
        return stream in _captures
    if request == WAIT:
        if stream in _captures or (stream == ALL and _captures):
            return REFUSED
        wait(stream)
    elif request == FOLLOW:
        _done_at[stream] = max(_done_at[stream], _done_at[other])
    elif request == BEGIN:
        _captures[stream] = _graphs[other] = []
    elif request == END:
        del _captures[stream]
    elif request == REPLAY:
        with torch._C._DisableTorchDispatch():
            for step in _graphs[other]:
                launch(*step)
    return 0
