"""The factorizations whose LAPACK form NumPy does not give. They work in place."""

import numpy as np

from pytest_halprof.virtual_gpu.cupy.libraries.host import Array


def lu(a: Array, pivots: Array | None) -> int:
    """Returns the number of the first pivot that is zero, or 0. Pivots count from 1."""
    first_zero = 0
    for k in range(min(a.shape)):
        if pivots is not None:
            row = k + int((abs(a[k:, k].real) + abs(a[k:, k].imag)).argmax())
            pivots[k] = row + 1
            a[[k, row]] = a[[row, k]]
        if a[k, k] == 0:
            first_zero = first_zero or k + 1
            continue
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k, k + 1 :], a[k + 1 :, k]).T
    return first_zero


def substitute(a: Array, b: Array, is_lower: bool, has_unit_diagonal: bool = False) -> None:
    for k in range(len(a)) if is_lower else reversed(range(len(a))):
        known = slice(k) if is_lower else slice(k + 1, None)
        b[k] -= a[k, known] @ b[known]
        if not has_unit_diagonal:
            b[k] /= a[k, k]


def lu_solve(factors: Array, pivots: Array | None, b: Array, how: int) -> None:
    """`how` is a cublasOperation_t."""
    swaps = [] if pivots is None else [[k, int(row) - 1] for k, row in enumerate(pivots)]
    if how:
        factors = factors.T if how == 1 else factors.T.conj()
    for pair in () if how else swaps:
        b[pair] = b[pair[::-1]]
    substitute(factors, b, is_lower=True, has_unit_diagonal=not how)
    substitute(factors, b, is_lower=False, has_unit_diagonal=bool(how))
    for pair in reversed(swaps) if how else ():
        b[pair] = b[pair[::-1]]


def cholesky(a: Array) -> int:
    """Of the lower triangle. Returns the order of the first minor that is not positive, or 0."""
    for k in range(len(a)):
        a[k:, k] -= a[k:, :k] @ a[k, :k].conj()
        is_positive = a[k, k].real > 0
        a[k:, k] /= np.sqrt(a[k, k].real) if is_positive else np.nan
        if not is_positive:
            return k + 1
    return 0


def reflections_to_q(a: Array, scales: Array) -> None:
    q = np.eye(*a.shape, dtype=a.dtype)
    for k in reversed(range(len(scales))):
        normal = np.concatenate(([1], a[k + 1 :, k])).astype(a.dtype)
        q[k:] -= np.outer(scales[k] * normal, normal.conj() @ q[k:])
    a[...] = q
