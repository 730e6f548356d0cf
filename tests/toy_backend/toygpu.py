"""A device library that is just large enough to need a back end: its launches are asynchronous."""

import time
from collections import deque

SECONDS_PER_BYTE = 1e-6
sleep = time.sleep
_queue = deque()


class Array:
    def __init__(self, data):
        self.data = bytes(data)


def launch(name, seconds):
    _queue.append(seconds)


def synchronize():
    while _queue:
        sleep(_queue.popleft())


def to_device(host):
    array = Array(host)
    _copy(array)
    return array


def to_host(array):
    _copy(array)
    return bytearray(array.data)


def _copy(array):
    synchronize()
    sleep(len(array.data) * SECONDS_PER_BYTE)
