"""Matrix functions, matrix equations and factored or banded systems, as primitives over SciPy."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg as la

from withgrad.errors import Refusal
from withgrad.library.matrix import matrix_loops
from withgrad.library.matrix.linear_systems import solve, solve_triangular
from withgrad.library.matrix.matrices import flip, like, times
from withgrad.ops.core import Array
from withgrad.ops.elementwise import chain, stop, where
from withgrad.ops.primitive import Primitive, primitive


def _like_last(*operands: Array, **options: Any) -> Array:
    return np.empty(operands[-1].shape, np.result_type(*[x.dtype for x in operands]))


def _block_triangle(a: Array, corner: Array) -> tuple[Array, Array]:
    """With the factor by which the corner is scaled down, so that it does not dominate."""
    n = a.shape[-1]
    size = np.max(abs(stop(corner)), axis=(-2, -1), keepdims=True, initial=0.0)
    size = where(size > 0, size, 1.0)
    blocks = np.zeros((*a.shape[:-2], 2 * n, 2 * n), a.dtype)
    blocks[..., :n, :n] = blocks[..., n:, n:] = a
    blocks[..., :n, n:] = corner / size
    return blocks, size


def _along_vjp(
    needed: tuple[bool, ...], g: Array, ans: Array, a: Array, way: Array, of: Primitive
) -> tuple[Array | None, Array | None]:
    n, to_a = a.shape[-1], None
    if needed[0]:
        blocks, size = _block_triangle(a, way)
        corner = np.zeros(blocks.shape, a.dtype)
        corner[..., :n, n:] = g * size
        whole = _along(flip(blocks), corner, of=of)
        to_a = whole[..., :n, :n] + whole[..., n:, n:]
    return to_a, _along(flip(a), g, of=of) if needed[1] else None


@primitive(vjp=_along_vjp, result=lambda a, way, of: like(a))
def _along(a: Array, way: Array, of: Primitive) -> Array:
    """A matrix function's derivative: the corner of the same function of a block triangle."""
    n, (blocks, size) = a.shape[-1], _block_triangle(a, way)
    return (of(blocks)[..., :n, n:] * size).astype(a.dtype, copy=False)


def _real(result: Array, what: str) -> Array:
    if np.iscomplexobj(result):
        raise Refusal(f"this matrix has a complex {what}, and withgrad works on real numbers")
    return result


def _expm_vjp(needed: tuple[bool, ...], g: Array, ans: Array, a: Array) -> tuple[Array]:
    return (_along(flip(a), g, of=expm),)


@primitive(vjp=_expm_vjp, result=like)
def expm(a: Array) -> Array:
    return la.expm(a)


def _logm_vjp(needed: tuple[bool, ...], g: Array, ans: Array, a: Array) -> tuple[Array]:
    return (_along(flip(a), g, of=logm),)


@primitive(vjp=_logm_vjp, result=lambda a: np.empty(a.shape))
def logm(a: Array) -> Array:
    return _real(la.logm(a), "logarithm").astype(np.float64, copy=False)


def _sqrtm_vjp(needed: tuple[bool, ...], g: Array, root: Array, a: Array) -> tuple[Array]:
    return (sylvester(root.T, root.T, g),)


@primitive(vjp=_sqrtm_vjp, result=like)
def sqrtm(a: Array) -> Array:
    _, power = np.frexp(np.sqrt(np.max(abs(a), initial=0)))  # SciPy squares the entries
    root = _real(la.sqrtm(np.ldexp(a, -2 * power)), "square root")
    return np.ldexp(root, power).astype(a.dtype, copy=False)


def _sylvester_vjp(
    needed: tuple[bool, ...], g: Array, x: Array, a: Array, b: Array, q: Array
) -> tuple[Array, ...]:
    to_q = _regular_sylvester(a.T, b.T, g)
    return -times(to_q, x.T), -times(x.T, to_q), to_q


@primitive(vjp=_sylvester_vjp, result=_like_last)
def sylvester(a: Array, b: Array, q: Array) -> Array:
    """`a @ x + x @ b = q`."""
    if not (np.all(np.isfinite(a)) and np.all(np.isfinite(b))):  # as in the slope of a NaN's root
        return np.full_like(q, np.nan)
    return la.solve_sylvester(a, b, q)


@primitive(vjp=_sylvester_vjp, result=_like_last)
def _regular_sylvester(a: Array, b: Array, q: Array) -> Array:
    """LAPACK answers a singular equation with the solution of a nearby one."""
    x = sylvester(a, b, q)
    if np.max(abs(a @ x + x @ b - q), initial=0) > 0.1 * np.max(abs(q), initial=0):
        raise Refusal(
            "this Sylvester or Lyapunov equation is singular, so its solution has no derivative",
            "shift `a` by a multiple of the identity",
        )
    return x


