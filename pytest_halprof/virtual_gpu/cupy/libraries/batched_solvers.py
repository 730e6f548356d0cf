"""`cupyx.cusolver`, which is linked to cuSOLVER, and to which `cupy.linalg` hands its batches."""

from typing import Any

import numpy as np

from pytest_halprof.virtual_gpu.cupy.libraries.host import Library, on_device, view_of


def exports() -> dict[str, Any]:
    library = Library("cuSOLVER")
    work: dict[str, Any] = {
        "gesvdj": _svd,
        "_gesvdj_batched": _svd,
        "_gesvd_batched": _svd_as,
        "syevj": _eigh,
        "_geqrf_orgqr_batched": _qr,
    }
    launching = {name: library.launching(function) for name, function in work.items()}
    return launching | {"check_availability": lambda name: True}


def _floating(a: Any) -> Any:
    values = view_of(a)
    return values.astype({"e": "f"}.get(a.dtype.char, a.dtype) if a.dtype.kind in "fc" else "d")


def _svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, overwrite_a: bool = False
) -> Any:
    """The last factor is V, and not its adjoint."""
    if not compute_uv:
        return on_device(np.linalg.svd(_floating(a), compute_uv=False))
    u, s, vh = np.linalg.svd(_floating(a), full_matrices)
    return on_device(u), on_device(s), on_device(vh.swapaxes(-1, -2).conj())


def _svd_as(a: Any, dtype: str, *options: bool) -> Any:
    return _svd(a.astype(dtype, copy=False), *options)


def _eigh(a: Any, UPLO: Any = "L", with_eigen_vector: bool = True) -> Any:
    if with_eigen_vector:
        return tuple(map(on_device, np.linalg.eigh(_floating(a), UPLO)))
    return on_device(np.linalg.eigvalsh(_floating(a), UPLO))


def _qr(a: Any, mode: Any) -> Any:
    found = np.linalg.qr(_floating(a), mode)
    return on_device(found) if mode == "r" else tuple(map(on_device, found))
