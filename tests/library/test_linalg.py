"""numpy.linalg and scipy.linalg."""

import numpy as np
import pytest
import scipy.linalg as la
from numpy import linalg

import withgrad as wg
from tests.library.check import checks_of, constant, sample
from withgrad.library.matrix import lapack, linear_systems, matrix_loops, tiny_matrices

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape)


def square(n, *stack):
    """Well conditioned, but in need of pivoting."""
    return linalg.qr(normal(*stack, n, n)).Q * rng.uniform(1, 2, n)


def definite(n, *stack):
    """Positive definite by either triangle, though the two differ."""
    a = square(n, *stack)
    return a @ a.mT + 0.1 / n * normal(*stack, n, n)


def triangular(n, *stack):
    return np.eye(n) + normal(*stack, n, n) / (n + 1)


TALL, WIDE, SQUARE = normal(5, 3), normal(2, 4), square(3)
SIZES = [(2,), (4,), (6,), (20,), (3, 2), (5, 2)]  # in registers, in loops, by LAPACK, stacked

SAMPLES = [
    *[sample(linalg.solve, square(*size), normal(size[0], 2)) for size in SIZES],
    *[sample(linalg.solve, square(*size), normal(size[0])) for size in [(1,), (20,), (3, 2)]],
    sample(linalg.solve, SQUARE, normal(2, 3, 1)),
    sample(tiny_matrices._reciprocal, np.array([0.4, -1.3])),
    sample(linalg.solve, np.array([[1, 2], [3, 4]]), normal(2)),
    sample(lambda a, b: linalg.solve(np.tril(a), b), triangular(40), normal(40)),
    *[sample(linalg.inv, square(*size)) for size in [(3,), (6,), (2, 2)]],
    *[sample(linalg.det, 0.7 * square(*size)) for size in SIZES],
    *[sample(linalg.slogdet, square(*size)) for size in SIZES],
    *[sample(linalg.cholesky, definite(*size)) for size in [*SIZES, (101,)]],
    sample(linalg.cholesky, definite(3), upper=True),
    sample(linalg.eigh, SQUARE),
    sample(linalg.eigh, square(3, 2), "U"),
    sample(linalg.eigvalsh, SQUARE),
    # Recent NumPy gives even a real spectrum a complex dtype.
    sample(lambda a: tuple([part.real for part in linalg.eig(a)]), definite(3)),
    sample(lambda a: linalg.eigvals(a).real, definite(2, 2)),
    # Squared, because LAPACK may flip a sign within a finite-difference step.
    sample(lambda a: tuple([part**2 for part in linalg.svd(a)]), SQUARE),
    sample(linalg.svd, normal(3, 4)),
    sample(linalg.svd, TALL, full_matrices=False),
    sample(linalg.svd, normal(2, 2, 4), full_matrices=False),
    sample(lambda a: linalg.svd(a).U[:, :3], TALL),
    sample(linalg.svd, WIDE, compute_uv=False),
    sample(linalg.svdvals, TALL),
    sample(linalg.qr, TALL),
    sample(linalg.qr, normal(2, 2, 4)),
    sample(linalg.qr, normal(4, 3), "complete"),
    sample(linalg.qr, TALL, "r"),
    sample(linalg.pinv, TALL),
    sample(linalg.pinv, np.eye(2, 3)),
    sample(linalg.pinv, np.diag([2.0, 1.0, 0.2]) @ linalg.qr(SQUARE).Q, constant(0.3)),
    sample(lambda u, v: linalg.pinv(np.outer(u, v), 1e-5), normal(3), normal(4)),
    sample(linalg.lstsq, TALL, normal(5)),
    sample(linalg.lstsq, WIDE, normal(2, 2)),
    sample(linalg.matrix_rank, TALL),
    *[sample(linalg.matrix_power, 0.6 * SQUARE, n) for n in (0, 5, -2)],
    sample(linalg.matrix_power, np.array([[1, 1], [1, 0]]), 7),
    sample(linalg.multi_dot, [normal(5), TALL, SQUARE, normal(3)]),
    sample(linalg.multi_dot, [WIDE, normal(4, 5), TALL]),
    *[
        sample(linalg.norm, normal(4), constant(order))
        for order in (None, 0, 1, 3, -1.5, np.inf, -np.inf)
    ],
    *[
        sample(linalg.norm, TALL, constant(order))
        for order in (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
    ],
    sample(linalg.norm, TALL, axis=1, keepdims=True),
    sample(linalg.norm, normal(2, 3, 4), 1, (2, 0), True),
    sample(linalg.norm, np.arange(3)),
    sample(linalg.vector_norm, TALL, ord=1),
    sample(linalg.matrix_norm, normal(2, 3, 2)),
    sample(linalg.cond, SQUARE),
    sample(linalg.cond, SQUARE, 1),
    *[sample(la.solve, definite(3), normal(3), assume_a=kind) for kind in (None, "sym", "pos")],
    sample(la.solve, definite(5), normal(5, 2), lower=True, assume_a="pos"),
    sample(la.solve, SQUARE, normal(3), transposed=True),
    sample(la.solve, definite(3), normal(3), assume_a="upper triangular"),
    *[
        sample(la.solve_triangular, triangular(*size), normal(size[0], 2), lower=True)
        for size in SIZES
    ],
    sample(la.solve_triangular, triangular(3), normal(3), "T", unit_diagonal=True),
    sample(la.solve_triangular, triangular(20), normal(20), 1, True, True),
    sample(la.cholesky, definite(3)),
    # SciPy leaves the other triangle unspecified.
    sample(lambda a: np.tril(la.cho_factor(a, lower=True)[0]), definite(3)),
    sample(lambda a, b: la.cho_solve(la.cho_factor(a), b), definite(6), normal(6)),
    sample(la.lu_factor, square(5)),
    sample(lambda a, b: la.lu_solve(la.lu_factor(a), b), SQUARE, normal(3)),
    sample(lambda a, b: la.lu_solve(la.lu_factor(a), b, 1), square(5), normal(5, 2)),
    sample(la.inv, SQUARE),
    sample(la.det, SQUARE),
    sample(lambda a: [x**2 for x in la.eigh(a)], square(4)),  # its signs jump
    sample(la.eigh, SQUARE, definite(3)),
    sample(la.eigvalsh, square(4), lower=False, subset_by_index=[1, 2]),
    sample(la.eigh, definite(4), subset_by_index=[2, 3]),
    sample(la.svd, TALL, False),
    sample(la.svdvals, WIDE),
    sample(la.qr, WIDE),
    sample(la.qr, TALL, mode="economic"),
    sample(la.qr, TALL, mode="r"),
    sample(la.pinv, WIDE),
    sample(la.norm, TALL),
    sample(la.expm, SQUARE),
    sample(la.expm, normal(2, 2, 2)),
    sample(la.logm, definite(3)).but(float32=False),
    sample(la.pinvh, definite(3)).but(compiled_order=0),
    sample(la.lstsq, TALL, normal(5)).but(compiled_order=0),
    sample(la.solve_toeplitz, (np.array([4.0, 1, 2]), normal(3)), normal(3)).but(compiled_order=0),
    *[
        sample(
            lambda a, b, q, r, solver=solver: solver(a, b, q @ q.T, r * r),
            *(normal(2, 2), normal(2, 1), square(2), 1.5),
        ).but(float32=False, compiled_order=1)
        for solver in (la.solve_discrete_are, la.solve_continuous_are)
    ],
    sample(linalg.matmul, TALL, SQUARE),
    sample(linalg.outer, normal(2), normal(3)),
    sample(linalg.cross, SQUARE, normal(3)),
    sample(lambda a: (linalg.trace(a, offset=1), linalg.diagonal(a)), normal(2, 3, 3)),
    sample(la.hankel, normal(3), normal(4)),
    sample(la.sqrtm, definite(3)),
    sample(la.solve_sylvester, definite(2), definite(4), WIDE),
    sample(la.solve_continuous_lyapunov, definite(3), SQUARE),
    sample(la.solve_discrete_lyapunov, 0.3 * SQUARE, square(3)),
    sample(la.solve_banded, (1, 1), normal(3, 5) + [[0], [4], [0]], normal(5)),
    sample(la.solve_banded, (2, 1), normal(4, 5) + [[0], [4], [0], [0]], normal(5, 2)),
    sample(la.block_diag, SQUARE, normal(2), WIDE),
    sample(la.toeplitz, normal(3)),
    sample(la.toeplitz, normal(3), normal(4)),
    sample(la.circulant, normal(3)),
]

test_eager, test_compiled = checks_of(SAMPLES)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 9])
def test_compiled_spellings_run_natively(n):
    code = tiny_matrices if n <= 4 else matrix_loops
    a, b, s = square(n), normal(n, 2), definite(n)
    factors = () if n <= 4 else code.factorize(a)
    pairs = [
        (code.solve(a, b, *factors, transposed=False), linalg.solve(a, b)),
        (code.solve(a, b, *factors, transposed=True), linalg.solve(a.T, b)),
        (code.det(a, *factors), linalg.det(a)),
        (code.slogdet(a, *factors), linalg.slogdet(a)),
        (code.cholesky(s), linalg.cholesky(s)),
        (matrix_loops.cholesky_pullback(np.tril(s), a), lapack.cholesky_pullback(np.tril(s), a)),
    ]
    for lower, transposed, unit in np.ndindex(2, 2, 2):
        expected = la.solve_triangular(s, b, transposed, lower, unit)
        pairs.append((code.solve_triangular(s, b, lower, transposed, unit), expected))
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, 1e-10, 1e-14)


