"""Programs that use `scipy.sparse`, against SciPy itself and differences of its results."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose
from scipy.sparse import linalg as sla

import withgrad as wg
from benchmarks.science_programs import heat_sink
from benchmarks.sparse import chain
from tests.judge import is_refusal, slope
from tests.sparse import programs
from tests.sparse.programs import DATA, SKEW, B, X, array, definite, matrix
from withgrad.sparse import factors, patterns, systems
from withgrad.sparse.recent import Recent

MODES = pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])
EACH = pytest.mark.parametrize("program", programs.PROGRAMS, ids=lambda f: f.__name__)
# The rest compile in a long run.
COMPILED = programs.from_dense, programs.assignments, programs.factorisations


def scored(program):
    weights = np.random.default_rng(0).normal(size=len(program(X)))
    return lambda x: np.sum(weights * np.sin(program(x)))


def check(loss, mode):
    value, gradient = mode(wg.value_and_grad(loss))(X)
    assert_allclose(value, loss(X), 1e-10)
    assert_allclose(gradient, slope(loss, X), 1e-5, 1e-7)


@EACH
def test_eager(program):
    loss, direction = scored(program), X[::-1]
    check(loss, lambda f: f)
    assert_allclose(wg.jvp(loss, (X,), (direction,))[1], wg.grad(loss)(X) @ direction, 1e-7)


@EACH
def test_compiled(program, effort):
    if not (effort.long or program in COMPILED):
        pytest.skip("only in a long run")
    check(scored(program), wg.jit)


@MODES
def test_second_derivatives(mode):
    def loss(x):
        return np.sum(np.sin(sla.spsolve(x[5] * DATA, x[4] * DATA @ x[:4] ** 2)))

    expected = [slope(lambda x, k=k: wg.grad(loss)(x)[k], X) for k in range(len(X))]
    assert_allclose(mode(wg.hvp(loss))(X, X), np.array(expected) @ X, 1e-5, 1e-7)


@MODES
def test_the_heat_sink_agrees_with_its_adjoint(mode):
    density, data = heat_sink.inputs("small", 0)
    found = mode(wg.value_and_grad(heat_sink.loss))(density, *data)
    for ours, theirs in zip(found, heat_sink.by_hand(density, *data)):
        assert_allclose(ours, theirs, 1e-8, 1e-14)


@pytest.mark.parametrize(
    "make, kind",
    [
        (lambda a: a, factors.Panels),
        (lambda a: -a, factors.Panels),
        (lambda a: a + sp.eye_array(400, k=20) - sp.eye_array(400, k=-20), factors.Panels),
        (lambda a: a - 4.3 * sp.eye_array(400), factors.Pivoted),
        (lambda a: a[::-1], factors.Pivoted),
    ],
    ids=["definite", "negative", "advection", "indefinite", "no diagonal"],
)
def test_each_matrix_gets_a_stable_factorisation(make, kind):
    a, b = sp.csr_array(make(sp.kronsum(chain(20), chain(20), "csr"))), np.arange(400.0)
    factor = factors.general(a.data, a.indptr, a.indices)
    assert type(factor) is kind and not factor.is_singular
    assert_allclose(a @ factor.solve(b, False), b, atol=1e-8)
    assert_allclose(a.T @ factor.solve(b, True), b, atol=1e-8)


@MODES
def test_a_pattern_follows_its_data(mode):
    def loss(x, rows):
        return np.sum(sp.csr_array((x, (rows, programs.COLUMNS)), shape=(4, 4))[1:, :] @ B)

    gradient, rows = mode(wg.grad(loss)), programs.ROWS.copy()
    for _ in range(3):
        assert_allclose(gradient(X, rows), (rows > 0) * B[programs.COLUMNS])
        rows[:] = np.roll(rows, 1)


def test_a_pattern_is_analysed_once(monkeypatch):
    gradient = wg.grad(lambda x: np.sum(sla.spsolve(definite(x), B)))
    gradient(X)
    monkeypatch.setattr(patterns, "in_scipy", None)
    monkeypatch.setattr(factors, "Analysis", None)
    assert_allclose(
        gradient(2 * X), slope(lambda x: np.sum(sla.spsolve(definite(x), B)), 2 * X), 1e-5
    )


def test_forgetting_a_factorisation_costs_only_time(monkeypatch):
    monkeypatch.setattr(systems, "_factors", Recent(0, 0))
    monkeypatch.setattr(patterns, "_issued", Recent(0, 0))
    check(scored(programs.newton_steps), lambda f: f)


def test_a_solver_that_is_passed_in_is_the_one_used():
    apply = wg.jit(lambda solve, b: solve(b))
    for a in SKEW, 2 * SKEW:
        assert_allclose(a @ apply(sla.factorized(a), B), B)


@MODES
@pytest.mark.filterwarnings("ignore::scipy.sparse.linalg.MatrixRankWarning")
def test_a_singular_system_has_no_gradient(mode):
    def loss(x):
        step = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(6, 7))
        floating = step.T @ sp.diags_array(x) @ step
        return np.sum(sla.spsolve(floating.tocsc(), np.arange(7.0) - 3))

    gradient = mode(wg.grad(loss))
    for x in np.ones(6), X / 3:  # exactly, and up to rounding
        with pytest.raises(LinAlgError, match="singular"):
            gradient(x)


def test_a_singular_system_fails_as_in_scipy():
    with pytest.warns(sla.MatrixRankWarning):
        assert np.isnan(wg.jit(lambda x: sla.spsolve(matrix(x), B))(X)).all()
    with pytest.raises(RuntimeError, match="exactly singular"):
        wg.grad(lambda x: sla.splu(matrix(x).tocsc()).solve(B)[0])(X)


@MODES
def test_an_iteration_that_did_not_converge_has_no_gradient(mode):
    def solve(x):
        return sla.cg(sp.diags(x), np.ones(6), maxiter=2)

    for ours, theirs in zip(mode(solve)(X), solve(X)):
        assert_allclose(ours, theirs)
    with pytest.raises(LinAlgError, match="did not converge"):
        mode(wg.grad(lambda x: solve(x)[0][0]))(X)


@MODES
def test_no_gradient_stops_a_matrix(mode):
    found = mode(wg.grad(lambda x: np.sum(programs.stopped(x))))(X)
    assert_allclose(found, [*np.ravel(matrix(X).sum(axis=0)), 0, 0])


def test_a_matrix_leaves_compiled_code_as_scipys():
    found = wg.jit(lambda x: (array(x).tocsc(), matrix(x) - matrix(x)))(X)
    assert [type(a) for a in found] == [sp.csc_array, sp.csr_matrix]
    assert_allclose(found[0].toarray(), array(X).toarray())
    assert found[1].nnz == 0


def test_the_pattern_of_a_hessian_is_read_through_products():
    precision = sp.csr_array(chain(30))
    found = wg.sparse_hessian(lambda u: u @ (precision @ u) / 2)(np.ones(30))
    assert found.nnz == precision.nnz
    assert_allclose(found.toarray(), precision.toarray())


def change_an_argument(x):
    a = 2 * DATA
    a[0, 0] = x[0]
    return a.sum()


@MODES
@pytest.mark.parametrize(
    "loss",
    [
        lambda x: (matrix(x) - matrix(x)).nnz * x[0],
        lambda x: np.sum(np.sin(sp.kron(array(x), np.ones((2, 2))).data)),
        lambda x: matrix(x).max(),
        lambda x: np.exp(matrix(x))[0, 0],
        lambda x: np.dot(array(x), B)[0],
        lambda x: (matrix(x) > 1).sum() * x[0],
        lambda x: array(x).tocsr()[1].sum(),
        lambda x: sla.splu(definite(x)).U.sum(),
        lambda x: sla.eigsh(definite(x), 1)[0][0],
        lambda x: (matrix(x).sum(axis=0) * matrix(x).sum(axis=1))[0, 0],
    ],
)
def test_what_is_not_followed_is_refused(mode, loss):
    with pytest.raises(Exception) as caught:
        mode(wg.grad(loss))(X)
    assert is_refusal(caught.value)


def test_only_uncompiled_code_changes_what_scipy_made():
    assert_allclose(wg.grad(change_an_argument)(X), np.eye(6)[0])
    with pytest.raises(wg.CompileError, match="copy"):
        wg.jit(change_an_argument)(X)


@MODES
@pytest.mark.parametrize(
    "make, error",
    [
        (lambda x: sp.coo_array((x, (programs.ROWS, -programs.COLUMNS)), (4, 4)), ValueError),
        (lambda x: sp.coo_array((x, (programs.ROWS, programs.COLUMNS)), (3, 4)), ValueError),
        (lambda x: matrix(x) @ x, ValueError),
        (lambda x: matrix(x) + sp.eye(3), ValueError),
        (lambda x: matrix(x)[4, 0], IndexError),
        (lambda x: matrix(x)[:, [0, 9]], IndexError),
    ],
)
def test_errors_are_scipys(mode, make, error):
    for run in make, mode(wg.grad(lambda x: make(x).sum())):
        with pytest.raises(error):
            run(X)
