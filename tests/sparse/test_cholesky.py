"""The sparse Cholesky factorisation, against dense linear algebra."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from benchmarks.sparse import chain, crossed
from withgrad.sparse import cholesky, ordering
from withgrad.sparse.cholesky import Analysis


def scattered(size, density, seed):
    half = sp.random_array((size, size), density=density, rng=seed)
    return half @ half.T + sp.eye_array(size)


def arrow(size):
    matrix = size * np.eye(size)
    matrix[0, 1:] = matrix[1:, 0] = 0.5
    return matrix


MATRICES = {
    "one": np.array([[4.0]]),
    "diagonal": np.diag([1.0, 2.0, 3.0]),
    "banded": chain(50),
    "blocks": sp.kron(sp.eye_array(20), np.eye(3) + 1),
    "crossed": crossed(900, 100, 70),
    "plane": sp.kron(chain(20), chain(17), "csr"),
    "arrow": arrow(150),
    "dense": scattered(130, 0.5, 0),
    **{f"scattered {seed}": scattered(40 * seed, 0.012, seed) for seed in range(1, 6)},
}


@pytest.mark.parametrize("name", MATRICES)
def test_agrees_with_dense_algebra(name):
    dense, rng = sp.coo_array(MATRICES[name]).toarray(), np.random.default_rng(0)
    lower, size = sp.coo_array(np.tril(dense)), len(dense)
    # Each entry comes in two halves, one in each triangle.
    rows, columns = np.r_[lower.row, lower.col], np.r_[lower.col, lower.row]
    shift, b = rng.uniform(size=size), rng.normal(size=(size, 3))
    factor = Analysis(size, rows, columns).factorize(np.tile(lower.data / 2, 2), shift)
    dense = dense + np.diag(shift)
    inverse = np.linalg.inv(dense)
    assert_allclose(factor.solve(b), inverse @ b, atol=1e-10)
    assert_allclose(factor.solve(b[:, 0]), inverse @ b[:, 0], atol=1e-10)
    assert_allclose(factor.log_determinant(), np.linalg.slogdet(dense)[1])
    assert_allclose(factor.selected_inverse(), inverse[rows, columns], atol=1e-12)
    root = factor.correlate(np.eye(size))
    assert_allclose(root @ root.T, inverse, atol=1e-10)
    assert_allclose(factor.inverse_diagonal(), np.diag(inverse))


def test_the_order_avoids_fill():
    lower = sp.tril(arrow(150)).tocoo()
    assert Analysis(150, lower.row, lower.col).stored < 3 * 150


def test_random_links_get_a_quick_order_that_is_nearly_as_good(monkeypatch):
    links = np.random.default_rng(0).integers(0, 3000, (2, 15_000))
    careful = Analysis(3000, *links).stored
    monkeypatch.setattr(ordering, "_LARGE_CORE", 500)
    monkeypatch.setattr(ordering, "_minimum_degree", None)
    assert Analysis(3000, *links).stored < 1.3 * careful


def test_a_mesh_is_not_taken_for_random_links(monkeypatch):
    monkeypatch.setattr(ordering, "_LARGE_CORE", 100)
    line = sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(18, 18))
    assert ordering._around_a_core(sp.csr_array(sp.kron(line, sp.kron(line, line, "csr")))) is None


@pytest.mark.parametrize("corner", [-1.0, 0.25, np.nan, np.inf])
def test_reports_what_is_not_positive_definite(corner):
    assert Analysis(2, [0, 1, 1], [0, 0, 1]).factorize(np.array([4.0, 1.0, corner])) is None


def test_refuses_a_factor_too_large_for_memory(monkeypatch):
    monkeypatch.setattr(cholesky, "MEMORY_LIMIT", 1000)
    with pytest.raises(MemoryError, match="200 unknowns would fill in"):
        Analysis(200, np.arange(1, 200), np.arange(199))


def test_refuses_what_does_not_fit_the_pattern():
    for rows in [0, 2], [0, -1]:
        with pytest.raises(ValueError):
            Analysis(2, rows, [0, 1])
    analysis = Analysis(2, [0, 1], [0, 1])
    with pytest.raises(ValueError, match="2 entries"):
        analysis.factorize(np.ones(3))
    with pytest.raises(ValueError, match="2 unknowns"):
        analysis.factorize(np.ones(2)).solve(np.ones(3))