def test_straight_line_code_takes_stacks_and_differentiates():
    a, b = definite(3, 2), normal(2, 3, 4)
    for name, options in [
        ("det", {}),
        ("slogdet", {}),
        ("cholesky", {}),
        ("solve", {"transposed": False}),
    ]:
        args = (a, b)[: 1 + len(options)]

        def slope(f, args=args):
            return wg.grad(lambda x: np.sum(np.sin(f(x, *args[1:]))))(args[0])

        inline = getattr(tiny_matrices, name)
        found = slope(lambda *x, inline=inline, options=options: inline(*x, **options))
        np.testing.assert_allclose(found, slope(getattr(linalg, name)), atol=1e-11)


MODES = pytest.mark.parametrize("mode", [lambda f: f, wg.jit], ids=["eager", "compiled"])


@MODES
@pytest.mark.parametrize("n", [2, 6, 40])
def test_bad_matrices_raise_as_in_numpy(mode, n):
    for function in (linalg.inv, linalg.cholesky):
        with pytest.raises(linalg.LinAlgError):
            mode(wg.grad(lambda a, function=function: np.sum(function(a))))(np.ones((n, n)))
    assert mode(lambda a: wg.vjp(linalg.slogdet, a)[0])(np.ones((n, n))) == (0, -np.inf)


