"""Eigenvalue, singular value and QR decompositions, and the pseudo-inverse.

Vectors that share a repeated value have no derivative, and asking for one raises. A function of the
values alone has a first derivative even there.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from withgrad.errors import Refusal
from withgrad.library.matrix import lapack
from withgrad.library.matrix.linear_systems import solve_triangular
from withgrad.library.matrix.matrices import (
    flip,
    halve_diagonal,
    like,
    like_second,
    on_diagonal,
    times,
)
from withgrad.ops.core import Array
from withgrad.ops.elementwise import chain, stop, where
from withgrad.ops.primitive import Primitive, primitive

_REPEATED = (
    "eigenvectors and singular vectors have no derivative where their values repeat to within "
    "rounding, as at the identity or in a matrix of low rank",
    "for a function of the matrix use cholesky, solve, or scipy.linalg's expm, logm or sqrtm; for "
    "some of the vectors, use scipy.linalg.eigh with subset_by_index",
)


def _refuse_ties(
    needed: tuple[bool, ...], uses: Array, ans: Array, values: Array, tied: Array
) -> Any:
    if np.all(uses != 0) and np.any(tied):
        raise Refusal(*_REPEATED)
    return None, None


def _two_tallies(values: Array, tied: Array) -> Array:
    return np.zeros(2)


_tallies = Primitive(_two_tallies, _refuse_ties, kernel=_two_tallies)


def _refuse_if_tied(
    needed: tuple[bool, ...], g: Array, ans: Array, x: Array, tied: Array
) -> tuple[Array, None]:
    if np.any(tied):
        raise Refusal(*_REPEATED)
    return g, None


@primitive(vjp=_refuse_if_tied, kernel=lambda x, tied: x.copy())
def _untied(x: Array, tied: Array) -> Array:
    """`x`, with no derivative at a tie."""
    return x.copy()


def _count(
    needed: tuple[bool, ...], g: Array, ans: Array, x: Array, tally: Array, tied: Array
) -> Any:
    return _untied(g, tied), np.ones(tally.shape), None


@primitive(vjp=_count, kernel=lambda x, tally, tied: x.copy())
def _counted(x: Array, tally: Array, tied: Array) -> Array:
    """`x`. A backward pass that comes through it adds 1 to the cotangent of `tally`.

    Forward mode cannot know what else will be used. It reverses this rule, and so refuses a tie.
    """
    return x.copy()


def _guarded(tied: Array, values: Array, *vectors: Array) -> tuple[Array, ...]:
    """The values and vectors, which raise at a tie if a derivative passes through both.

    The vectors' cotangent alone cannot tell. That of `(V * log(w)) @ V.T` is zero at the identity,
    as if they were unused, while the slope that it stands for is not.
    """
    tallies = _tallies(values, tied)
    guarded = [_counted(v, tallies[1], tied) for v in vectors]
    return _counted(values, tallies[0], np.zeros(0, bool)), *guarded


def _unless_tied(tied: Array, values: Array, vectors: Array) -> Array:
    """The vectors in a derivative rule, whose cotangent stands for a use of the values."""
    return _counted(vectors, _tallies(values, tied), tied)


def _tied(values: Array) -> Array:
    values = stop(values)  # the result guards a derivative, and decides no value
    return np.sum(values[..., None, :] == values[..., None], axis=-1) > 1


def _over_gaps(m: Array, values: Array) -> Array:
    """`m[i, j] / (values[j] - values[i])`, and zero on the diagonal."""
    gaps = values[..., None, :] - values[..., None]
    largest = np.max(abs(stop(values)), axis=-1, keepdims=True, initial=0.0)[..., None]
    repeated = abs(gaps) <= 32 * np.finfo(values.dtype).eps * largest  # as rounding splits a tie
    m = where(on_diagonal(m.shape[-1]), 0.0, m)
    if np.any(repeated & (abs(m) > 0)):
        raise Refusal(*_REPEATED)
    return where(on_diagonal(m.shape[-1]), 0.0, chain(m, 1.0 / where(repeated, np.nan, gaps)))


def _with_diagonal(m: Array, values: Array) -> Array:
    return where(on_diagonal(m.shape[-1]), values[..., None, :], m)


def _values_and_vectors(a: Array, **options: Any) -> tuple[Array, Array]:
    return np.empty(a.shape[:-1], a.dtype), like(a)


def _eigh_vjp(
    needed: tuple[bool, ...], g: Any, ans: Any, a: Array, lower: bool, driver: str
) -> tuple[Array]:
    values, vectors = ans[0], _unless_tied(_tied(ans[0]), *ans)
    middle = _with_diagonal(_over_gaps(times(flip(vectors), g[1]), values), g[0])
    whole = times(vectors, middle, flip(vectors))
    folded = halve_diagonal(whole + flip(whole))
    return (folded if lower else flip(folded),)


@primitive(vjp=_eigh_vjp, result=_values_and_vectors)
def _eigh(a: Array, lower: bool, driver: str) -> tuple[Array, ...]:
    """LAPACK's drivers differ in the signs of the vectors; NumPy uses "evd"."""
    if driver == "evd":
        return tuple(np.linalg.eigh(a, "L" if lower else "U"))
    return tuple(lapack.scipy_linalg().eigh(a, lower=lower, driver=driver, check_finite=False))


