"""cuSOLVER's dense solvers. After `dtype`, arguments are in its order, less the handle and `info`.

Each returns what goes into `info`. None needs a workspace.
"""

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

_VERSION = (11, 7, 5)


def exports() -> dict[str, Any]:
    found: dict[str, Any] = {
        **handles("create", "destroy", "setStream", "createParams", "destroyParams"),
        "CUSOLVERError": type("CUSOLVERError", (RuntimeError,), {}),
        "CUSOLVER_EIG_MODE_NOVECTOR": 0,
        "CUSOLVER_EIG_MODE_VECTOR": 1,
        "_getVersion": lambda: _VERSION,
        "_getVersionNumber": lambda: 1000 * _VERSION[0] + 100 * _VERSION[1] + _VERSION[2],
    }
    library = Library("cuSOLVER")
    for name, solver in {"xsyevd": _xsyevd, "xgeev": _xgeev}.items():
        found[name] = library.launching(partial(_solve, solver))
        found[f"{name}_bufferSize"] = lambda *args: (0, 0)
    for letter, dtype in TYPES.items():
        for name, typed in _TYPED.items():
            found[letter + name] = library.launching(partial(_solve, partial(typed, dtype)))
            found[f"{letter}{name}_bufferSize"] = lambda *args: 1
        found[f"{letter}potrfBatched"] = library.launching(partial(_potrf_batched, dtype))
        found[f"{letter}potrsBatched"] = library.launching(partial(_potrs_batched, dtype))
    return found


def _solve(solver: Callable[..., int | None], handle: int, *args: int) -> None:
    view(args[-1], (1,), np.int32)[0] = solver(*args[:-1]) or 0


def _real(dtype: Any) -> Any:
    return np.finfo(dtype).dtype


def _getrf(dtype: Any, m: int, n: int, a: int, lda: int, work: int, pivots: int) -> int:
    order = view(pivots, (min(m, n),), np.int32) if pivots else None
    return factorizations.lu(matrix(a, m, n, lda, dtype), order)


def _getrs(dtype: Any, *args: int) -> None:
    how, n, columns, a, lda, pivots, b, ldb = args
    order = view(pivots, (n,), np.int32) if pivots else None
    factorizations.lu_solve(
        matrix(a, n, n, lda, dtype), order, matrix(b, n, columns, ldb, dtype), how
    )


def _potrf(dtype: Any, is_upper: int, n: int, a: int, lda: int, *workspace: int) -> int:
    stored = matrix(a, n, n, lda, dtype)
    return factorizations.cholesky(stored.T if is_upper else stored)


def _potrs(dtype: Any, is_upper: int, n: int, columns: int, a: int, lda: int, *rest: int) -> None:
    stored, b = matrix(a, n, n, lda, dtype), matrix(rest[0], n, columns, rest[1], dtype)
    lower = stored.T.conj() if is_upper else stored
    factorizations.substitute(lower, b, is_lower=True)
    factorizations.substitute(lower.T.conj(), b, is_lower=False)


def _potrf_batched(dtype: Any, handle: int, *args: int) -> None:
    is_upper, n, table, lda, info, count = args
    view(info, (count,), np.int32)[...] = [
        _potrf(dtype, is_upper, n, a, lda) for a in addresses(table, count)
    ]


def _potrs_batched(dtype: Any, handle: int, *args: int) -> None:
    *start, a, lda, b, ldb, info, count = args
    for factor, sides in zip(addresses(a, count), addresses(b, count), strict=True):
        _potrs(dtype, start[0], start[1], start[2], factor, lda, sides, ldb)
    view(info, (1,), np.int32)[0] = 0


def _geqrf(dtype: Any, m: int, n: int, a: int, lda: int, scales: int, *workspace: int) -> None:
    stored = matrix(a, m, n, lda, dtype)
    stored.T[...], view(scales, (min(m, n),), dtype)[...] = np.linalg.qr(stored, mode="raw")


def _orgqr(dtype: Any, m: int, n: int, k: int, a: int, lda: int, scales: int, *work: int) -> None:
    factorizations.reflections_to_q(matrix(a, m, n, lda, dtype), view(scales, (k,), dtype))


def _gesvd(dtype: Any, *args: int) -> None:
    job_u, job_v, m, n, a, lda, s, u, ldu, vt, ldvt = args[:11]
    jobs, stored, k = (chr(job_u), chr(job_v)), matrix(a, m, n, lda, dtype), min(m, n)
    values = view(s, (k,), _real(dtype))
    if jobs == ("N", "N"):
        values[...] = np.linalg.svd(stored, compute_uv=False)
        return
    left, values[...], right = np.linalg.svd(stored, full_matrices="A" in jobs)
    left = left if jobs[0] == "A" else left[:, :k]
    right = right if jobs[1] == "A" else right[:k]
    for job, factor, place in zip(jobs, (left, right), ((u, ldu), (vt, ldvt)), strict=True):
        if job != "N":
            address, leading = (a, lda) if job == "O" else place
            view(address, factor.shape, dtype, (1, leading))[...] = factor


def _syevd(
    dtype: Any, job: int, is_upper: int, n: int, a: int, lda: int, w: int, *work: int
) -> None:
    stored, values = matrix(a, n, n, lda, dtype), view(w, (n,), _real(dtype))
    if job:
        values[...], stored[...] = np.linalg.eigh(stored, "U" if is_upper else "L")
    else:
        values[...] = np.linalg.eigvalsh(stored, "U" if is_upper else "L")


def _xsyevd(*args: int) -> None:
    _, job, is_upper, n, kind, a, lda, _, w = args[:9]
    _syevd(DATA_TYPES[kind], job, is_upper, n, a, lda, w)


def _xgeev(*args: int) -> None:
    _, _, job, n, kind, a, lda, w_kind, w, _, _, _, v_kind, v, ldv = args[:15]
    values, vectors = np.linalg.eig(matrix(a, n, n, lda, DATA_TYPES[kind]))
    if np.dtype(DATA_TYPES[w_kind]).kind == "c":
        view(w, (n,), DATA_TYPES[w_kind])[...] = values
    else:
        view(w, (2, n), DATA_TYPES[w_kind])[...] = values.real, values.imag
    if job:
        out = matrix(v, n, n, ldv, DATA_TYPES[v_kind])
        out[...] = vectors if out.dtype.kind == "c" else _packed(values, vectors)


def _packed(values: Array, vectors: Array) -> Array:
    """A conjugate pair of vectors is stored as the real and the imaginary part of the first."""
    return np.where(values.imag < 0, -vectors.imag, vectors.real)


_TYPED: dict[str, Callable[..., int | None]] = {
    "getrf": _getrf,
    "getrs": _getrs,
    "potrf": _potrf,
    "potrs": _potrs,
    "geqrf": _geqrf,
    "orgqr": _orgqr,
    "ungqr": _orgqr,
    "gesvd": _gesvd,
    "syevd": _syevd,
    "heevd": _syevd,
}
