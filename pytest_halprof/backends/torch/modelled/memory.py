"""The memory and the bytes of ops, as their tensors show them. Scratch memory is not seen."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any
from weakref import ref

from pytest_halprof.backend_api import Device
from pytest_halprof.backend_api.extended import ExtendedRecorder, OpName
from pytest_halprof.backends.torch.ops import op_label
from pytest_halprof.backends.torch.tensors import is_dense, tensors_in

__tracebackhide__ = True


class Memory:
    def __init__(self, recorder: ExtendedRecorder) -> None:
        self._recorder = recorder
        self._storages: dict[int, tuple[int, Callable[[], None], ref[Any]]] = {}

    def close(self) -> None:
        self._storages.clear()

    def note_bytes(self, device: Device, op: str, inputs: list[Any], result: Any) -> None:
        tensors = _on_device((*inputs, *_outputs(result)))
        name = _name(device, op, frozenset(tensor.dtype for tensor in tensors))
        self._recorder.op(name, 0, sum(tensor.nbytes for tensor in tensors))

    def note_results(self, inputs: list[Any], result: Any) -> None:
        given = {tensor.untyped_storage()._cdata for tensor in _on_device(inputs)}
        for storage in (tensor.untyped_storage() for tensor in _on_device(_outputs(result))):
            key, size = storage._cdata, storage.nbytes()
            known = self._storages.get(key)
            if known[0] != size if known else key not in given:  # Resized, or new.
                self._release(key)
                dropped = ref(storage, partial(self._release, key))
                self._storages[key] = size, self._recorder.allocate(size), dropped

    def _release(self, key: int, reference: object = None) -> None:
        if known := self._storages.pop(key, None):
            known[1]()


@cache
def _name(device: Device, op: str, dtypes: frozenset[Any]) -> OpName:
    return OpName(device, None, op_label(op, (str(t).removeprefix("torch.") for t in dtypes)))


def _outputs(result: Any) -> list[Any]:
    return tensors_in(result if type(result) is tuple else (result,))


def _on_device(tensors: Iterable[Any]) -> list[Any]:
    return [t for t in tensors if is_dense(t) and not (t.is_cpu or t.is_meta or t._is_zerotensor())]