def _discrete_lyapunov_vjp(
    needed: tuple[bool, ...], g: Array, x: Array, a: Array, q: Array
) -> tuple[Array, Array]:
    to_q = discrete_lyapunov(a.T, g)
    return times(to_q, a, x.T) + times(to_q.T, a, x), to_q


@primitive(vjp=_discrete_lyapunov_vjp, result=lambda a, q: np.empty(q.shape))
def discrete_lyapunov(a: Array, q: Array) -> Array:
    """`x = a @ x @ a.T + q`."""
    return la.solve_discrete_lyapunov(a, q)


def _riccati_vjp(
    needed: tuple[bool, ...],
    g: Array,
    x: Array,
    a: Array,
    b: Array,
    q: Array,
    r: Array,
    discrete: bool,
) -> tuple[Array, ...]:
    """The gain is optimal, so `x` moves as the cost of the closed loop with that gain held."""
    g = 0.5 * (g + g.T)
    gain = solve(r + b.T @ x @ b, b.T @ x @ a) if discrete else solve(r, b.T @ x)
    closed = a - b @ gain
    to_q = discrete_lyapunov(closed, g) if discrete else sylvester(closed, closed.T, -g)
    to_a = 2.0 * (times(x, closed, to_q) if discrete else times(x, to_q))
    return to_a, -times(to_a, gain.T), to_q, times(gain, to_q, gain.T)


@primitive(vjp=_riccati_vjp, result=lambda a, b, q, r, discrete: like(a))
def riccati(a: Array, b: Array, q: Array, r: Array, discrete: bool) -> Array:
    return (la.solve_discrete_are if discrete else la.solve_continuous_are)(a, b, q, r)


# LU factors that the user holds

_permutation = Primitive(matrix_loops.permutation, kernel=matrix_loops.permutation)


def _unpermuted(x: Array, pivots: Array) -> Array:
    result = np.empty(x.shape, x.dtype)
    result[_permutation(pivots)] = x
    return result


def _lu_vjp(needed: tuple[bool, ...], g: Any, ans: Any, a: Array) -> tuple[Array]:
    lu, pivots = ans
    lower = np.tril(lu, -1) + np.eye(len(lu), dtype=lu.dtype)
    middle = np.tril(times(lower.T, np.tril(g[0], -1)), -1) + np.triu(
        times(np.triu(g[0]), np.triu(lu).T)
    )
    middle = solve_triangular(lu, middle, True, transposed=True, unit=True)
    return (_unpermuted(solve_triangular(lu, middle.T, False).T, pivots),)


@primitive(vjp=_lu_vjp, result=lambda a: (like(a), np.empty(len(a), np.int32)))
def lu_factor(a: Array) -> tuple[Array, Array]:
    return la.lu_factor(a, check_finite=False)  # type: ignore[no-any-return]


def lu_solve(lu: Array, pivots: Array, b: Array, transposed: bool) -> Array:
    if transposed:
        half = solve_triangular(lu, b, False, transposed=True)
        return _unpermuted(solve_triangular(lu, half, True, transposed=True, unit=True), pivots)
    return solve_triangular(
        lu, solve_triangular(lu, b[_permutation(pivots)], True, unit=True), False
    )


# Banded systems: `bands[above + i - j, j]` is entry `(i, j)`


def _banded_vjp(
    needed: tuple[bool, ...],
    g: Array,
    x: Array,
    bands: Array,
    b: Array,
    widths: tuple[int, int],
    transposed: bool,
) -> tuple[Array, Array]:
    to_b = solve_banded(bands, g, widths=widths, transposed=not transposed)
    if not needed[0]:
        return None, to_b
    by_row, by_column = (x, to_b) if transposed else (to_b, x)
    n, above = len(x), widths[1]
    padded = np.zeros((n + len(bands) - 1, x.shape[1]), x.dtype)
    padded[above : above + n] = by_row
    to_bands = np.empty(bands.shape, bands.dtype)
    for k in range(len(bands)):
        to_bands[k] = -np.sum(chain(padded[k : k + n], by_column), axis=1)
    return to_bands, to_b


@primitive(vjp=_banded_vjp, result=_like_last)
def solve_banded(bands: Array, b: Array, widths: tuple[int, int], transposed: bool) -> Array:
    if transposed:
        bands = np.array([np.roll(band, k - widths[1]) for k, band in enumerate(bands)][::-1])
        widths = widths[::-1]
    return la.solve_banded(widths, bands, b, check_finite=False)
