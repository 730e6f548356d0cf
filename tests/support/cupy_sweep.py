"""Compares CuPy on the virtual GPU with NumPy and SciPy, one expression at a time."""

import re
import warnings
from functools import partial
from importlib import import_module

import numpy as np

from pytest_halprof.virtual_gpu import refusals

# `xp` is the library. a, b: 6x5 floats in (-1, 1); p: positive; v, w: vectors; i, j: integers;
# m: a mask; z: complex; h: half; s: positive definite; t: a batch of square matrices.
_UNARY = """abs negative sign sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh exp
    exp2 expm1 log1p cbrt square reciprocal rint floor ceil trunc fix degrees radians isfinite isinf
    isnan signbit sinc i0 nan_to_num modf frexp logical_not sum prod mean std var min max ptp argmin
    argmax median nansum nanmax nanmean nanstd nanargmax nanmedian cumsum cumprod any all
    count_nonzero sort argsort nonzero flatnonzero argwhere unique diff gradient flip fliplr rot90
    tril triu trace diag ravel transpose zeros_like cov corrcoef average round unwrap asfortranarray
    fft.fft fft.rfft fft.irfft fft.fft2 fft.rfft2 fft.irfft2 fft.ifftn fft.fftshift fft.hfft
    linalg.norm linalg.pinv linalg.matrix_rank"""
_BINARY = """add subtract multiply divide floor_divide remainder fmod maximum minimum fmax hypot
    arctan2 copysign nextafter logaddexp heaviside less equal logical_xor isclose allclose
    array_equal kron vdot inner append"""
_OF_INTEGERS = """bitwise_and bitwise_xor left_shift right_shift gcd lcm power floor_divide mod isin
    intersect1d union1d setdiff1d outer dot convolve"""
_OF_SQUARES = "inv det slogdet cholesky eigvalsh"
_SPECIAL = "erf erfc erfinv erfcx gamma gammaln digamma expit logit ndtr ndtri j0 i0 i1 softmax"
_OTHERS = """
xp.log(p), xp.log2(p), xp.sqrt(p), p ** a
a.sum(0), a.max(1), a.argmin(0), a.cumsum(0), a.cumsum(1)
a[m]
a[i % 6, j % 5]
a[::-1, 1::2].copy()
xp.where(m, a, b), xp.clip(a, -0.5, 0.5)
xp.take_along_axis(a, xp.argsort(b, 0), 0)
assigned(a, m, 0), assigned(a, (slice(None), [1, 3]), b[:, :2])
xp.concatenate([a, b]), xp.stack([a, b], 2), xp.tile(a, 2), xp.repeat(a, 2, 0), xp.roll(a, 2)
xp.pad(a, 2, "reflect"), xp.pad(a, 1)
xp.arange(7), xp.linspace(0, 1, 5), xp.eye(3), xp.tri(3), xp.meshgrid(v, w)
xp.arange(100_000).cumsum(), xp.arange(100_000).reshape(50, -1).sum(1)
xp.flatnonzero(xp.arange(100_000) % 7)
xp.bincount(i)
xp.histogram(v, 4)
xp.searchsorted(xp.sort(v), w), xp.digitize(w, xp.sort(v))
xp.interp(w, xp.sort(v), v)
xp.percentile(a, 30, axis=0)
xp.partition(v, 3)[3]
xp.partition(xp.sin(xp.arange(5000.0)), 20)[20]
xp.lexsort(xp.stack([i, j]))
xp.sort(a, 0), xp.sort(z), xp.sort(h)
xp.unique(i, return_counts=True, return_inverse=True)
xp.packbits(m), xp.invert(i)
xp.polyval(v, w), xp.polyfit(v, w, 2)
xp.cross(a[:, :3], b[:, :3]), xp.correlate(v, w, "full")
a @ b.T, a.T @ b, a @ a[0], v @ w
a.astype("f4") @ b.astype("f4").T, z @ z.conj().T, h @ h.T
t @ t, t @ t[0], t.astype("f4")[:, None] @ t.astype("f4")
xp.einsum("ij,kj->ik", a, b), xp.tensordot(t, t[0], 1)
z * z, z / (z + 2), abs(z), xp.angle(z), xp.exp(z), xp.sqrt(z), z.sum()
h + h, h * 3, xp.exp(h), h.sum(), h.max(), h.astype("f4"), (a * 1e-6).astype("f2")
a.astype("f4").std(), (100 * a).astype("i1"), m.sum()
xp.fft.fft(z, axis=0), xp.fft.ifft(z, 8), xp.fft.fftn(t, axes=(0, 1)), xp.fft.rfftn(t)
xp.fft.fft2(xp.asfortranarray(z)), xp.fft.irfftn(xp.fft.rfftn(t), t.shape, (0, 1, 2))
xp.linalg.solve(s, a.T), xp.linalg.solve(t, t.transpose(0, 2, 1)), xp.linalg.solve(z[:5], z[1:])
xp.linalg.inv(t), xp.linalg.det(t), xp.linalg.cholesky(t @ t.transpose(0, 2, 1))
xp.linalg.cholesky(z.conj().T @ z), xp.linalg.matrix_power(s, 3)
xp.linalg.lstsq(a, b, rcond=None)[0]
[abs(x) for x in xp.linalg.qr(a)], xp.matmul(*xp.linalg.qr(z)), xp.matmul(*xp.linalg.qr(t))
[abs(x) for x in xp.linalg.svd(a, False)], [abs(x) for x in xp.linalg.svd(t)]
restored(*xp.linalg.svd(z, False)), restored(*xp.linalg.svd(z.T, False))
restored(*xp.linalg.svd(t * (1 + 2j) + t[0], False))
[abs(x) for x in xp.linalg.eigh(s)], xp.linalg.eigvalsh(t), xp.linalg.eigvalsh(z[:5], "U")
ndimage.gaussian_filter(a, 1), ndimage.convolve(a, b[:3, :3]), ndimage.sobel(a)
ndimage.median_filter(a, 3), ndimage.maximum_filter(a, 3), ndimage.binary_dilation(m)
ndimage.zoom(a, 2), ndimage.rotate(a, 30, order=1)
ndimage.label(m)[1], ndimage.sum_labels(v, i, xp.arange(4))
signal.fftconvolve(a, b), signal.convolve2d(a, b[:2, :2])
fft.dct(a), fft.rfft(v)
linalg.lu_solve(linalg.lu_factor(s), a.T), linalg.expm(s / 9)
linalg.solve_triangular(s, a.T), linalg.solve_triangular(z[:5], z[1:], "C", lower=True)
sparse.csr_matrix(a) @ a[0]
"""

