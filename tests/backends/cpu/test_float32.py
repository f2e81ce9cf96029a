"""float32 is computed as such, within its rounding, and its long sums lose nothing."""

import numpy as np
import pytest
import scipy.special

import withgrad as wg
from withgrad.backends.cpu.kernels import SINGLE_KERNELS
from withgrad.ir.nodes import FLOAT32, walk

RNG = np.random.default_rng(0)
INFO = np.finfo(np.float32)
EDGES = np.float32(
    [0, INFO.smallest_subnormal, INFO.tiny, 1, 88.7, 89, 104, 4096, INFO.max, np.inf]
)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def check(f, *args, tolerance=3e-6):
    """The compiled value and gradient in float32, against the uncompiled ones in float64."""
    compiled = wg.jit(wg.value_and_grad(f))
    leaves, structure = wg.trees.flatten(args)
    wide = wg.trees.unflatten(structure, [x.astype(float) for x in leaves])
    results = compiled(*args), wg.value_and_grad(f)(*wide)
    for found, exact in zip(*map(wg.trees.leaves, results), strict=True):
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, exact, rtol=0, atol=tolerance * np.max(np.abs(exact)))
    return compiled


@pytest.mark.parametrize("cpu", ["", "generic"])
@pytest.mark.parametrize("name", SINGLE_KERNELS)
def test_kernels_are_within_a_few_ulps(name, cpu, monkeypatch):
    monkeypatch.setenv("WITHGRAD_CPU", cpu)
    function, turns = getattr(np, name), np.arange(3000) * np.pi / 2
    x = np.float32([*RNG.uniform(0, 2, 9000), *RNG.uniform(0, 110, 9000), *turns, *EDGES, np.nan])
    x = np.concatenate([x, RNG.integers(0, 0x7F800000, 9000, np.int32).view(np.float32)])
    x = np.concatenate([x, -x])
    found = wg.jit(lambda x: function(x))(x)
    with np.errstate(all="ignore"):
        exact = function(x.astype(float))
        rounded = exact.astype(np.float32)
        ulps = np.abs(found - exact) / np.spacing(np.abs(rounded))
    special = ~np.isfinite(rounded) | (exact == 0)
    assert found.dtype == np.float32 and np.max(ulps[~special]) <= 4
    np.testing.assert_array_equal(found[special], rounded[special])
    assert np.array_equal(np.signbit(found[exact == 0]), np.signbit(exact[exact == 0]))


def test_arithmetic_rounds_exactly_as_numpy_does():
    def f(x, y):
        z = (x * 0.1 + y) / (np.sqrt(np.abs(x)) + 1e-3) - x * y
        return z, np.where(x > 0.1, z, 1e-50) // 0.3, np.nextafter(x, y), x * np.float64(0.1)

    x, y = normal(101), normal(101)
    for found, expected in zip(wg.jit(f)(x, y), f(x, y)):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_functions_without_a_float32_kernel():
    def f(x):
        terms = np.arctan(x) + scipy.special.gammaln(x * x + 3) + np.hypot(x, 2) + (x * x) ** 0.7
        return np.sum(terms + np.maximum(x, 0.5) + scipy.special.expit(x) + np.abs(x) ** 1.5)

    check(f, normal(70))


def network(p, X, y):
    total = 0.0
    for i in range(len(X)):
        total += (p[2] @ np.tanh(p[0] @ X[i] + p[1]) - y[i]) ** 2
    return total


@pytest.mark.parametrize(("inputs", "hidden", "rows"), [(3, 4, 70), (5, 9, 4200), (17, 21, 700)])
def test_a_row_loop_runs_in_float32_lanes(inputs, hidden, rows):
    p = normal(hidden, inputs) / 3, normal(hidden), normal(hidden)
    compiled = check(network, p, normal(rows, inputs), normal(rows))
    (loop,) = [n for n in walk(compiled.variants[0].scheduled) if n.op == "loop" and n.attr.source]
    assert loop.attr.lanes > 1
    assert {n.type for n in walk(loop.body) if n.op in ("tanh", "subtract")} == {FLOAT32}


@pytest.mark.parametrize("shape", [(9, 13, 7), (5, 70, 131), (6025, 9, 41), (190, 200, 210)])
def test_matrix_products(shape):
    m, n, k = shape
    check(lambda p: np.sum(np.tanh(p[0] @ p[1].T) ** 2), (normal(m, k) / k, normal(n, k)))


def test_a_recurrence_and_a_stencil_keep_float32_tapes():
    def relax(u):
        for _ in range(9):
            u = np.concatenate([u[:1], u[1:-1] + 0.1 * np.sin(u[2:] - u[:-2]), u[-1:]])
        return u @ u

    check(relax, normal(77))
    assert {b.dtype for b in wg.explain(wg.grad(relax), normal(77)).buffers} == {"float32"}


def in_a_loop(w, X):
    total = 0.0
    for row in X:
        total += (row @ w) ** 2
    return total


def in_a_recurrence(w, X):
    total, level = 0.0, 0.0
    for row in X:
        level = 0.5 * level + row @ w
        total += level**2
    return total


@pytest.mark.parametrize("f", [in_a_loop, in_a_recurrence, lambda w, X: np.sum((X @ w) ** 2)])
def test_long_sums_and_their_gradients_do_not_drift(f):
    w, X = np.float32([0.1, 0.2, 0.3, 0.4, 0.5]), np.full((1_000_003, 5), 0.7, np.float32)
    compiled = wg.jit(wg.value_and_grad(f))
    exact = wg.jit(wg.value_and_grad(f))(w.astype(float), X.astype(float))
    for found, expected in zip(compiled(w, X), exact):
        np.testing.assert_allclose(found, expected, rtol=3e-6)
