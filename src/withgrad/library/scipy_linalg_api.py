"""Stand-ins for `scipy.linalg`. The `overwrite_*` flags only permit, so nothing is overwritten."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg as la
from numpy.typing import ArrayLike

from withgrad.errors import Refusal
from withgrad.library import linalg
from withgrad.library.basics import Axes, is_single, length_of
from withgrad.library.matrix import linear_systems, matrix_equations, spectral
from withgrad.library.matrix.matrices import as_floats, as_matrices, diagonal, flip, mirror
from withgrad.library.special_matrices import toeplitz
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.elementwise import graft, where
from withgrad.ops.primitive import primitive
from withgrad.ops.registry import implements
from withgrad.ops.routines import gives_way_to


def _finite(a: ArrayLike, check: bool) -> Array:
    a = as_floats(a)
    if check and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


def _square(a: ArrayLike, check: bool) -> Array:
    a = _finite(a, check)
    if a.ndim < 2:
        raise Refusal("withgrad's scipy.linalg needs a matrix here", "use np.atleast_2d")
    if a.shape[-1] != a.shape[-2]:
        raise ValueError("expected a square matrix")
    return a


def _is_transposed(trans: Any) -> bool:
    if core.fixed(trans) not in (0, 1, 2, "N", "T", "C"):
        raise Refusal(f"withgrad's solvers do not take trans={trans!r}", "use 0 or 1")
    return trans not in (0, "N")


def _system(a: ArrayLike, b: ArrayLike, check: bool) -> tuple[Array, Array]:
    a, b = _square(a, check), _finite(b, check)
    if b.ndim == 0 or (a.shape[-1] == 1 and b.shape[-2:][0] != 1):
        raise Refusal("withgrad's solvers need a row of `b` for each of the matrix's", "reshape it")
    return a, b


@implements(la.solve_triangular)
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    a, b = _system(a, b, check_finite)
    if not unit_diagonal and np.any(diagonal(a) == 0):
        raise la.LinAlgError("singular matrix: a zero on the diagonal")
    return linear_systems.solve_triangular(a, b, lower, _is_transposed(trans), unit_diagonal)


@implements(la.cholesky)
def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    return linalg.cholesky(_square(a, check_finite), upper=not lower)


@implements(la.cho_factor)
def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    a = _one_square(a, check_finite)
    written = np.tri(a.shape[-1], dtype=bool)
    return where(written if lower else written.T, linalg.cholesky(a, upper=not lower), a), lower


def _is_lower(flag: Any) -> bool:
    """Of a stack, SciPy's `cho_factor` gives an array of flags."""
    return bool(core.fixed(np.asarray(core.fixed(flag)).item()))


