"""`scipy.linalg` on complex matrices."""

from __future__ import annotations

import math

import numpy as np
import scipy.linalg as la

from withgrad.errors import Refusal
from withgrad.library import scipy_linalg_api as real
from withgrad.library.basics import Axes, as_inexact
from withgrad.library.complex import linalg, spectra
from withgrad.library.complex.forms import on_complex, takes_complex
from withgrad.library.complex.linalg import Order, as_square, embedded, extracted
from withgrad.library.matrix.matrices import triangle
from withgrad.ops import core
from withgrad.ops.complex.pairs import parts
from withgrad.ops.core import Array
from withgrad.ops.elementwise import stop
from withgrad.ops.registry import implements

_LARGEST_SERIES = 32  # beyond this size, the interpreter's share in an exponential is small
_SERIES_REACH, _MOST_SQUARINGS = 0.75, 10
_TAYLOR = tuple([1 / math.factorial(k) for k in range(17)])

takes_complex(la.block_diag, la.circulant, la.hankel)


def _checked(a: Array, check: bool) -> Array:
    return np.asarray_chkfinite(a) if check else np.asarray(a)


@on_complex(la.solve)
def solve(a: Array, b: Array, *, check_finite: bool = True) -> Array:
    return linalg.solve(_checked(a, check_finite), _checked(b, check_finite))


@on_complex(la.solve_triangular)
def solve_triangular(
    a: Array, b: Array, trans: int | str = 0, lower: bool = False, *, check_finite: bool = True
) -> Array:
    a = triangle(as_square(a), lower)
    a = {0: a, "N": a, 1: a.mT, "T": a.mT, 2: a.mT.conj(), "C": a.mT.conj()}[core.fixed(trans)]
    return solve(a, b, check_finite=check_finite)


@on_complex(la.solve_banded)
def solve_banded(
    l_and_u: tuple[int, int], ab: Array, b: Array, *, check_finite: bool = True
) -> Array:
    (x, y), b = parts(linalg.as_matrices(ab)), as_inexact(b)
    if x.ndim != 2 or b.ndim > 2:
        raise Refusal("withgrad's solve_banded takes one system, not a stack", "write a loop")
    bands = np.zeros((2 * len(x) + 1, 2 * x.shape[1]), x.dtype)  # those of the embedded matrix
    bands[1::2, ::2] = bands[1::2, 1::2] = x
    bands[2::2, ::2], bands[:-1:2, 1::2] = y, -y
    widths = 2 * l_and_u[0] + 1, 2 * l_and_u[1] + 1
    rows = la.solve_banded(widths, bands, linalg.interleaved(b), check_finite=check_finite)
    return linalg.of_rows(rows)[:, 0] if b.ndim == 1 else linalg.of_rows(rows)


@on_complex(la.inv)
def inv(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return linalg.inv(_checked(a, check_finite))


@on_complex(la.det)
def det(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return linalg.det(_checked(a, check_finite).astype(complex))


@on_complex(la.cholesky)
def cholesky(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    return linalg.cholesky(_checked(a, check_finite), upper=not lower)


@on_complex(la.norm)
def norm(
    a: Array,
    ord: Order = None,
    axis: Axes = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Array:
    return linalg.norm(_checked(a, check_finite), ord, axis, keepdims)


@on_complex(la.svdvals)
def svdvals(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return linalg.svdvals(_checked(a, check_finite))


@on_complex(la.toeplitz)
def toeplitz(c: Array, r: Array = None) -> Array:
    return real.toeplitz(c, np.conjugate(np.asarray(c)) if r is None else r)


@on_complex(la.eigh)
def eigh(
    a: Array, *, lower: bool = True, eigvals_only: bool = False, check_finite: bool = True
) -> Array:
    values, vectors = spectra.hermitian_spectrum(_checked(a, check_finite), lower, "evr")
    return values if eigvals_only else (values, vectors)


@on_complex(la.eigvalsh)
def eigvalsh(a: Array, *, lower: bool = True, check_finite: bool = True) -> Array:
    return eigh(a, lower=lower, eigvals_only=True, check_finite=check_finite)


@implements(la.eig)
def eig(a: Array, *, check_finite: bool = True) -> tuple[Array, Array]:
    values, vectors = spectra.spectrum(_checked(a, check_finite))
    return values, vectors.real if spectra.stays_real(a, values) else vectors


@implements(la.eigvals)
def eigvals(a: Array, *, check_finite: bool = True) -> Array:
    return spectra.spectrum(_checked(a, check_finite))[0]


takes_complex(eig, eigvals)


def _by_series(a: Array, squarings: int) -> Array:
    """Taylor's series of a matrix that is scaled down, in six products, and then squared back."""
    first = a * 0.5**squarings
    second = first @ first
    third, fourth = second @ first, second @ second
    identity, total = np.eye(a.shape[-1], dtype=a.real.dtype), _TAYLOR[16] * fourth
    for k in (12, 8, 4, 0):
        total = total if k == 12 else total @ fourth
        total = total + _TAYLOR[k + 3] * third + _TAYLOR[k + 2] * second + _TAYLOR[k + 1] * first
        total = total + _TAYLOR[k] * identity
    for _ in range(squarings):
        total = total @ total
    return total


@on_complex(la.expm)
def expm(A: Array) -> Array:
    a = as_square(A)
    is_compiled = not core.known(a)
    if is_compiled and core.known(a.shape[-1]) and a.shape[-1] <= _LARGEST_SERIES:
        size = np.max(np.sum(abs(stop(a)), -2), initial=_SERIES_REACH) / _SERIES_REACH
        if size <= 2**_MOST_SQUARINGS:
            return _by_series(a, math.ceil(math.log2(size)))
    return extracted(real.expm(embedded(a)))


@on_complex(la.sqrtm)
def sqrtm(A: Array) -> Array:
    return extracted(real.sqrtm(embedded(as_square(A))))


@on_complex(la.logm)
def logm(A: Array) -> Array:
    return extracted(real.logm(embedded(as_square(A))))
