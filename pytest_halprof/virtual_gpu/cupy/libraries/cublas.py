"""cuBLAS. After `dtype`, arguments are in its order, less the handle."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pytest_halprof.virtual_gpu.cupy.libraries import factorizations
from pytest_halprof.virtual_gpu.cupy.libraries.host import (
    DATA_TYPES,
    TYPES,
    Array,
    Library,
    addresses,
    handles,
    matrix,
    view,
)
from pytest_halprof.virtual_gpu.refusals import refuse

_ENUMS = {
    "OP": "N T C",
    "POINTER_MODE": "HOST DEVICE",
    "SIDE": "LEFT RIGHT",
    "FILL_MODE": "LOWER UPPER",
    "DIAG": "NON_UNIT UNIT",
}
_CONSTANTS = {"DEFAULT_MATH": 0, "TENSOR_OP_MATH": 1, "GEMM_DEFAULT": -1}
_CONSTANTS |= {"GEMM_DEFAULT_TENSOR_OP": 99, "COMPUTE_16F": 64, "COMPUTE_16F_PEDANTIC": 65}
_CONSTANTS |= {"COMPUTE_32F": 68, "COMPUTE_32F_PEDANTIC": 69, "COMPUTE_32F_FAST_16F": 74}
_CONSTANTS |= {"COMPUTE_32F_FAST_16BF": 75, "COMPUTE_32F_FAST_TF32": 77, "COMPUTE_64F": 70}
_CONSTANTS |= {"COMPUTE_64F_PEDANTIC": 71, "COMPUTE_32I": 72, "COMPUTE_32I_PEDANTIC": 73}
_COMPUTES_IN_HALF = (2, 64, 65)


def exports() -> dict[str, Any]:
    modes = threading.local()
    found: dict[str, Any] = {
        **{f"CUBLAS_{name}": value for name, value in _CONSTANTS.items()},
        **{
            f"CUBLAS_{kind}_{name}": value
            for kind, names in _ENUMS.items()
            for value, name in enumerate(names.split())
        },
        **handles("create", "destroy", "setStream", "setMathMode"),
        "CUBLASError": type("CUBLASError", (RuntimeError,), {}),
        "getVersion": lambda handle: 130000,
        "getMathMode": lambda handle: 0,
        "getPointerMode": lambda handle: getattr(modes, "pointer", 0),
        "setPointerMode": lambda handle, mode: setattr(modes, "pointer", mode),
    }
    work: dict[str, Callable[..., None]] = {
        "sgemmEx": lambda *args: _gemm_ex(*args, 0),
        "gemmEx": lambda *args: _gemm_ex(*args[:-1]),
        "gemmStridedBatchedEx": _gemm_strided_ex,
    }
    for letter, dtype in TYPES.items():
        for name, function in _TYPED.items():
            work[letter + name] = partial(function, dtype)
        real = {"c": "sc", "z": "dz"}.get(letter, letter)
        work[f"{real}nrm2"] = partial(_reduce, np.linalg.norm, dtype)
        work[f"{real}asum"] = partial(_reduce, lambda x: (abs(x.real) + abs(x.imag)).sum(), dtype)
    library = Library("cuBLAS")
    return found | {name: library.launching(_without_handle(f)) for name, f in work.items()}


def _without_handle(function: Callable[..., None]) -> Callable[..., None]:
    return lambda handle, *args: function(*args)


def _operand(how: int, address: int, rows: int, columns: int, leading: int, dtype: Any) -> Array:
    if not how:
        return matrix(address, rows, columns, leading, dtype)
    stored = matrix(address, columns, rows, leading, dtype)
    return stored.T if how == 1 else stored.T.conj()


def _scalar(address: int, dtype: Any) -> Any:
    return view(address, (1,), dtype)[0]


def _vector(address: int, size: int, step: int, dtype: Any) -> Array:
    return view(address, (size,), dtype, (abs(step),))[:: -1 if step < 0 else 1]


def _update(out: Array, alpha: Any, term: Array, beta: Any, other: Array) -> None:
    """With beta 0, `other` may hold anything."""
    term = term if alpha == 1 else alpha * term
    out[...] = term + beta * other if beta else term


def _multiply(types: list[Any], scalars: Any, *args: int) -> None:
    how_a, how_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc = args
    wide = np.float32 if types[2] == "f2" else types[2]
    left = _operand(how_a, a, m, k, lda, types[0]).astype(wide, copy=False)
    right = _operand(how_b, b, k, n, ldb, types[1]).astype(wide, copy=False)
    out = matrix(c, m, n, ldc, types[2])
    _update(out, _scalar(alpha, scalars), (right.T @ left.T).T, _scalar(beta, scalars), out)


def _gemm(dtype: Any, *args: int) -> None:
    _multiply([dtype] * 3, dtype, *args)


def _gemm_ex(*args: int) -> None:
    *start, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute_type = args
    if not {a_type, b_type, c_type} <= set(DATA_TYPES):
        raise refuse("a matrix product in this data type")
    types = [DATA_TYPES[kind] for kind in (a_type, b_type, c_type)]
    scalars = "f4" if types[2] == "f2" and compute_type not in _COMPUTES_IN_HALF else types[2]
    _multiply(types, scalars, *start, a, lda, b, ldb, beta, c, ldc)


def _gemm_strided_ex(*args: int) -> None:
    start, (beta,), (count, compute_type, _) = args[:6], args[14:15], args[19:]

    def item(index: int, address: int, kind: int, leading: int, step: int) -> tuple[int, ...]:
        return address + index * step * np.dtype(DATA_TYPES.get(kind, "f2")).itemsize, kind, leading

    for index in range(count):
        a, b, c = (item(index, *args[place : place + 4]) for place in (6, 10, 15))
        _gemm_ex(*start, *a, *b, beta, *c, compute_type)


def _gemm_batched(dtype: Any, *args: int) -> None:
    *start, a, lda, b, ldb, beta, c, ldc, count = args
    for left, right, out in zip(*(addresses(table, count) for table in (a, b, c)), strict=True):
        _gemm(dtype, *start, left, lda, right, ldb, beta, out, ldc)


def _gemv(dtype: Any, *args: int) -> None:
    how, m, n, alpha, a, lda, x, x_step, beta, y, y_step = args
    m, n = (n, m) if how else (m, n)
    product = _operand(how, a, m, n, lda, dtype) @ _vector(x, n, x_step, dtype)
    out = _vector(y, m, y_step, dtype)
    _update(out, _scalar(alpha, dtype), product, _scalar(beta, dtype), out)


def _geam(dtype: Any, *args: int) -> None:
    how_a, how_b, m, n, alpha, a, lda, beta, b, ldb, c, ldc = args
    left, weight = _operand(how_a, a, m, n, lda, dtype), _scalar(beta, dtype)
    right = _operand(how_b, b, m, n, ldb, dtype) if weight else left
    _update(matrix(c, m, n, ldc, dtype), _scalar(alpha, dtype), left, weight, right)


def _axpy(dtype: Any, n: int, alpha: int, x: int, x_step: int, y: int, y_step: int) -> None:
    _vector(y, n, y_step, dtype)[...] += _scalar(alpha, dtype) * _vector(x, n, x_step, dtype)


def _scal(dtype: Any, n: int, alpha: int, x: int, step: int) -> None:
    _vector(x, n, step, dtype)[...] *= _scalar(alpha, dtype)


def _dot(
    product: Any, dtype: Any, n: int, x: int, x_step: int, y: int, y_step: int, out: int
) -> None:
    view(out, (1,), dtype)[0] = product(_vector(x, n, x_step, dtype), _vector(y, n, y_step, dtype))


def _reduce(function: Any, dtype: Any, n: int, x: int, step: int, out: int) -> None:
    view(out, (1,), np.finfo(dtype).dtype)[0] = function(_vector(x, n, step, dtype))


def _trsm(dtype: Any, *args: int) -> None:
    is_right, is_upper, how, is_unit, m, n, alpha, a, lda, b, ldb = args
    size = n if is_right else m
    triangle, sides = _operand(how, a, size, size, lda, dtype), matrix(b, m, n, ldb, dtype)
    sides *= _scalar(alpha, dtype)
    if is_right:
        triangle, sides = triangle.T, sides.T
    is_lower = (is_upper + bool(how) + is_right) % 2 == 0
    factorizations.substitute(triangle, sides, is_lower, bool(is_unit))


def _getrf(dtype: Any, n: int, table: int, lda: int, pivots: int, info: int, count: int) -> None:
    for index, a in enumerate(addresses(table, count)):
        order = view(pivots, (count, n), np.int32)[index] if pivots else None
        view(info, (count,), np.int32)[index] = factorizations.lu(
            matrix(a, n, n, lda, dtype), order
        )


def _getrs(dtype: Any, *args: int) -> None:
    how, n, columns, a, lda, pivots, b, ldb, info, count = args
    for index, (lu, out) in enumerate(zip(addresses(a, count), addresses(b, count), strict=True)):
        order = view(pivots, (count, n), np.int32)[index] if pivots else None
        factors, sides = matrix(lu, n, n, lda, dtype), matrix(out, n, columns, ldb, dtype)
        factorizations.lu_solve(factors, order, sides, how)
    view(info, (1,), np.int32)[0] = 0


def _getri(dtype: Any, *args: int) -> None:
    n, a, lda, pivots, c, ldc, info, count = args
    for out in addresses(c, count):
        matrix(out, n, n, ldc, dtype)[...] = np.eye(n)
    _getrs(dtype, 0, n, n, a, lda, pivots, c, ldc, info, count)
    for index, lu in enumerate(addresses(a, count)):
        is_zero = matrix(lu, n, n, lda, dtype).diagonal() == 0
        view(info, (count,), np.int32)[index] = is_zero.argmax() + 1 if is_zero.any() else 0


_TYPED: dict[str, Callable[..., None]] = {
    "gemm": _gemm,
    "gemmBatched": _gemm_batched,
    "gemv": _gemv,
    "geam": _geam,
    "axpy": _axpy,
    "scal": _scal,
    "trsm": _trsm,
    "dotc": partial(_dot, np.vdot),
    **dict.fromkeys(("dot", "dotu"), partial(_dot, np.dot)),
    "getrfBatched": _getrf,
    "getrsBatched": _getrs,
    "getriBatched": _getri,
}
