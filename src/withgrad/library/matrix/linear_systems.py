"""Solves, determinants and the Cholesky factor, as primitives on square floating-point matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from withgrad.library.matrix import lapack, matrix_loops, tiny_matrices
from withgrad.library.matrix.matrices import (
    as_system,
    diagonal,
    flip,
    halve_diagonal,
    is_tiny,
    like,
    like_second,
    mirror,
    on_diagonal,
    outer,
    times,
    triangle,
)
from withgrad.ops.core import Array
from withgrad.ops.elementwise import chain, where
from withgrad.ops.primitive import Primitive, primitive

# General systems

_eliminate = Primitive(
    lapack.factorize,
    result=lambda a: (like(a), np.empty(len(a), np.int32)),
    kernel=matrix_loops.factorize,
    can_fail=False,
)


def _factorize(a: Array) -> Any:
    """A large lower triangle, such as a Cholesky factor, is its own LU but for the diagonal."""
    if len(a) > 16 and a[0, -1] == 0 and np.all(diagonal(a) != 0) and not np.any(np.triu(a, 1)):
        columns = where(on_diagonal(len(a)), a.T, a.T * (1.0 / diagonal(a))[:, None])
        return np.ascontiguousarray(columns), np.arange(len(a), dtype=np.int32)
    return _eliminate(a)


factorize = Primitive(_factorize, kernel=_factorize)


def factors_of(a: Array) -> tuple[Array, ...]:
    """Constant LU factors that the value and every derivative reuse, where that pays."""
    return () if a.ndim > 2 or is_tiny(a) else factorize(a)


def _solve_vjp(
    needed: tuple[bool, ...],
    g: Array,
    x: Array,
    a: Array,
    b: Array,
    *factors: Array,
    transposed: bool,
) -> tuple[Array, ...]:
    to_b = _solve(a, g, *factors, transposed=not transposed)
    to_a = None
    if needed[0]:
        to_a = outer(x, -to_b) if transposed else outer(-to_b, x)
    return (to_a, to_b, *[None for _ in factors])


@primitive(
    vjp=_solve_vjp, result=like_second, inline=tiny_matrices.solve, kernel=matrix_loops.solve
)
def _solve(a: Array, b: Array, *factors: Array, transposed: bool) -> Array:
    if factors:
        return lapack.solve(factors[0], factors[1], b, transposed)
    return np.linalg.solve(flip(a) if transposed else a, b)


def solve(a: Array, b: Array) -> Array:
    """`a @ x = b`, for a vector, a matrix or a stack of matrices `b`."""
    a, columns = as_system(a, b)
    factors = factors_of(a)
    if factors and np.any(diagonal(factors[0]) == 0):
        raise LinAlgError("Singular matrix")
    x = _solve(a, columns, *factors, transposed=False)
    return x[..., 0] if b.ndim == 1 else x


def identity_like(a: Array) -> Array:
    return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape)


def inverse(a: Array) -> Array:
    return solve(a, identity_like(a))


# Triangular systems


def _triangular_vjp(
    needed: tuple[bool, ...],
    g: Array,
    x: Array,
    a: Array,
    b: Array,
    lower: bool,
    transposed: bool,
    unit: bool,
) -> tuple[Array, Array]:
    to_b = _solve_triangular(a, g, lower=lower, transposed=not transposed, unit=unit)
    if not needed[0]:
        return None, to_b
    return triangle(outer(x, -to_b) if transposed else outer(-to_b, x), lower, unit), to_b


@primitive(
    vjp=_triangular_vjp,
    result=like_second,
    inline=tiny_matrices.solve_triangular,
    kernel=matrix_loops.solve_triangular,
)
def _solve_triangular(a: Array, b: Array, lower: bool, transposed: bool, unit: bool) -> Array:
    if a.ndim == 2:
        return lapack.solve_triangular(a, b, lower, transposed, unit)
    a = triangle(a, lower, unit) + (identity_like(a) if unit else 0)
    a = flip(a) if transposed else a
    if lower == transposed:
        return np.linalg.solve(a, b)
    # Reversed, a lower triangle is an upper one, which elimination leaves alone.
    return np.linalg.solve(a[..., ::-1, ::-1], b[..., ::-1, :])[..., ::-1, :]


def solve_triangular(
    a: Array, b: Array, lower: bool, transposed: bool = False, unit: bool = False
) -> Array:
    """Reads one triangle of `a`, without its diagonal if `unit`. Does not check for zero pivots."""
    a, columns = as_system(a, b)
    x = _solve_triangular(a, columns, lower=lower, transposed=transposed, unit=unit)
    return x[..., 0] if b.ndim == 1 else x


# Determinants


def _per_matrix(a: Array, *factors: Array) -> Array:
    return np.empty(a.shape[:-2], a.dtype)[()]


def _spread(x: Array) -> Array:
    """One number per matrix, shaped to multiply its entries."""
    return x[..., None, None] if x.ndim else x


def _slogdet_vjp(
    needed: tuple[bool, ...], g: Any, ans: Any, a: Array, *factors: Array
) -> tuple[Array, ...]:
    singular, identity = _spread(ans[0] == 0), identity_like(a)
    slope = _solve(where(singular, identity, a), identity, *factors, transposed=True)
    return (chain(_spread(g[1]), where(singular, np.nan, slope)), *[None for _ in factors])


@primitive(
    vjp=_slogdet_vjp,
    result=lambda a: (_per_matrix(a), _per_matrix(a)),
    inline=tiny_matrices.slogdet,
    kernel=matrix_loops.slogdet,
)
def slogdet(a: Array, *factors: Array) -> Any:
    with np.errstate(divide="ignore"):
        return matrix_loops.slogdet(a, *factors) if factors else tuple(np.linalg.slogdet(a))


def _det_vjp(
    needed: tuple[bool, ...], g: Array, ans: Array, a: Array, *factors: Array
) -> tuple[Array, ...]:
    return (chain(_spread(g), _cofactors(a)), *[None for _ in factors])


@primitive(vjp=_det_vjp, result=_per_matrix, inline=tiny_matrices.det, kernel=matrix_loops.det)
def det(a: Array, *factors: Array) -> Array:
    with np.errstate(divide="ignore"):
        return matrix_loops.det(a, *factors) if factors else np.linalg.det(a)


def _products_of_others(x: Array) -> Array:
    """For each entry of the last axis, the product of the rest, without dividing."""
    before, after = np.ones_like(x), np.ones_like(x)
    before[..., 1:] = np.cumprod(x[..., :-1], axis=-1)
    after[..., :-1] = np.cumprod(x[..., :0:-1], axis=-1)[..., ::-1]
    return before * after


def _oriented_svd(a: Array) -> tuple[Array, Array, Array]:
    """An SVD whose middle factor alone has the determinant of `a`."""
    u, s, vh = np.linalg.svd(a)
    sign = np.sign(np.linalg.det(u @ vh))[..., None]
    s[..., :1] *= sign
    u[..., :1] *= sign[..., None]
    return u, s, vh


def _cofactors_vjp(needed: tuple[bool, ...], g: Array, ans: Array, a: Array) -> tuple[Array]:
    return (_cofactor_slope(a, g),)


@primitive(result=like, can_fail=False)
def _singular_cofactors(a: Array) -> Array:
    u, s, vh = _oriented_svd(a)
    return (u * _products_of_others(s)[..., None, :]) @ vh


def _cofactor_matrix(a: Array) -> Array:
    """The gradient of the determinant, which exists for singular matrices too."""
    factors = factors_of(a)
    value = det(a, *factors)
    if np.all(value != 0):
        return _spread(value) * _solve(a, identity_like(a), *factors, transposed=True)
    return _singular_cofactors(a)


_cofactors = Primitive(_cofactor_matrix, _cofactors_vjp, kernel=_cofactor_matrix)


def _cofactor_slope_vjp(
    needed: tuple[bool, ...], g: Array, ans: Array, a: Array, h: Array
) -> tuple[Array, Array]:
    to_a = None
    if needed[0]:
        x, y = solve(a, h), solve(a, g)
        trace_x, trace_y, trace_xy = [_spread(np.sum(diagonal(m), axis=-1)) for m in (x, y, x @ y)]
        middle = (trace_x * trace_y - trace_xy) * identity_like(a) - trace_y * x - trace_x * y
        to_a = _cofactors(a) @ flip(middle + x @ y + y @ x)
    return to_a, _cofactor_slope(a, g)


@primitive(vjp=_cofactor_slope_vjp, result=like)
def _cofactor_slope(a: Array, h: Array) -> Array:
    """The Hessian of the determinant times `h`, worked out where `a` is diagonal."""
    u, s, vh = _oriented_svd(a)
    same = on_diagonal(a.shape[-1])
    without_pair = np.where(same, 0, _products_of_others(np.where(same, 1, s[..., None, :])))
    h = flip(u) @ h @ flip(vh)
    return u @ np.where(same, without_pair @ diagonal(h)[..., None], -without_pair * flip(h)) @ vh


# Cholesky


def _cholesky_vjp(needed: tuple[bool, ...], g: Array, factor: Array, a: Array) -> tuple[Array]:
    return (_cholesky_pullback(factor, g),)


@primitive(
    vjp=_cholesky_vjp,
    result=like,
    inline=tiny_matrices.cholesky,
    kernel=matrix_loops.cholesky,
    takes_out=True,
)
def cholesky(a: Array, *, out: Array = None) -> Array:
    """The lower factor, which depends on the lower triangle of `a` alone."""
    return lapack.cholesky(a, out) if a.ndim == 2 else np.linalg.cholesky(a)


def between_inverses(factor: Array, symmetric: Array, transposed: bool = False) -> Array:
    """`inv(factor) @ symmetric @ inv(factor).T` for a lower triangle, or with its transpose."""
    half = solve_triangular(factor, symmetric, True, transposed)
    return solve_triangular(factor, flip(half), True, transposed)


def _pullback_vjp(
    needed: tuple[bool, ...], h: Array, ans: Array, factor: Array, g: Array
) -> tuple[Array, Array]:
    h = mirror(h)
    middle = halve_diagonal(between_inverses(factor, h))
    to_factor = None
    if needed[0]:
        through_inverses = times(ans + flip(ans), flip(solve_triangular(factor, h, True)))
        to_factor = np.tril(times(np.tril(g), flip(middle)) - through_inverses)
    return to_factor, times(factor, middle)


@primitive(vjp=_pullback_vjp, result=like, kernel=matrix_loops.cholesky_pullback, takes_out=True)
def _cholesky_pullback(factor: Array, g: Array, *, out: Array = None) -> Array:
    if g.ndim == 2:
        return lapack.cholesky_pullback(factor, g, out)
    return halve_diagonal(between_inverses(factor, mirror(flip(factor) @ np.tril(g)), True))
