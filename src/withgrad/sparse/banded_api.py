"""The functions of `scipy.linalg` for symmetric bands."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg as la
from numpy.typing import ArrayLike

from withgrad.derivatives import no_gradient
from withgrad.errors import Refusal
from withgrad.library.matrix.matrices import as_floats
from withgrad.ops import core
from withgrad.ops.core import Array
from withgrad.ops.primitive import primitive
from withgrad.ops.registry import implements
from withgrad.ops.routines import gives_way_to
from withgrad.sparse import banded


def _checked(x: ArrayLike, check_finite: bool, ranks: tuple[int, ...]) -> Array:
    x = as_floats(x)
    if check_finite and not np.all(np.isfinite(x)):
        raise ValueError("array must not contain infs or NaNs")
    if x.ndim not in ranks or x.size == 0:
        raise Refusal(
            "withgrad's banded functions take one matrix that has entries", "write a loop"
        )
    return x


def _lower(bands: Array, is_lower: bool) -> Array:
    """The same symmetric matrix by its lower bands, or the transpose of an upper triangle."""
    if is_lower:
        return bands
    result, size = np.zeros(bands.shape, bands.dtype), bands.shape[1]
    for k in range(min(len(bands), size)):
        result[k, : size - k] = bands[-1 - k, k:]
    return result


def _system(ab: ArrayLike, b: ArrayLike, lower: bool, check_finite: bool) -> tuple[Array, Array]:
    ab, b = _checked(ab, check_finite, (2,)), _checked(b, check_finite, (1, 2))
    if ab.shape[1] != len(b):
        raise ValueError("shapes of ab and b are not compatible.")
    dtype = np.result_type(ab.dtype, b.dtype)
    return _lower(ab.astype(dtype), lower), b.astype(dtype)


@implements(la.cholesky_banded)
def cholesky_banded(
    ab: ArrayLike, overwrite_ab: bool = False, lower: bool = False, check_finite: bool = True
) -> Array:
    ab = _checked(ab, check_finite, (2,))
    (factor,) = banded.cholesky(_lower(ab, lower))
    if lower:
        return factor
    result, size = ab.copy(), ab.shape[1]
    for k in range(min(len(ab), size)):
        result[-1 - k, k:] = factor[k, : size - k]
    return result


@implements(la.cho_solve_banded)
def cho_solve_banded(
    cb_and_lower: Any, b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    factor, b = _system(cb_and_lower[0], b, cb_and_lower[1], check_finite)
    return banded.solve_factored(factor, b.reshape(len(b), -1)).reshape(b.shape)


@implements(la.solveh_banded)
def solveh_banded(
    ab: ArrayLike,
    b: ArrayLike,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Array:
    bands, b = _system(ab, b, lower, check_finite)
    (factor,) = banded.cholesky(no_gradient(bands))
    return banded.solve(bands, b.reshape(len(b), -1), factor).reshape(b.shape)


# Spectra are those of the dense matrix, whose derivatives need every eigenvector anyway.


def _dense(bands: Array) -> Array:
    """The lower triangle."""
    size = bands.shape[1]
    result = np.zeros((size, size), bands.dtype)
    for k in range(min(len(bands), size)):
        steps = np.arange(size - k)
        result[steps + k, steps] = bands[k, : size - k]
    return result


@primitive(result=lambda vectors, *args, **options: np.empty(vectors.shape[1], vectors.dtype))
def _signs(vectors: Array, *args: Array, solver: Any, options: dict[str, object]) -> Array:
    """What turns each eigenvector into the one that SciPy gives."""
    overlaps = np.sum(solver(*args, **options)[1] * vectors, axis=0)
    if np.any(np.abs(overlaps) < 0.999):
        raise Refusal(
            "eigenvalues of a banded matrix coincide, so its eigenvectors are arbitrary",
            "ask for the eigenvalues alone",
        )
    return np.sign(overlaps)


def _spectrum(
    bands: Array, has_vectors: bool, solver: Any, args: tuple[Array, ...], options: dict[str, Any]
) -> Any:
    select, limits, size = core.fixed(options["select"]), options["select_range"], bands.shape[1]
    if select not in ("a", "i"):
        raise Refusal("withgrad selects eigenvalues by index only", 'use select="i"')
    first, last = (0, size - 1) if select == "a" else (min(limits), max(limits))
    if first < 0 or last >= size or (select == "i" and limits[0] > limits[1]):
        raise ValueError("select_range out of bounds")
    if not has_vectors:
        return np.linalg.eigvalsh(_dense(bands))[first : last + 1]
    values, vectors = np.linalg.eigh(_dense(bands))
    vectors = vectors[:, first : last + 1]
    signs = _signs(vectors, *args, solver=solver, options=options)
    return values[first : last + 1], vectors * signs


@implements(la.eig_banded)
@gives_way_to(la.eig_banded, least=64)
def eig_banded(
    a_band: ArrayLike,
    lower: bool = False,
    eigvals_only: bool = False,
    overwrite_a_band: bool = False,
    select: str = "a",
    select_range: Any = None,
    *,
    check_finite: bool = True,
) -> Any:
    bands = _checked(a_band, check_finite, (2,))
    options = {"lower": lower, "select": select, "select_range": select_range}
    return _spectrum(_lower(bands, lower), not eigvals_only, la.eig_banded, (bands,), options)


@implements(la.eigvals_banded)
@gives_way_to(la.eigvals_banded, least=64)
def eigvals_banded(
    a_band: ArrayLike,
    lower: bool = False,
    overwrite_a_band: bool = False,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
) -> Array:
    return eig_banded(a_band, lower, True, False, select, select_range, check_finite=check_finite)


@implements(la.eigh_tridiagonal)
@gives_way_to(la.eigh_tridiagonal, least=64)
def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
) -> Any:
    d, e = _checked(d, check_finite, (1,)), _checked(e, check_finite, (1,))
    if len(d) != len(e) + 1:
        raise ValueError("d must have one more element than e")
    bands = np.stack([d, np.concatenate([e, np.zeros(1, e.dtype)])])
    options = {"select": select, "select_range": select_range}
    return _spectrum(bands, not eigvals_only, la.eigh_tridiagonal, (d, e), options)


@implements(la.eigvalsh_tridiagonal)
@gives_way_to(la.eigvalsh_tridiagonal, least=64)
def eigvalsh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    select: str = "a",
    select_range: Any = None,
    check_finite: bool = True,
) -> Array:
    return eigh_tridiagonal(d, e, True, select, select_range, check_finite)