def eigh(a: Array, lower: bool, driver: str, wanted: Any = None) -> tuple[Array, ...]:
    """The eigenvalues and vectors, or a slice of them."""
    values, vectors = _eigh(a, lower=lower, driver=driver)
    tied = _tied(values)
    if wanted is not None:
        values, vectors, tied = values[..., wanted], vectors[..., wanted], tied[..., wanted]
    return _guarded(tied, values, vectors)


def _without_complement(basis: Array, g: Array, k: int) -> Array:
    """The cotangent of the first `k` orthonormal columns, which the others must turn to follow."""
    spare, to_spare = basis[..., k:], g[..., k:]
    turning = where(on_diagonal(spare.shape[-1]), 0.0, flip(spare) @ to_spare)
    if np.any(turning != 0):
        raise Refusal(
            "the extra columns of a full SVD or complete QR are not unique, so have no derivative",
            'pass full_matrices=False or mode="reduced"',
        )
    arbitrary = np.sum(chain(turning, np.nan))  # zero here, but it marks their tangents as NaN
    return g[..., :k] - times(spare, flip(to_spare), basis[..., :k]) + arbitrary


def _tied_singular(a: Array, s: Array) -> Array:
    # Beyond the square, a matrix has further singular values that are all zero.
    return _tied(s) | ((s == 0) & (a.shape[-2] != a.shape[-1]))


def _svd_vjp(needed: tuple[bool, ...], g: Any, ans: Any, a: Array, full: bool) -> tuple[Array]:
    s, to_u, to_v = ans[1], g[0], flip(g[2])
    u, v = [_unless_tied(_tied_singular(a, s), s, x) for x in (ans[0], flip(ans[2]))]
    k = s.shape[-1]
    if full:
        to_u, to_v = _without_complement(u, to_u, k), _without_complement(v, to_v, k)
        u, v = u[..., :k], v[..., :k]
    left, right = times(flip(u), to_u), times(flip(v), to_v)
    together = _over_gaps(0.5 * (left + right), s)
    apart = chain(left - right, 0.5 / (s[..., None, :] + s[..., None]))
    middle = _with_diagonal(together + flip(together) + apart - flip(apart), g[1])
    to_a = times(u, middle, flip(v))
    if a.shape[-2] > k:
        to_a = to_a + times(chain(to_u - times(u, left), 1.0 / s[..., None, :]), flip(v))
    if a.shape[-1] > k:
        to_a = to_a + times(u, flip(chain(to_v - times(v, right), 1.0 / s[..., None, :])))
    return (to_a,)


def _svd_result(a: Array, full: bool) -> tuple[Array, ...]:
    stack, (m, n) = a.shape[:-2], a.shape[-2:]
    k = min(m, n)
    shapes = [(m, m if full else k), (k,), (n if full else k, n)]
    return tuple([np.empty(stack + shape, a.dtype) for shape in shapes])


