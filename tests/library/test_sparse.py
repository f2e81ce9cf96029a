"""Banded matrices, and each function of `scipy.sparse`. Whole programs are in `tests/sparse`."""

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from scipy.sparse import csgraph
from scipy.sparse import linalg as sla

from tests.library.check import checks_of, sample

rng = np.random.default_rng(0)
LOWER = rng.normal(size=(3, 5)) + [[6], [0], [0]]
UPPER = LOWER[::-1].copy()
SQUARE = rng.normal(size=(3, 3)) + 4 * np.eye(3)
WIDE, VECTOR, COLUMNS = rng.normal(size=(2, 3)), rng.normal(size=3), rng.normal(size=(5, 2))
FACTOR = sla.splu(sp.csc_array(SQUARE))


def densely(function, /, *args, **keywords):
    """A sample of a function whose result is sparse."""

    def call(*args, **keywords):
        return function(*args, **keywords).toarray()

    call.__name__ = function.__name__
    return sample(call, *args, **keywords).but(compiled_order=0)


def on_sparse(function, /, *args, **keywords):
    """A sample of a function whose first argument is sparse."""

    def call(a, *args, **keywords):
        result = function(sp.csc_array(a), *args, **keywords)
        return result.toarray() if sp.issparse(result) else result

    call.__name__ = function.__name__
    return sample(call, *args, **keywords).but(compiled_order=0)


def stacked(function, /, **keywords):
    def call(a):
        return function([sp.csr_array(a), sp.coo_matrix(2 * a)], **keywords).toarray()

    call.__name__ = function.__name__
    return sample(call, WIDE).but(compiled_order=0)


FORMATS = "csr", "csc", "coo", "dia", "bsr", "lil", "dok"
BANDED = [
    sample(la.cholesky_banded, LOWER, lower=True),
    sample(la.cholesky_banded, UPPER).but(order=0),
    sample(la.cho_solve_banded, (UPPER, False), COLUMNS),
    sample(la.solveh_banded, LOWER, COLUMNS[:, 0].copy(), lower=True),
    sample(la.eig_banded, UPPER).but(compiled_order=0),
    sample(la.eigvals_banded, LOWER, True, select="i", select_range=(1, 2)).but(compiled_order=0),
    sample(la.eigh_tridiagonal, LOWER[0], LOWER[1, :4]).but(compiled_order=0),
    sample(la.eigvalsh_tridiagonal, LOWER[0], LOWER[1, :4]).but(compiled_order=0),
]
SPARSE = [
    *[densely(getattr(sp, f"{f}_{kind}"), WIDE) for f in FORMATS for kind in ("array", "matrix")],
    densely(sp.diags, [VECTOR, WIDE[0, :2]], [0, 1]),
    densely(sp.diags_array, WIDE, offsets=[-1, 0], shape=(4, 3), format="csc"),
    densely(sp.spdiags, WIDE, [1, -1], 3, 3),
    densely(sp.eye, 2, 3, 1),
    densely(sp.eye_array, 3, k=-1),
    densely(sp.identity, 2),
    densely(sp.kron, WIDE, SQUARE),
    densely(sp.kronsum, SQUARE, SQUARE),
    densely(sp.tril, WIDE),
    densely(sp.triu, WIDE, 1),
    densely(sp.block_diag, [WIDE, SQUARE]),
    sample(lambda a: sp.bmat([[sp.coo_array(a), None], [None, a]]).toarray(), WIDE),
    sample(lambda a: sp.block_array([[sp.coo_array(a)], [a]]).toarray(), WIDE),
    stacked(sp.hstack),
    stacked(sp.vstack, format="csr"),
    sample(sp.issparse, WIDE),
    sample(sp.isspmatrix, WIDE),
    on_sparse(sp.issparse, WIDE),
    on_sparse(sp.isspmatrix, WIDE),
    on_sparse(csgraph.laplacian, SQUARE),
    sample(csgraph.laplacian, abs(SQUARE), normed=True),
    on_sparse(sla.norm, WIDE),
    on_sparse(sla.inv, SQUARE),
    on_sparse(sla.spsolve, SQUARE, VECTOR),
    sample(lambda a, b: sla.splu(sp.csc_array(a)).solve(b, "T"), SQUARE, VECTOR),
    sample(lambda a, b: sla.factorized(sp.csc_array(a))(b), SQUARE, VECTOR),
    sample(lambda b: FACTOR.solve(b), VECTOR),
    sample(lambda a, b: sla.spsolve_triangular(sp.tril(a, format="csr"), b), SQUARE, VECTOR),
    sample(lambda a, b: sla.cg(sp.csr_array(a + a.T), b, rtol=1e-13), SQUARE, VECTOR),
    sample(lambda a, b: sla.gmres(a, b, rtol=1e-13), SQUARE, VECTOR).but(float32=False),
    sample(lambda a, b: sla.bicgstab(a, b, rtol=1e-13), SQUARE, VECTOR).but(float32=False),
]
SAMPLES = BANDED + SPARSE

test_eager = checks_of(SAMPLES)[0]
test_compiled = checks_of(BANDED)[1]
