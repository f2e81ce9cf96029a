"""Symmetric and triangular bands, as primitives. `bands[k, j]` is entry `(j + k, j)`."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import scipy.linalg as la
from numpy.linalg import LinAlgError

from withgrad.derivatives import vjp
from withgrad.ops.core import Array
from withgrad.ops.elementwise import chain
from withgrad.ops.primitive import Primitive, primitive
from withgrad.runtime.compiled import jit

Loops = Callable[..., tuple[Array, ...]]


def _pullback(loops: Loops, count: int, /, *arrays: Array) -> tuple[Array, ...]:
    return vjp(loops, *arrays[:count])[1](arrays[count:])  # type: ignore[no-any-return]


@functools.cache
def _compiled_pullback(loops: Loops, count: int) -> Primitive:
    pullback = functools.partial(_pullback, loops, count)
    return _with_compiled_derivatives(jit(pullback), pullback)


def _with_compiled_derivatives(forward: Loops, loops: Loops) -> Primitive:
    """Uncompiled code would record a recurrence step by step, so it has these loops compiled."""

    def rule(needed: object, g: tuple[Array, ...], ans: object, *arrays: Array) -> Array:
        return _compiled_pullback(loops, len(arrays))(*arrays, *g)

    return Primitive(forward, rule, inline=loops)


def _factorize_by_loops(bands: Array) -> tuple[Array]:
    factor, size = bands.copy(), bands.shape[1]
    for j in range(size):
        if not factor[0, j] > 0:
            raise LinAlgError("the matrix is not positive definite")
        factor[0, j] = np.sqrt(factor[0, j])
        for k in range(1, len(bands)):
            factor[k, j] = factor[k, j] / factor[0, j] if j + k < size else factor[k, j]
        for k in range(1, len(bands)):
            for i in range(k, len(bands)):
                if j + i < size:
                    factor[i - k, j + k] -= factor[k, j] * factor[i, j]
    return (factor,)


cholesky = _with_compiled_derivatives(
    lambda bands: (la.cholesky_banded(bands, lower=True, check_finite=False),), _factorize_by_loops
)


def outer_on_bands(left: Array, right: Array, count: int) -> Array:
    """The first `count` lower bands of `left @ right.T`."""
    size, result = len(left), np.zeros((count, len(left)), left.dtype)
    for k in range(min(count, size)):
        result[k, : size - k] = np.sum(chain(left[k:], right[: size - k]), axis=1)
    return result


def _substitute_by_loops(factor: Array, b: Array, transposed: bool) -> Array:
    x, size = b.copy(), len(b)
    for step in range(size):
        j = size - 1 - step if transposed else step
        for k in range(1, len(factor)):
            if step >= k:
                x[j] -= factor[k, j] * x[j + k] if transposed else factor[k, j - k] * x[j - k]
        x[j] *= 1 / factor[0, j]
    return x


def _substitute_vjp(
    needed: tuple[bool, bool], g: Array, x: Array, factor: Array, b: Array, transposed: bool
) -> tuple[Array, Array]:
    to_b = substitute(factor, g, transposed=not transposed)
    sides = (x, -to_b) if transposed else (-to_b, x)
    return outer_on_bands(*sides, len(factor)) if needed[0] else None, to_b


@primitive(vjp=_substitute_vjp, kernel=_substitute_by_loops, can_fail=False)
def substitute(factor: Array, b: Array, transposed: bool) -> Array:
    """Divides the columns of `b` by a lower triangle, or by its transpose."""
    solve = la.get_blas_funcs("tbsv", (factor, b))
    factor = np.asfortranarray(factor)
    columns = [solve(len(factor) - 1, factor, x, lower=1, trans=int(transposed)) for x in b.T]
    return np.array(columns, b.dtype).reshape(b.shape[::-1]).T


def solve_factored(factor: Array, b: Array) -> Array:
    return substitute(factor, substitute(factor, b, transposed=False), transposed=True)


def _solve_vjp(
    needed: tuple[bool, ...], g: Array, x: Array, bands: Array, b: Array, factor: Array
) -> tuple[Array, ...]:
    to_b = solve(bands, g, factor)
    if not needed[0]:
        return None, to_b, None
    both = outer_on_bands(-to_b, x, len(bands)) + outer_on_bands(x, -to_b, len(bands))
    return both * np.where(np.arange(len(bands)) == 0, 0.5, 1.0)[:, None], to_b, None


def _solve(bands: Array, b: Array, factor: Array) -> Array:
    """`factor` is a constant, which the value and every derivative share."""
    return solve_factored(factor, b)


solve = Primitive(_solve, _solve_vjp, kernel=_solve, can_fail=False)
