"""Follows the arrays that a call makes, and XLA's temporaries."""

import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, Generic, TypeVar

from pytest_halprof.backend_api import Recorder
from pytest_halprof.backends.jax.arrays import is_on_host, plain, shard_bytes
from pytest_halprof.backends.jax.programs import memory_needs

_T = TypeVar("_T")


class ByArray(Generic[_T]):
    """A value for each array, while it lives. Arrays cannot be hashed."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[object, _T]] = {}

    def __setitem__(self, array: Any, value: _T) -> None:
        entries, key = self._entries, id(array)
        entries[key] = weakref.ref(array, lambda _: entries.pop(key, None)), value

    def get(self, array: Any) -> _T | None:
        return self._entries.get(id(array), (None, None))[1]

    def pop(self, array: Any) -> _T | None:
        return self._entries.pop(id(array), (None, None))[1]

    def clear(self) -> None:
        self._entries.clear()


class _Block:
    """Memory on one device, in use until the last array that shares it has gone."""

    def __init__(self, release: Callable[[], None]) -> None:
        self._release: Callable[[], None] | None = release

    def take_over(self) -> "_Block":
        """The arrays that shared this one no longer hold the memory."""
        block = copy(self)
        self._release = None
        return block

    def release(self) -> None:
        release, self._release = self._release, None
        if release:
            release()

    __del__ = release


class Memory:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._blocks: ByArray[tuple[_Block, ...]] = ByArray()
        self._views: dict[int, tuple[weakref.ref[Any], list[weakref.ref[memoryview]]]] = {}

    def add(self, array: Any) -> None:
        if self._recorder.is_counting and not is_on_host(array):
            self.free_the_viewed()
            self._blocks[array] = tuple(
                map(_Block, map(self._recorder.allocate, shard_bytes(array)))
            )

    def share(self, arrays: Iterable[Any], alias: Any) -> None:
        if blocks := tuple(block for array in arrays for block in self._blocks.get(array) or ()):
            self._blocks[alias] = blocks

    def split(self, array: Any, shards: Sequence[Any]) -> None:
        """`shards` are its first ones, or all."""
        for shard, block in zip(shards, self._blocks.get(array) or (), strict=False):
            self._blocks[shard] = (block,)

    def note_view(self, array: Any, view: memoryview) -> None:
        if self._blocks.get(array):
            known = self._views.get(id(array))
            if not known or known[0]() is not array:
                known = self._views[id(array)] = weakref.ref(array), []
            known[1].append(weakref.ref(view))

    def free_the_viewed(self) -> None:
        """On the CPU, NumPy's view keeps an array alive. A copy from a GPU would not."""
        for key, (reference, views) in list(self._views.items()):
            array, unheld = reference(), object()
            views[:] = [view for view in views if view() is not None]
            # The view holds it, and so does Python's wrapper around the view.
            is_only_viewed = sys.getrefcount(array) - sys.getrefcount(unheld) <= 2 * len(views)
            if is_only_viewed:
                self._blocks.pop(array)
            if is_only_viewed or not views:
                self._views.pop(key, None)

    def free(self, array: Any) -> None:
        """Deleting an array deletes all that share its memory."""
        for block in self._blocks.pop(array) or ():
            block.release()

    def launch(self, program: Any, inputs: Iterable[Any], outputs: Iterable[Any]) -> None:
        """A result takes over the memory of a donated input of its size."""
        donated = defaultdict(list)
        for array in {id(each): each for each in map(plain, inputs) if each is not None}.values():
            if array.is_deleted():
                donated[shard_bytes(array)].append(self._blocks.pop(array) or ())
        for array in (each for each in map(plain, outputs) if each is not None):
            if not (donated and (lent := donated[shard_bytes(array)])):
                self.add(array)
            elif blocks := lent.pop():
                self._blocks[array] = tuple(block.take_over() for block in blocks)
        if self._recorder.is_counting and (size := memory_needs(program).temporary_bytes):
            self._recorder.allocate(size)()

    def close(self) -> None:
        self._blocks.clear()
