"""Solutions of sparse systems, as primitives whose derivatives reuse the factorisation.

The arrays are those of a square csr matrix with no entry twice.
"""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from numpy.linalg import LinAlgError
from scipy.sparse import linalg

from withgrad.errors import Refusal
from withgrad.ops.core import Array
from withgrad.ops.primitive import primitive
from withgrad.sparse.products import outer_on_pattern, product
from withgrad.sparse.recent import Recent, new_ticket

if TYPE_CHECKING:
    from withgrad.sparse.factors import Factor

# None, or whether the matrix is a lower triangle and whether its diagonal is taken to be ones.
Triangularity = tuple[bool, bool] | None
_LOOSEST_ADJOINT, _DEFAULT_ADJOINT = 1e-7, 1e-10  # relative residuals
_factors: Recent[Factor] = Recent(3, 2**26)


def _factor_of(values: Array, major: Array, minor: Array, triangle: Triangularity) -> Factor:
    from withgrad.sparse import factors  # which imports the compiler

    arrays = np.asarray(values, np.float64), major, minor
    return factors.general(*arrays) if triangle is None else factors.Triangle(*arrays, *triangle)


@primitive(result=lambda *arrays, **options: np.empty(2, np.int64), can_fail=False)
def factorize(
    values: Array, major: Array, minor: Array, triangle: Triangularity, warns: bool
) -> np.ndarray:
    """A ticket for the factorisation, and whether the matrix is exactly singular."""
    factor, ticket = _factor_of(values, major, minor, triangle), new_ticket()
    _factors.put(ticket, factor, factor.bytes)
    has_failed = factor.is_singular and (triangle is not None or not factor.bytes)
    if has_failed and warns:
        warnings.warn("Matrix is exactly singular", linalg.MatrixRankWarning, stacklevel=2)
    return np.array([ticket, has_failed], np.int64)


def _to_values(x: Array, to_b: Array, major: Array, minor: Array, transposed: bool) -> Array:
    return outer_on_pattern(*((x, -to_b) if transposed else (-to_b, x)), major, minor)


def _solve_vjp(
    needed: tuple[bool, ...],
    g: Array,
    x: Array,
    values: Array,
    b: Array,
    major: Array,
    minor: Array,
    ticket: Array,
    transposed: bool,
    triangle: Triangularity,
    is_derivative: bool = False,
) -> tuple[Array, ...]:
    options = {"transposed": not transposed, "triangle": triangle, "is_derivative": True}
    to_b = solve(values, g, major, minor, ticket, **options)
    to_values = _to_values(x, to_b, major, minor, transposed) if needed[0] else None
    return to_values, to_b, None, None, None


def _like_b(values: Array, b: Array, *rest: Array, **options: object) -> Array:
    return np.empty(b.shape, b.dtype)


@primitive(vjp=_solve_vjp, result=_like_b, can_fail=False)
def solve(
    values: Array,
    b: Array,
    major: Array,
    minor: Array,
    ticket: Array,
    transposed: bool,
    triangle: Triangularity,
    is_derivative: bool = False,
) -> Array:
    factor = _factors.get(int(ticket[0]))
    if factor is None:
        factor = _factor_of(values, major, minor, triangle)
        _factors.put(int(ticket[0]), factor, factor.bytes)
    if is_derivative and factor.is_singular:
        raise LinAlgError(
            "withgrad gives no derivative for a sparse matrix that is singular to working precision"
        )
    return factor.solve(np.asarray(b, np.float64), transposed).astype(b.dtype, copy=False)


def _solve_with_vjp(
    needed: tuple[bool], g: Array, x: Array, b: Array, factor: linalg.SuperLU, transposed: bool
) -> tuple[Array]:
    return (solve_with(g, factor=factor, transposed=not transposed),)


@primitive(
    vjp=_solve_with_vjp,
    result=lambda b, factor, transposed: np.empty(b.shape, b.dtype),
    can_fail=False,
)
def solve_with(b: Array, factor: linalg.SuperLU, transposed: bool) -> Array:
    """With a factorisation that SciPy itself made, of a constant matrix."""
    x = factor.solve(b, "T" if transposed else "N")
    if x.dtype.kind == "c":
        raise Refusal("withgrad follows a factorisation of constants only if it is real")
    return x


# Iterations. Their results are differentiated as exact solutions, by iterating on the transpose.


def _iterate_vjp(
    needed: tuple[bool, ...],
    g: tuple[Array, Array],
    ans: tuple[Array, Array],
    values: Array,
    b: Array,
    major: Array,
    minor: Array,
    start: Array,
    limits: Array,
    *preconditioner: Array,
    method: Any,
    transposed: bool,
    settings: tuple[tuple[str, object], ...],
) -> tuple[Array, ...]:
    rtol = min(limits[0], _LOOSEST_ADJOINT) if limits[0] > 0 else _DEFAULT_ADJOINT
    own = np.zeros(len(b), b.dtype), np.array([rtol, 0.0, max(limits[2], 10.0 * len(b))])
    options = {"method": method, "transposed": not transposed, "settings": settings}
    if ans[1] != 0:
        raise LinAlgError("withgrad gives no derivative where an iterative solver did not converge")
    to_b, status = iterate(values, g[0], major, minor, *own, *preconditioner, **options)
    if status != 0:
        raise LinAlgError("withgrad's iterative solve for the derivative did not converge")
    to_values = _to_values(ans[0], to_b, major, minor, transposed) if needed[0] else None
    return (to_values, to_b, *[None] * (4 + len(preconditioner)))


def _conjugate_gradients(
    values: Array,
    b: Array,
    major: Array,
    minor: Array,
    start: Array,
    limits: Array,
    *preconditioner: Array,
    method: Any,
    transposed: bool,
    settings: object,
) -> Any:
    if method is not linalg.cg:
        return NotImplemented
    options = {"by_rows": not transposed, "height": len(b)}
    goal = max(limits[1], limits[0] * np.sqrt(b @ b))
    x = np.where(goal == 0 or b @ b == 0, 0, start)
    residual = b - product(values, x, major, minor, **options)
    direction, before, status = np.zeros(len(b), b.dtype), 1.0, int(limits[2]) * int(b @ b != 0)
    for _ in range(status):
        if np.sqrt(residual @ residual) < goal:
            status = 0
            break
        z = residual
        if preconditioner:
            z = product(preconditioner[0], residual, *preconditioner[1:], **options)
        now = residual @ z
        direction[:] = z + now / before * direction
        image = product(values, direction, major, minor, **options)
        step = now / (direction @ image)
        x += step * direction
        residual -= step * image
        before = now
    return x, np.int64(status)


@primitive(
    vjp=_iterate_vjp,
    result=lambda values, b, *rest, **options: (_like_b(values, b), np.empty((), np.int64)),
    kernel=_conjugate_gradients,
    can_fail=False,
)
def iterate(
    values: Array,
    b: Array,
    major: Array,
    minor: Array,
    start: Array,
    limits: Array,
    *preconditioner: Array,
    method: Any,
    transposed: bool,
    settings: tuple[tuple[str, object], ...],
) -> tuple[Array, Array]:
    """`limits` holds `rtol`, `atol` and `maxiter`."""
    kind, shape = sp.csc_array if transposed else sp.csr_array, (len(b), len(b))
    options = dict(settings, rtol=limits[0], atol=limits[1], maxiter=int(limits[2]))
    if preconditioner:
        options["M"] = kind((preconditioner[0], preconditioner[2], preconditioner[1]), shape)
    x, status = method(kind((values, minor, major), shape), b, start, **options)
    return np.array(x, b.dtype), np.int64(status)
