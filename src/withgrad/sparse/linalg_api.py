"""`scipy.sparse.linalg`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from scipy.sparse import linalg

from withgrad.derivatives import no_gradient
from withgrad.errors import Refusal
from withgrad.library.complex.forms import takes_complex
from withgrad.ops.core import Array
from withgrad.ops.registry import implements, method
from withgrad.sparse import algebra, api, construction, systems
from withgrad.sparse.construction import any_matrix
from withgrad.sparse.dense import as_array
from withgrad.sparse.storage import (
    Stored,
    class_for,
    converted,
    distinct,
    has_member,
    is_sparse,
    stored,
    type_of,
)
from withgrad.sparse.systems import Triangularity
from withgrad.staging.prelude.table import StandIn


def _square(x: Any, storages: tuple[str, ...] = ("csr", "csc")) -> Any:
    if isinstance(x, linalg.LinearOperator):
        raise Refusal("withgrad does not follow a LinearOperator", "give the sparse matrix itself")
    a = any_matrix(x)
    if a.shape[0] != a.shape[1]:
        raise ValueError("the matrix must be square")
    return distinct(a if a.storage in storages else converted(a, class_for(storages[0], True)))


def _as_real(a: Stored) -> Any:
    """The matrix that acts on real and imaginary parts, one above the other, as `a` does."""
    real, imaginary = a.with_values(a.values.real), a.with_values(a.values.imag)
    negated = a.with_values(-a.values.imag)
    return construction.from_blocks([[real, negated], [imaginary, real]], "csr", True)


def _is_transposed(trans: str) -> bool:
    if trans not in ("N", "T", "H"):
        raise ValueError("trans must be N, T, or H")
    return trans != "N"


class Factorization(StandIn):
    stands_for = linalg.SuperLU
    way_out = "use its `solve`, or wg.sparse_logdet for a determinant"

    def __init__(self, a: Stored, warns: bool = False, triangle: Triangularity = None) -> None:
        self.shape, self.dtype = a.shape, np.result_type(a.values.dtype, np.float32)
        a = _as_real(a) if self.dtype.kind == "c" else a
        self.arrays = a.values.astype(np.float64), a.major, a.minor
        self.is_flipped, self.triangle = a.storage == "csc", triangle
        self.ticket = systems.factorize(*self.arrays, triangle=triangle, warns=warns)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not has_member(linalg.SuperLU, name):
            raise AttributeError(f"'SuperLU' object has no attribute '{name}'")
        raise Refusal(f"withgrad does not follow `{name}` of a factorisation", self.way_out)

    def real(self) -> Any:
        raise Refusal("a factorisation cannot leave compiled code", "return the matrix")

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        b = as_array(rhs)
        if b.ndim not in (1, 2) or len(b) != self.shape[0]:
            raise ValueError("the matrix and the right-hand side differ in size")
        dtype, transposed = np.result_type(self.dtype, b.dtype), _is_transposed(trans)
        if self.dtype.kind == "c":
            sign = -1 if trans == "T" else 1
            x = self._solve_real(np.concatenate([b.real, sign * b.imag]), transposed)
            return (x[: len(b)] + 1j * sign * x[len(b) :]).astype(dtype)
        if dtype.kind == "c":
            x = self._solve_real(b.real, transposed) + 1j * self._solve_real(b.imag, transposed)
            return x.astype(dtype)
        return np.asarray(self._solve_real(b, transposed), dtype)

    def _solve_real(self, b: Array, transposed: bool) -> Array:
        values, major, minor = self.arrays
        options = {"transposed": transposed != self.is_flipped, "triangle": self.triangle}
        return systems.solve(values, np.asarray(b, float), major, minor, self.ticket, **options)


@implements(linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: str | None = None, use_umfpack: bool = True) -> Any:
    a = _square(A)
    columns = algebra.to_dense(stored(b)) if is_sparse(b) else as_array(b)
    x = Factorization(a, warns=True).solve(columns)
    if x.ndim == 2 and x.shape[1] == 1:
        return x[:, 0]
    return converted(construction.from_dense(x, True), type_of(a)) if is_sparse(b) else x


@implements(linalg.splu)
def splu(
    A: Any,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    relax: int | None = None,
    panel_size: int | None = None,
    options: dict[str, object] | None = None,
) -> Factorization:
    """The options tune how SuperLU reaches the solution, and so change it only by rounding."""
    factorization = Factorization(_square(A))
    if factorization.ticket[1]:
        raise RuntimeError("Factor is exactly singular")
    return factorization


@implements(linalg.factorized)
def factorized(A: Any) -> Callable[..., Array]:
    return splu(A).solve


@method("solve", linalg.SuperLU)
def _solve_with(self: linalg.SuperLU, rhs: Any, trans: str = "N") -> Array:
    if hasattr(self, "ticket"):  # compiled code looks methods up by the class stood in for
        return Factorization.solve(self, rhs, trans)
    b = as_array(rhs)
    if b.dtype.kind == "c":
        raise Refusal(
            "withgrad solves only real systems with a factorisation of constants", "use spsolve"
        )
    return systems.solve_with(np.asarray(b, float), factor=self, transposed=_is_transposed(trans))


@implements(linalg.spsolve_triangular)
def spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    a = _square(A)
    if np.iscomplexobj(a.values):
        raise Refusal("withgrad's spsolve_triangular takes a real matrix", "use spsolve")
    a = api.triangle(a, lower, (-1 if lower else 1) * unit_diagonal, "csr")
    a = a if a.values.dtype.kind == "f" or unit_diagonal else a.astype(float)
    factorization = Factorization(a, triangle=(lower, unit_diagonal))
    if factorization.ticket[1]:
        raise LinAlgError("A is singular: zero entry on diagonal.")
    return factorization.solve(b)


@implements(linalg.inv)
def inv(A: Any) -> Any:
    a = _square(stored(A))
    if a.shape[0] <= 1:  # for which SciPy gives a dense vector, or an error
        raise Refusal("withgrad's sparse inv needs two rows or more", "use 1 / A.toarray()")
    inverse = splu(a).solve(np.eye(a.shape[0], dtype=a.values.dtype))
    return converted(construction.from_dense(inverse, True), type_of(a))


@implements(linalg.norm)
def norm(x: Any) -> Array:
    return np.linalg.norm(distinct(stored(x)).values)


def _iterated(
    solver: Any, A: Any, b: Any, x0: Any, limits: tuple[Any, ...], M: Any, *settings: Any
) -> tuple[Array, int]:
    a, b = _square(A, ("csr",)), as_array(b)
    size, dtype = a.shape[0], np.result_type(*[np.result_type(x.dtype, 1.0) for x in (a.values, b)])
    if dtype.kind == "c":
        raise Refusal("withgrad's iterative solvers take real systems", "use spsolve")
    start = np.zeros(size) if x0 is None else no_gradient(as_array(x0))
    if len(b) != size or b.size != size or start.size != size:
        raise ValueError("the shapes of the matrix and a vector are incompatible")
    rtol, atol, maxiter = limits
    if atol < 0:
        raise ValueError("`atol` must not be negative")
    if maxiter is not None and maxiter < 1:
        raise Refusal("withgrad's iterative solvers need a positive `maxiter`", "leave it out")
    limits = no_gradient(np.array([rtol, atol, 10 * size if maxiter is None else maxiter], float))
    arrays = [a.values.astype(dtype), b.reshape(size).astype(dtype), a.major, a.minor]
    arrays += [start.reshape(size).astype(dtype), limits]
    if M is not None:
        m = _square(M, ("csr",))
        arrays += [no_gradient(m.values).astype(dtype), m.major, m.minor]
    x, status = systems.iterate(*arrays, method=solver, transposed=False, settings=settings)
    return x, int(status)


def _iterative(solver: Callable[..., Any]) -> Callable[..., tuple[Array, int]]:
    def solve(
        A: Any,
        b: Any,
        x0: Any = None,
        *,
        rtol: float = 1e-5,
        atol: float = 0.0,
        maxiter: int | None = None,
        M: Any = None,
    ) -> tuple[Array, int]:
        return _iterated(solver, A, b, x0, (rtol, atol, maxiter), M)

    return solve


for _solver in linalg.cg, linalg.bicgstab:
    implements(_solver)(_iterative(_solver))


@implements(linalg.gmres)
def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Array, int]:
    return _iterated(linalg.gmres, A, b, x0, (rtol, atol, maxiter), M, ("restart", restart))


takes_complex(linalg.spsolve, linalg.spsolve_triangular, _solve_with)