@implements(la.cho_solve)
def cho_solve(
    c_and_lower: Any, b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    factor, lower = _square(c_and_lower[0], check_finite), _is_lower(c_and_lower[1])
    b = _finite(b, check_finite)
    half = linear_systems.solve_triangular(
        factor, b[:, None] if b.ndim == 1 else b, lower, not lower
    )
    x = linear_systems.solve_triangular(factor, half, lower, lower)
    return x[..., 0] if b.ndim == 1 else x


@implements(la.solve)
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a, b = _system(a, b, check_finite)
    if assume_a in ("pos", "positive definite"):
        return cho_solve((linalg.cholesky(a, upper=not lower), lower), b, check_finite=False)
    if assume_a in ("lower triangular", "upper triangular"):
        return solve_triangular(
            a, b, transposed, assume_a == "lower triangular", check_finite=False
        )
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = mirror(a, lower)
    elif assume_a not in (None, "gen", "general"):
        raise Refusal(f"withgrad's solve does not take assume_a={assume_a!r}", "leave it out")
    return linear_systems.solve(flip(a) if transposed else a, b)


@implements(la.lu_factor)
def lu_factor(
    a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Array]:
    a = _one_matrix(a, check_finite)
    if len(a) != a.shape[1]:
        raise Refusal("withgrad's lu_factor takes a square matrix as `a`", "use qr")
    return matrix_equations.lu_factor(a)  # type: ignore[no-any-return]


def _one_matrix(a: ArrayLike, check: bool = True) -> Array:
    a = _finite(a, check)
    if a.ndim != 2:
        raise Refusal(
            "withgrad's scipy.linalg takes one matrix here", "reshape it, or write a loop"
        )
    return a


def _one_square(a: ArrayLike, check: bool = True) -> Array:
    return _square(_one_matrix(a, check), False)


@implements(la.lu_solve)
def lu_solve(
    lu_and_piv: Any,
    b: ArrayLike,
    trans: Any = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    (lu, pivots), b = lu_and_piv, _finite(b, check_finite)
    lu, pivots = _one_square(lu, False), np.asarray(pivots)
    if b.ndim not in (1, 2):
        raise Refusal("withgrad's lu_solve takes a vector or matrix as `b`", "write a loop")
    if (
        pivots.shape != (len(lu),)
        or pivots.dtype.kind != "i"
        or np.any((pivots < 0) | (pivots >= len(lu)))
    ):
        raise Refusal("withgrad's lu_solve takes `lu_and_piv` only as lu_factor gives them")
    if len(b) != len(lu):
        raise ValueError("Shapes of lu and b are incompatible")
    return matrix_equations.lu_solve(lu, pivots, b, _is_transposed(trans))


@implements(la.inv)
def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return linear_systems.inverse(_square(a, check_finite))


@implements(la.det)
def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    a = np.asarray(_square(a, check_finite), np.float64)
    if a.ndim > 2 and core.known(a.shape[-1]) and a.shape[-1] == 1:
        return a[..., 0, 0]  # a view, as in SciPy
    return linalg.det(a)


def _subset(a: Array, first: Any, last: Any) -> slice:
    if not 0 <= first <= last < a.shape[-1]:
        raise ValueError("Requested eigenvalue indices are not valid")
    return slice(first, last + 1)


@primitive(result=lambda a, ends, lower, driver: np.empty((len(a), ends[1] - ends[0] + 1), a.dtype))
def _some_vectors(a: Array, ends: Array, lower: bool, driver: str | None) -> Array:
    """LAPACK gives a subset of the eigenvectors other signs than it gives the whole."""
    return la.eigh(a, lower=lower, subset_by_index=list(ends), driver=driver)[1]


@implements(la.eigh)
@gives_way_to(la.eigh)
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: Any = None,
    driver: str | None = None,
    check_finite: bool = True,
) -> Any:
    a = _square(a, check_finite)
    drivers = ("ev", "evd", "evr", "evx") if b is None else ("gv", "gvd", "gvx")
    if driver is not None and driver not in drivers:
        raise ValueError(f"the driver must be one of {drivers}")
    if subset_by_index is not None and driver in ("ev", "evd", "gv", "gvd"):
        raise ValueError(f"'{driver}' cannot compute subsets of eigenvalues")
    wanted = None if subset_by_index is None else _subset(a, *subset_by_index)
    if b is not None and subset_by_index is not None and not eigvals_only:
        raise Refusal("withgrad's eigh takes no `subset_by_index` with `b`", "slice the vectors")
    if b is None:
        values, vectors = spectral.eigh(a, lower, driver or "evr", wanted)
        if wanted is not None and not eigvals_only:
            signed = _some_vectors(
                _one_square(a), np.array(subset_by_index), lower=lower, driver=driver
            )
            vectors = graft(signed, vectors * np.sign(np.sum(vectors * signed, axis=0)))
    else:
        factor = linear_systems.cholesky(mirror(_square(b, check_finite), lower))
        reduced = linear_systems.between_inverses(factor, mirror(a, lower))
        values, vectors = spectral.eigh(reduced, lower, (driver or "gvd").replace("g", "e"), wanted)
        vectors = linear_systems.solve_triangular(factor, vectors, True, True)
    return values if eigvals_only else (values, vectors)


@implements(la.eigvalsh)
@gives_way_to(la.eigvalsh)
def eigvalsh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    *,
    lower: bool = True,
    subset_by_index: Sequence[int] | None = None,
    driver: str | None = None,
    check_finite: bool = True,
) -> Array:
    return eigh(
        a,
        b,
        lower=lower,
        eigvals_only=True,
        subset_by_index=subset_by_index,
        driver=driver,
        check_finite=check_finite,
    )


@implements(la.svd)
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
) -> Any:
    result = linalg.svd(_finite(a, check_finite), full_matrices, compute_uv)
    return tuple(result) if compute_uv else result


@implements(la.svdvals)
def svdvals(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return linalg.svdvals(_finite(a, check_finite))


@implements(la.qr)
def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    *,
    mode: str = "full",
    check_finite: bool = True,
) -> tuple[Array, ...]:
    if mode not in ("full", "economic", "r"):
        raise Refusal(f"withgrad's qr does not take mode={mode!r}", "use full, economic or r")
    a = as_matrices(_finite(a, check_finite))
    if a.size == 0:
        raise Refusal("withgrad's scipy.linalg.qr takes no empty array", "use np.linalg.qr")
    q, r = spectral.qr(a, full=mode != "economic")
    return (r,) if mode == "r" else (q, r)