@MODES
@pytest.mark.parametrize("n", [2, 3, 5])
def test_det_is_smooth_at_singular_matrices(mode, n):
    a, v = square(n), normal(n, n)
    a[:, 0] = 0
    slope = mode(wg.grad(linalg.det))
    change = (linalg.det(a + 1e-6 * v) - linalg.det(a - 1e-6 * v)) / 2e-6
    np.testing.assert_allclose(np.sum(slope(a) * v), change, 1e-6)
    curvature = (slope(a + 1e-5 * v) - slope(a - 1e-5 * v)) / 2e-5
    np.testing.assert_allclose(mode(wg.hvp(linalg.det))(a, v), curvature, atol=1e-6)


def test_third_derivative_of_det():
    v = normal(3, 3)
    wg.check_gradient(lambda a: np.sum(np.sin(wg.hvp(linalg.det)(a, v))), SQUARE)


@MODES
def test_what_has_no_real_derivative_is_refused(mode):
    with pytest.raises(TypeError, match="not unique"):
        mode(wg.grad(lambda a: np.sum(linalg.svd(a).U)))(TALL)


def log_by_eigh(a):
    w, v = linalg.eigh(a)
    return ((v * np.log(w)) @ v.T)[0, 1]


def log_by_svd(a):
    u, s, vh = linalg.svd(a)
    return ((u * np.log(s)) @ vh)[0, 1]


@MODES
@pytest.mark.parametrize("f", [log_by_eigh, log_by_svd])
def test_vectors_of_repeated_values_are_refused(mode, f):
    turn = linalg.qr(SQUARE).Q
    slope = mode(wg.grad(f))
    for a in (np.eye(3), np.diag([1.0, 1.0, 2.0]), turn @ np.diag([3.0, 3.0, 2.0]) @ turn.T):
        with pytest.raises(TypeError, match="values repeat"):
            slope(a)
    with pytest.raises(TypeError, match="values repeat"):
        mode(lambda a: wg.jvp(f, (a,), (SQUARE,)))(np.eye(3))


@MODES
def test_what_repeated_values_leave_differentiable(mode):
    def of_values(a):
        w, v = linalg.eigh(a)
        return np.sum(np.log(w)) + np.sum(linalg.svd(a).S) + np.sum(wg.no_gradient(v)), v

    def leading(a):
        w, v = la.eigh(a, subset_by_index=[2, 2])
        return w[0] * v[1, 0]

    np.testing.assert_allclose(mode(wg.grad(of_values, has_aux=True))(np.eye(3))[0], 2 * np.eye(3))
    forward = mode(lambda a: wg.jvp(lambda x: of_values(x)[0], (a,), (SQUARE,))[1])
    assert forward(np.eye(3)) == pytest.approx(2 * np.trace(SQUARE))
    assert abs(mode(wg.grad(leading))(np.diag([1.0, 1.0, 3.0]))[2, 1]) == pytest.approx(1.5)
    logarithm = mode(wg.grad(lambda a: la.logm(a)[0, 1]))
    np.testing.assert_allclose(logarithm(np.eye(2)), [[0, 1], [0, 0]], atol=1e-14)
    with pytest.raises(TypeError, match="values repeat"):
        mode(wg.hvp(lambda a: np.sum(np.log(linalg.eigvalsh(a)) ** 2)))(np.eye(3), SQUARE)


def test_large_decompositions_keep_numpys_signs():
    a = normal(80, 80)
    for function in (linalg.eigh, linalg.svd, linalg.qr):
        for found, expected in zip(wg.vjp(function, a)[0], function(a)):
            np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_triangle_is_factorised_without_pivoting():
    a = np.tril(normal(40, 40))
    assert np.array_equal(linear_systems.factorize(a)[1], np.arange(40))


def test_a_matrix_exponential_has_a_compiled_forward_mode():
    a, way = np.random.default_rng(0).normal(size=(2, 3, 3))
    found = wg.jit(lambda a, way: wg.jvp(la.expm, (a,), (way,))[1])(a, way)
    np.testing.assert_allclose(found, la.expm_frechet(a, way)[1], 1e-12)
