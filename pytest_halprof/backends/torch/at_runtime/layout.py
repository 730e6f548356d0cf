"""Finds where this build of PyTorch keeps what the observer reads, by looking at known values."""

import ctypes
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import c_bool, c_double, c_uint8, c_uint64, c_void_p
from functools import cache
from threading import get_ident
from typing import Any, NamedTuple

import torch

from pytest_halprof.backends.torch.at_runtime import _observer
from pytest_halprof.backends.torch.compiler import hide_from_compiler

_KEY = torch._C.DispatchKey
_WRAPPERS = "Python FuncTorchBatched FuncTorchGradWrapper Functionalize ZeroTensor"
_VALUE_BYTES, _FIRST_MEMBER, _TENSOR_TAG = 16, 16, 1
_RECORD_WORDS, _TENSOR_WORDS = 48, 22
_FUNCTIONS = {
    "name": "_ZNK2at14RecordFunction4nameEv",
    "overload_name": "_ZNK2at14RecordFunction13overload_nameEv",
    "input_count": "_ZNK2at14RecordFunction10num_inputsEv",
    "output_count": "_ZNK2at14RecordFunction11num_outputsEv",
    "is_key_included": "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
    "is_key_excluded": "_ZN3c104impl28tls_is_dispatch_key_excludedENS_11DispatchKeyE",
}
_NUMBERS = """inputs outputs list_tag device_tag numel keys cuda_bit dense_bit wrapper_bits
    python_key autocast_key"""


class Layout(ctypes.Structure):
    """Mirrored in observer/observer.h."""

    _fields_ = (
        *((name, c_uint64) for name in _NUMBERS.split()),
        *((name, c_void_p) for name in _FUNCTIONS),
        ("item_sizes", c_uint8 * 64),
    )


class _Callback(ctypes.Structure):
    """at::RecordFunctionCallback. The first of its scopes is that of ops."""

    _fields_ = (
        *(("start", c_void_p), ("end", c_void_p), ("sampling", c_double)),
        *(("scopes", c_bool * 10), ("needs_inputs", c_bool), ("needs_outputs", c_bool)),
        ("needs_ids", c_bool),
    )


class _Seen(NamedTuple):
    at_start: list[int]
    at_end: list[int]


@cache
def helper() -> ctypes.CDLL:
    return ctypes.CDLL(_observer.__file__)


@cache
def _pytorch() -> ctypes.CDLL:
    """Finds the symbols of the libraries that it depends on, too."""
    return ctypes.CDLL(torch._C.__file__)