@primitive(vjp=_svd_vjp, result=_svd_result)
def _svd(a: Array, full: bool) -> tuple[Array, ...]:
    return tuple(np.linalg.svd(a, full))


def svd(a: Array, full: bool) -> tuple[Array, Array, Array]:
    u, s, vh = _svd(a, full=full)
    s, u, vh = _guarded(_tied_singular(a, s), s, u, vh)
    return u, s, vh


def _qr_vjp(needed: tuple[bool, ...], g: Any, ans: Any, a: Array, full: bool) -> tuple[Array]:
    k = min(a.shape[-2:])
    q, r, to_r = ans[0][..., :k], ans[1][..., :k, :k], np.triu(g[1][..., :k, :])
    to_q = _without_complement(ans[0], g[0], k) if full else g[0]
    to_q = to_q + times(a[..., k:], flip(to_r[..., k:]))  # columns beyond the square are q.T @ a
    along = times(flip(q), to_q)
    turn = along + times(r, flip(to_r[..., :k]))
    # A square q is settled without r's last pivot, and so its derivative must not divide by that.
    across = times(q, np.tril(turn - flip(turn), -1))
    if a.shape[-2] > k:
        across = across + to_q - times(q, along)
    to_square = times(q, to_r[..., :k]) + flip(solve_triangular(r, flip(across), False))
    return (np.concatenate([to_square, times(q, to_r[..., k:])], axis=-1),)


def _qr_result(a: Array, full: bool) -> tuple[Array, Array]:
    stack, (m, n) = a.shape[:-2], a.shape[-2:]
    k = m if full else min(m, n)
    return np.empty((*stack, m, k), a.dtype), np.empty((*stack, k, n), a.dtype)


@primitive(vjp=_qr_vjp, result=_qr_result)
def qr(a: Array, full: bool) -> tuple[Array, ...]:
    return tuple(np.linalg.qr(a, "complete" if full else "reduced"))


def _pull_back_tall(g: Array, p: Array, a: Array) -> Array:
    tall = times(flip(g), p, flip(p))
    wide = times(flip(p), p, flip(g))
    return tall - times(a, p, tall) + wide - times(wide, p, a) - times(flip(p), g, flip(p))


def _constant_rank_vjp(
    needed: tuple[bool, ...], g: Array, p: Array, a: Array, value: Array
) -> tuple[Array, None]:
    if a.shape[-1] > a.shape[-2]:  # so that no product is a square of the longer side
        return flip(_pull_back_tall(flip(g), flip(p), flip(a))), None
    return _pull_back_tall(g, p, a), None


@primitive(vjp=_constant_rank_vjp, result=like_second, kernel=lambda a, value: value.copy())
def _constant_rank_inverse(a: Array, value: Array) -> Array:
    """The pseudo-inverse of `a`, given its value, with a derivative that allows repeated values."""
    return value.copy()


def _inverted(u: Array, s: Array, vh: Array, kept: Array) -> Array:
    return (flip(vh) * where(kept, 1.0 / where(kept, s, 1.0), 0.0)[..., None, :]) @ flip(u)


def pseudo_inverse(a: Array, relative: Array, absolute: Array = 0.0) -> tuple[Array, Array, Array]:
    """The pseudo-inverse, the rank and the singular values. Those up to the cutoff count as 0."""
    u, s, vh = _svd(a, full=False)
    largest = s[..., :1]
    kept = s > absolute + np.asarray(relative)[..., None] * largest
    rounding = 16 * max(a.shape[-2:]) * np.finfo(a.dtype).eps * largest
    if np.all(kept | (s <= rounding)):
        value = _constant_rank_inverse(a, _inverted(stop(u), stop(s), stop(vh), kept))
    else:  # factorised afresh, so that only this path differentiates the vectors
        gaps = stop(s[..., :-1] - s[..., 1:])
        u, again, vh = svd(_untied(a, kept[..., :-1] & (gaps <= stop(rounding))), False)
        value = _inverted(u, again, vh, kept)
    return value, np.sum(kept, axis=-1), s
