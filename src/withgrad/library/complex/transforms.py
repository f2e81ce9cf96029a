"""Unscaled discrete Fourier transforms along one axis, as primitives on real parts.

Each is linear, so its derivative is another of them. Uncompiled, they are NumPy's.
"""

from __future__ import annotations

import functools

import numpy as np

from withgrad.library.basics import along, span, with_extent
from withgrad.ops import core
from withgrad.ops.complex.formulas import multiply
from withgrad.ops.complex.pairs import DType, Pair, joined
from withgrad.ops.core import Array
from withgrad.ops.primitive import primitive
from withgrad.ops.routines import LIGHT

RADICES = (8, 4, 2, 3, 5, 7, 11, 13)
_LARGEST_FACTOR = 100
Needed = tuple[bool, ...]


@functools.cache
def radices_of(n: int) -> tuple[int, ...] | None:
    """The factors of a length, one for each pass over the data; None if one would be too large."""
    found = []
    for radix in RADICES:
        while n % radix == 0:
            found.append(radix)
            n //= radix
    return tuple(found) if n == 1 else None


@functools.cache
def _has_modest_factors(n: int) -> bool:
    """Whether NumPy has a pass for each factor, which beats a convolution of twice the length."""
    for factor in range(2, _LARGEST_FACTOR):
        while n % factor == 0:
            n //= factor
    return n == 1


def _has_loops(n: int, x: Array) -> bool:
    if not is_compiled_for(n):
        return False
    is_large = core.known(x.size) and x.size >= LIGHT
    return not (is_large and radices_of(n) is None and _has_modest_factors(n))


def is_compiled_for(n: int) -> bool:
    """Whether compiled code has loops of its own for transforms of this length."""
    raise NotImplementedError("the interpreter answers this")


def complex_passes(real: Array, imag: Array, axis: int) -> Pair:
    raise NotImplementedError("the interpreter builds these")


def real_passes(x: Array, axis: int) -> Pair:
    raise NotImplementedError("the interpreter builds these")


def hermitian_passes(real: Array, imag: Array, n: int, axis: int) -> Array:
    raise NotImplementedError("the interpreter builds these")


def _separate(z: np.ndarray) -> Pair:
    return z.real.copy(), z.imag.copy()


def _empty(x: Array, axis: int, n: int) -> Array:
    return np.empty(with_extent(x.shape, axis, n), x.dtype)


# Complex to complex


@functools.lru_cache(maxsize=16)
def _chirp(n: int, dtype: DType) -> tuple[Array, ...]:
    """The parts of exp(-i pi k**2 / n), and of the spectrum of the filter that undoes it."""
    size, k = 1 << (2 * n - 2).bit_length(), np.arange(n)
    chirp, taps = np.exp(-1j * np.pi * (k * k % (2 * n)) / n), np.zeros(size, complex)
    taps[k] = taps[-k] = chirp.conj()
    spectrum = np.fft.fft(taps) / size
    return tuple([part.astype(dtype) for z in (chirp, spectrum) for part in (z.real, z.imag)])


def _as_convolution(real: Array, imag: Array, axis: int) -> Pair:
    """Bluestein's method, for a length with a large prime factor."""
    n = real.shape[axis]
    a, b, c, d = [along(x, axis, real.ndim) for x in _chirp(n, real.dtype)]
    x, y = [np.zeros(with_extent(real.shape, axis, len(c)), real.dtype) for _ in (0, 1)]
    span(x, axis, 0, n)[...], span(y, axis, 0, n)[...] = multiply((real, imag), (a, b))
    x, y = multiply(complex_passes(x, y, axis), (c, d))
    y, x = complex_passes(y, x, axis)
    return multiply((span(x, axis, 0, n), span(y, axis, 0, n)), (a, b))


def _of_any_length(real: Array, imag: Array, axis: int) -> Pair:
    method = complex_passes if radices_of(real.shape[axis]) is not None else _as_convolution
    return method(real, imag, axis)