@implements(la.pinv)
def pinv(
    a: ArrayLike,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    a = as_matrices(_finite(a, check_finite))
    relative = linalg.rank_tolerance(a) if rtol is None else rtol
    absolute = 0.0 if atol is None else atol
    if not (is_single(relative) and is_single(absolute)):
        raise Refusal("withgrad's pinv takes one number each as `atol` and `rtol`")
    if relative < 0 or absolute < 0:
        raise ValueError("atol and rtol values must be positive.")
    value, rank, _ = spectral.pseudo_inverse(a, relative, absolute)
    return (value, rank) if return_rank else value


@implements(la.pinvh)
def pinvh(
    a: ArrayLike,
    atol: float | None = None,
    rtol: float | None = None,
    lower: bool = True,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Array:
    symmetric = mirror(_square(a, check_finite), lower)
    return pinv(symmetric, atol=atol, rtol=rtol, return_rank=return_rank, check_finite=False)


@implements(la.lstsq)
def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    cond: float | None = None,
    *,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> tuple[Array, ...]:
    if lapack_driver not in (None, "gelsd"):
        raise Refusal("withgrad's lstsq has only the `lapack_driver` gelsd", "leave it out")
    a, b = _finite(a, check_finite), _finite(b, check_finite)
    if a.ndim != 2 or b.ndim > 2 or a.size == 0:
        raise Refusal("withgrad's lstsq takes one matrix `a` that is not empty", "write a loop")
    cutoff = np.finfo(np.result_type(a, b)).eps if cond is None else cond
    x, residuals, rank, singular_values = linalg.lstsq(a, b, cutoff)
    if b.ndim == 1 and len(a) > a.shape[1]:
        if rank < a.shape[1]:
            raise Refusal(
                "withgrad's scipy.linalg.lstsq needs `a` of full rank", "use NumPy's lstsq"
            )
        residuals = residuals[0]
    return x, residuals, int(rank), singular_values


@implements(la.norm)
def norm(
    a: ArrayLike,
    ord: Any = None,
    axis: Axes = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Array:
    a = _finite(a, check_finite)
    if a.ndim == 1 and a.size > 0 and axis is None and not keepdims and ord in (None, 2):
        return float(length_of(a))  # SciPy's is safe from overflow here, unlike NumPy's
    return linalg.norm(a, ord, axis, keepdims)


@implements(la.expm)
def expm(A: ArrayLike) -> Array:
    return matrix_equations.expm(_square(A, False))


@implements(la.logm)
def logm(A: ArrayLike) -> Array:
    return matrix_equations.logm(_one_square(A))


@implements(la.sqrtm)
def sqrtm(A: ArrayLike) -> Array:
    return matrix_equations.sqrtm(_one_square(A, False))


@implements(la.solve_sylvester)
def solve_sylvester(a: ArrayLike, b: ArrayLike, q: ArrayLike) -> Array:
    return matrix_equations.sylvester(_one_square(a), _one_square(b), _one_matrix(q, False))


@implements(la.solve_continuous_lyapunov)
@gives_way_to(la.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: ArrayLike, q: ArrayLike) -> Array:
    return solve_sylvester(a, np.transpose(a), _one_square(q))


@implements(la.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: ArrayLike, q: ArrayLike, method: str | None = None) -> Array:
    if method not in (None, "direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    a, q = _one_square(a), _one_square(q)
    if len(a) != len(q):
        raise Refusal("withgrad's solve_discrete_lyapunov needs `a` and `q` of one shape")
    return matrix_equations.discrete_lyapunov(a, q)


def _riccati(a: ArrayLike, b: ArrayLike, q: ArrayLike, r: ArrayLike, discrete: bool) -> Array:
    matrices = [_one_matrix(np.atleast_2d(np.asarray(m, np.float64))) for m in (a, b, q, r)]
    return matrix_equations.riccati(*matrices, discrete=discrete)


implements(la.solve_discrete_are)(lambda a, b, q, r: _riccati(a, b, q, r, True))
implements(la.solve_continuous_are)(lambda a, b, q, r: _riccati(a, b, q, r, False))


@implements(la.solve_banded)
def solve_banded(
    l_and_u: Any,
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    ab, b = _finite(ab, check_finite), _finite(b, check_finite)
    if ab.ndim != 2 or b.ndim > 2:
        raise Refusal("withgrad's solve_banded takes one system, not a stack", "write a loop")
    columns = b[:, None] if b.ndim == 1 else b
    x = matrix_equations.solve_banded(
        ab, columns, widths=tuple(core.fixed(l_and_u)), transposed=False
    )
    return x[:, 0] if b.ndim == 1 else x


@implements(la.solve_toeplitz)
@gives_way_to(la.solve_toeplitz, least=64)
def solve_toeplitz(c_or_cr: Any, b: ArrayLike, check_finite: bool = True) -> Array:
    for part in c_or_cr if isinstance(c_or_cr, tuple) else ():
        _finite(part, check_finite)  # r[0] too, which the matrix leaves out
    matrix = toeplitz(*c_or_cr) if isinstance(c_or_cr, tuple) else toeplitz(c_or_cr)
    if matrix[0, 0] == 0:
        raise la.LinAlgError("Singular principal minor")
    return solve(np.asarray(matrix, np.float64), b, check_finite=check_finite)


importlib.import_module("withgrad.library.complex.scipy_linalg")  # it builds on these