def address(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


@contextmanager
def observing() -> Iterator[None]:
    """The observer is called for the ops of every thread."""
    add = _pytorch()["_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE"]
    add.restype = c_uint64
    start, end = map(address, (helper().observer_start_op, helper().observer_end_op))
    handle = add(_Callback(start, end, 1.0, (True,), True, True))
    try:
        yield
    finally:
        _pytorch()["_ZN2at14removeCallbackEm"](c_uint64(handle))


@cache
def find() -> dict[int, str]:
    """Fills in the observer's layout, and returns the dtypes by number. Raises LookupError."""
    layout = Layout.in_dll(helper(), "observer_layout")
    for name, symbol in _FUNCTIONS.items():
        if function := getattr(_pytorch(), symbol, None):
            setattr(layout, name, address(function))
        elif name != "overload_name":  # It came with PyTorch 2.7.
            raise LookupError(f"PyTorch does not export {symbol}")
    cpu, cuda = _bits("CPU"), _bits("CUDA")
    layout.cuda_bit, layout.dense_bit = cuda & ~cpu, cuda & cpu
    layout.wrapper_bits = sum(map(_bits, _WRAPPERS.split()))
    layout.python_key, layout.autocast_key = int(_KEY.Python), int(_KEY.AutocastCUDA)
    # The test may be inside a mode of its own, which is not to see any of this.
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        _find_in_tensors(layout)
        _find_in_records(layout)
        return dict(_dtypes(layout))


def _bits(key: str) -> int:
    return int(torch._C.DispatchKeySet(getattr(_KEY, key)).raw_repr())


def _words(start: int, count: int) -> list[int]:
    return list((c_uint64 * count).from_address(start))


def _first_offset(what: str, indices: Iterator[int]) -> int:
    for index in indices:
        return 8 * index
    raise LookupError(f"this PyTorch keeps {what} where they cannot be found")


def _find_in_tensors(layout: Layout) -> None:
    offset, rows, columns = 37, 7, 13
    tensor = torch.empty(256, device="cpu").as_strided((rows, columns), (columns, 1), offset)
    words, keys = _words(tensor._cdata, _TENSOR_WORDS), torch._C._dispatch_keys(tensor).raw_repr()
    storage = tensor.untyped_storage()
    has_storage = words[_FIRST_MEMBER // 8] == storage._cdata
    has_data = has_storage and _words(storage._cdata + _FIRST_MEMBER, 1) == [storage.data_ptr()]
    pairs = (i for i in range(1, len(words)) if words[i - 1 : i + 1] == [offset, rows * columns])
    layout.numel = _first_offset("a tensor's sizes", (i for i in pairs if has_data))
    # Its dtype and device follow. The key set lies after them, perhaps past the words read so far.
    places = range(layout.numel // 8 + 2, layout.numel // 8 + 4)
    found = (i for i in places if _words(tensor._cdata + 8 * i, 1) == [keys])
    layout.keys = _first_offset("a tensor's dispatch keys", found)


def _dtypes(layout: Layout) -> Iterator[tuple[int, str]]:
    for dtype in {value for value in vars(torch).values() if type(value) is torch.dtype}:
        with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            tensor = torch.empty(0, dtype=dtype, device="cpu")
            number = ctypes.c_uint16.from_address(tensor._cdata + layout.numel + 8).value
            layout.item_sizes[number] = dtype.itemsize
            yield number, str(dtype).removeprefix("torch.")


def _find_in_records(layout: Layout) -> None:
    """A record holds its inputs as an address and a length, and its outputs as two addresses."""
    x, aten = torch.ones(2, 2, device="cpu"), torch.ops.aten
    calls: dict[tuple[int, int], Callable[[], object]] = {
        (5, 1): lambda: aten.addmm.default(x, x, x),
        (3, 2): lambda: aten.max.dim(x, 0),
        (4, 3): lambda: aten._unique2.default(x),
    }
    seen = {counts: _watch(call, lambda record: None) for counts, call in calls.items()}
    indices = range(_RECORD_WORDS - 1)
    inputs = (i for i in indices if all(s.at_start[i + 1] == n for (n, _), s in seen.items()))
    layout.inputs = _first_offset("an op's inputs", inputs)
    outputs = (
        i
        for i in indices
        if all(s.at_end[i + 1] - s.at_end[i] == n * _VALUE_BYTES for (_, n), s in seen.items())
    )
    layout.outputs = _first_offset("an op's outputs", outputs)

    def read_tags(record: int) -> None:
        sizes, _, _, device = (_value(_words(record + layout.inputs, 1)[0], i) for i in range(4))
        layout.list_tag, layout.device_tag = sizes[1], device[1]

    def read_list(record: int) -> None:
        members, _ = _value(_words(record + layout.inputs, 1)[0], 0)
        first, end = _words(members + _FIRST_MEMBER, 2)
        if end - first == 2 * _VALUE_BYTES:
            listed.append(_value(first, 1))

    listed: list[tuple[int, int]] = []
    _watch(lambda: aten.empty.memory_format([2], device="cpu"), read_tags)
    _watch(lambda: aten.cat.default([x, x]), read_list)
    if listed != [(x._cdata, _TENSOR_TAG)]:
        raise LookupError("this PyTorch keeps lists of tensors where they cannot be found")


def _value(first: int, index: int) -> tuple[int, int]:
    """The payload and the tag of an IValue in an array."""
    payload, tag = _words(first + index * _VALUE_BYTES, 2)
    return payload, tag & 0xFFFFFFFF


def _watch(call: Callable[[], object], at_start: Callable[[int], None]) -> _Seen:
    """The record of the outermost op that this thread runs."""
    starts: list[tuple[int, list[int]]] = []
    ends: dict[int, list[int]] = {}
    thread = get_ident()

    def probe(record: int, is_start: bool) -> None:
        if get_ident() != thread:
            return
        if is_start and not starts:
            starts.append((record, _words(record, _RECORD_WORDS)))
            at_start(record)
        elif not is_start:
            ends[record] = _words(record, _RECORD_WORDS)

    hide_from_compiler([probe.__code__])
    _observer.set_callbacks(None, None, None, None, probe, None)
    try:
        with observing():
            call()
    finally:
        _observer.set_callbacks(None, None, None, None, None, None)
    if not starts:
        raise LookupError("this PyTorch does not tell its observers of ops")
    return _Seen(starts[0][1], ends[starts[0][0]])