def _transform_loops(real: Array, imag: Array, axis: int) -> Pair:
    if not _has_loops(real.shape[axis], real):
        return NotImplemented  # type: ignore[no-any-return]
    return _of_any_length(real, imag, axis)


def _transform_vjp(needed: Needed, g: Pair, ans: Pair, real: Array, imag: Array, axis: int) -> Pair:
    return transform(g[1], g[0], axis=axis)[::-1]  # type: ignore[no-any-return]


@primitive(
    vjp=_transform_vjp,
    result=lambda real, imag, axis: (np.empty_like(real), np.empty_like(real)),
    kernel=_transform_loops,
    can_fail=False,
)
def transform(real: Array, imag: Array, axis: int) -> Pair:
    """With the parts exchanged, before and after, this is the inverse."""
    return _separate(np.fft.fft(joined(real, imag), axis=axis))


# Real values, and the half of their spectrum that determines the rest


def _occurrences(n: int, like: Array, axis: int) -> Array:
    """How often each term of half a spectrum is in the whole."""
    k = core.arange(n // 2 + 1)
    return along(np.where((k == 0) | (2 * k == n), 1.0, 2.0).astype(like.dtype), axis, like.ndim)


def _can_be_halved(n: int) -> bool:
    return n % 2 == 0 and radices_of(n) is not None


def _real_loops(x: Array, axis: int) -> Pair:
    n = x.shape[axis]
    if not _has_loops(n, x):
        return NotImplemented  # type: ignore[no-any-return]
    if _can_be_halved(n):
        return real_passes(x, axis)
    real, imag = _of_any_length(x, np.zeros_like(x), axis)
    span(imag, axis, 0, 1)[...] = 0
    return span(real, axis, 0, n // 2 + 1), span(imag, axis, 0, n // 2 + 1)


def _real_vjp(needed: Needed, g: Pair, ans: Pair, x: Array, axis: int) -> tuple[Array]:
    n = x.shape[axis]
    share = 1.5 - 0.5 * _occurrences(n, x, axis)
    return (hermitian_transform(g[0] * share, g[1] * share, n=n, axis=axis),)


@primitive(
    vjp=_real_vjp,
    result=lambda x, axis: tuple([_empty(x, axis, x.shape[axis] // 2 + 1) for _ in (0, 1)]),
    kernel=_real_loops,
    can_fail=False,
)
def real_transform(x: Array, axis: int) -> Pair:
    return _separate(np.fft.rfft(x, axis=axis))


def _hermitian_loops(real: Array, imag: Array, n: int, axis: int) -> Array:
    if not _has_loops(n, real):
        return NotImplemented
    if _can_be_halved(n):
        return hermitian_passes(real, imag, n, axis)
    counts = _occurrences(n, real, axis)
    x, y = [np.zeros(with_extent(real.shape, axis, n), real.dtype) for _ in (0, 1)]
    span(x, axis, 0, n // 2 + 1)[...] = counts * real
    span(y, axis, 0, n // 2 + 1)[...] = np.where(counts == 1, 0.0, -2.0 * imag)
    return _of_any_length(x, y, axis)[0]


def _hermitian_vjp(
    needed: Needed, g: Array, ans: Array, real: Array, imag: Array, n: int, axis: int
) -> Pair:
    counts, (x, y) = _occurrences(n, g, axis), real_transform(g, axis=axis)
    return x * counts, y * counts


@primitive(
    vjp=_hermitian_vjp,
    result=lambda real, imag, n, axis: _empty(real, axis, n),
    kernel=_hermitian_loops,
    can_fail=False,
)
def hermitian_transform(real: Array, imag: Array, n: int, axis: int) -> Array:
    """The inverse of `real_transform`, times `n`."""
    return np.fft.irfft(joined(real, imag), n, axis, norm="forward")