EXPRESSIONS = [
    *(f"xp.{name}(a)" for name in _UNARY.split()),
    *(f"xp.{name}(a, b)" for name in _BINARY.split()),
    *(f"xp.{name}(i, j)" for name in _OF_INTEGERS.split()),
    *(f"xp.linalg.{name}(s)" for name in _OF_SQUARES.split()),
    *(f"special.{name}(p)" for name in _SPECIAL.split()),
    *_OTHERS.strip().splitlines(),
]


def compare(expression):
    """Returns "same" or "refused", or raises."""
    expected = _evaluate(expression, "numpy", "scipy")
    refusals.take()
    try:
        actual = _evaluate(expression, "cupy", "cupyx.scipy")
    except Exception as error:
        if refusals.take() and "The virtual GPU cannot run" in str(error):
            return "refused"
        raise
    for ours, theirs in zip(actual, expected, strict=True):
        is_rounded = theirs.dtype.kind in "fc"
        tolerance = np.finfo(theirs.dtype).eps ** (2 / 3) if is_rounded else 0
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * abs(theirs).max())
    return "same"


def _evaluate(expression, array_library, scientific_library):
    xp = import_module(array_library)
    names = {name: xp.asarray(array) for name, array in _inputs().items()}
    names |= {"xp": xp, "assigned": _assigned, "restored": lambda u, s, v: u * s[..., None, :] @ v}
    with warnings.catch_warnings(action="ignore"):
        for name in re.findall(
            r"(?<![.\w])(special|ndimage|signal|fft|linalg|sparse)\.", expression
        ):
            names[name] = import_module(f"{scientific_library}.{name}")
        return _arrays(eval(expression, names))


def _inputs():
    random = np.random.default_rng(0)
    a, b, t, v, w = map(partial(random.uniform, -1, 1), ((6, 5), (6, 5), (3, 4, 4), 9, 9))
    i, j = random.integers(1, 8, (2, 9))
    derived = {"p": abs(a), "m": a > 0, "z": a + 1j * b, "h": a.astype("f2"), "s": a.T @ a}
    return {"a": a, "b": b, "t": t, "v": v, "w": w, "i": i, "j": j} | derived


def _assigned(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def _arrays(value):
    if isinstance(value, tuple | list):
        return [array for each in value for array in _arrays(each)]
    return [np.asarray(value.get() if hasattr(value, "get") else value)]
