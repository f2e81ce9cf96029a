import math
import tracemalloc

import numpy as np
import pytest

import withgrad as wg
from tests.modes import check_modes

RNG = np.random.default_rng(0)
T = np.linspace(0.1, 2, 50)
MATRIX = RNG.normal(size=(40, 40))
both_modes = pytest.mark.parametrize("run", [lambda f: f, wg.jit], ids=["eager", "compiled"])


def by_rows(f, x):
    value, pull = wg.vjp(f, x)
    return np.array([pull(row)[0] for row in np.eye(len(value))])


def recurrence(p):
    out, state = np.zeros(50), 0.5
    for i in range(50):
        state = math.sin(state * p[i % len(p)]) + p[0] * T[i]
        if state > 1:
            state = state / 2
        out[i] = state
    return out


def writes_and_views(p):
    a = np.ones((10, 5))
    a[::2] = p[:5] * p[-1]
    row = a[3]
    row *= np.exp(p[1])
    np.add.at(a, ([0, 0, 7], [1, 1, 2]), p[:3] ** 2)
    a[:, 1] = a.T[2] * a[::-1, 0]
    return a.ravel() + np.maximum(T, p[2])


def products(p):
    n = len(p)
    m = np.outer(p, np.cos(p)) + MATRIX[:n, :n]
    return np.resize(np.tanh(m @ m.T @ p), 50) + np.resize(p @ MATRIX[:n], 50)


def with_rules(p):
    m = MATRIX[:6, :6] + 5 * np.eye(6) * p[0] + p[-1]
    root = np.linalg.cholesky(m @ m.T)
    return np.sum(np.linalg.solve(root, T[:6] * p[1])) * T + np.sum(p)


def until_settled(p):
    found, x = [p[0]], 1.0
    while len(found) < 50:
        x = 0.5 * (x + (2 + p[len(found) % len(p)] ** 2) / x)
        found.append(x * found[-1] / 2)
    return np.array(found)


PROGRAMS = [recurrence, writes_and_views, products, with_rules, until_settled]


@pytest.mark.parametrize("f", PROGRAMS)
def test_every_mix_of_modes(f):
    check_modes(f, np.linspace(0.7, 1.3, 6), compiled=f is recurrence)


def test_every_mix_to_third_order():
    check_modes(lambda x: np.sin(x * x[::-1]) / x, np.array([0.4, 1.2]), 3, compiled=False)


@pytest.mark.parametrize(
    "f, columns", [(writes_and_views, 5), (products, 5), *[(f, 37) for f in PROGRAMS]]
)
def test_a_tall_jacobian(f, columns):
    """Five columns are unrolled, and 37 take two sweeps in lanes."""
    p = np.linspace(0.7, 1.3, columns)
    want = by_rows(f, p)
    np.testing.assert_allclose(wg.jacobian(f)(p), want, 1e-9, 1e-12)
    np.testing.assert_allclose(wg.jit(wg.jacobian(f))(p), want, 1e-9, 1e-12)


@both_modes
def test_trees_in_and_out(run):
    def f(p):
        return {"curve": p["a"] * np.sin(p["b"][0] * T), "tip": p["a"] * p["b"][1], "count": 3}

    found = run(wg.jacobian(f))({"a": 2.0, "b": np.float32([0.5, 3])})
    np.testing.assert_allclose(found["curve"]["a"], np.sin(0.5 * T), 1e-6)
    np.testing.assert_allclose(found["curve"]["b"][:, 0], 2 * T * np.cos(0.5 * T), 1e-5)
    assert found["curve"]["b"].dtype == np.float32 and not found["curve"]["b"][:, 1].any()
    assert found["tip"]["a"] == 3 and type(found["tip"]["a"]) is np.float64
    assert found["tip"]["b"].tolist() == [0, 2] and found["count"]["a"] == 0


def test_the_mode_is_chosen_at_run_time_where_lengths_are_open():
    compiled = wg.jit(wg.jacobian(lambda p, t: np.sin(t * np.sum(p * p))))
    for columns, rows in (12, 10), (13, 19), (20, 70), (40, 13), (33, 34):
        p, t = RNG.normal(size=columns), RNG.normal(size=rows)
        np.testing.assert_allclose(compiled(p, t), np.outer(t * np.cos(t * (p @ p)), 2 * p), 1e-9)
    assert len(compiled.variants) < 5


@both_modes
def test_effects_happen_once_in_several_sweeps(run, capsys):
    def f(p, visits, rng):
        visits += 1.0
        print("ran")
        return np.repeat(p, 2) ** 2 * visits * rng.normal(size=80) * rng.permutation(80)

    p, visits, rng, twin = RNG.normal(size=40), np.ones(80), *map(np.random.default_rng, (1, 1))
    factors = 2 * twin.normal(size=80) * twin.permutation(80)
    want = np.repeat(np.diag(2 * p), 2, axis=0) * factors[:, None]
    np.testing.assert_allclose(run(wg.jacobian(f))(p, visits, rng), want)
    assert (
        capsys.readouterr().out == "ran\n" and set(visits) == {2} and rng.random() == twin.random()
    )


@both_modes
@pytest.mark.parametrize("size", [3, 35])
def test_a_jacobian_inside_its_block_is_differentiated_again(run, size):
    def second(x):
        with wg.gradient(x) as P:
            total = np.sum(wg.gradient_of(np.repeat(P, 2) ** 3, P))
        return wg.gradient_of(total, P)

    x = RNG.normal(size=size)
    np.testing.assert_allclose(run(second)(x), 12 * x)


@both_modes
def test_kinks_and_zero_times_infinity_are_as_in_reverse(run):
    def f(x):
        parts = abs(x), np.maximum(x, 0), np.where(x > 0, np.sqrt(x), 0), np.sqrt(x[::-1])
        return np.concatenate(parts)

    x = np.array([0.0, 4.0])
    assert run(wg.jacobian(f))(x).tolist() == by_rows(f, x).tolist()
    assert run(lambda v: wg.jvp(np.sqrt, (x,), (v,))[1])(np.array([0.0, 1])).tolist() == [0, 0.25]


@wg.custom_gradient(lambda g, ans, x: np.clip(g, -0.5, 0.5))
def clipped(x):
    return x


@wg.custom_gradient(lambda g, ans, x: wg.value_of(g) * 3)
def sealed(x):
    return 3 * x


@both_modes
@pytest.mark.parametrize("f, slope", [(clipped, 0.5), (sealed, 3)])
def test_a_rule_that_serves_only_reverse_mode(run, f, slope):
    np.testing.assert_allclose(run(wg.jacobian(lambda a: f(a * T[:4])))(2.0), slope * T[:4])
    with pytest.raises((TypeError, wg.CompileError), match="linear in its cotangent"):
        run(lambda x: wg.jvp(f, (x,), (x,)))(T)


@both_modes
def test_results_that_are_views_or_constants(run):
    def f(x):
        return (x * x)[::-1], np.array(3 * x[0]), 7

    _, found = run(lambda x: wg.jvp(f, (x,), (x,)))(np.array([1.0, 2]))
    assert [np.asarray(part).tolist() for part in found] == [[8, 2], 3, 0]


def test_a_missing_derivative_matters_only_if_it_reaches_the_result():
    assert wg.jvp(lambda a: [clipped(a), a * a][1], (3.0,), (1.0,)) == (9, 6)


@pytest.mark.parametrize("force", [np.sin, wg.grad(lambda q: -np.sum(np.cos(q)))])
def test_uncompiled_jvp_keeps_no_tape(force):
    def swing(q, steps):
        for _ in range(steps):
            q = q - 0.01 * force(q)
            q[0] = q[1]
        return q

    def peak(steps):
        tracemalloc.start()
        wg.jvp(lambda q: swing(q, steps), (np.ones(2000),), (np.ones(2000),))
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(100) < 1.5 * peak(10)


def test_compiled_jvp_keeps_no_tape():
    def swing(q):
        for _ in range(1000):
            q = q - 0.01 * np.sin(q)
        return q

    assert wg.explain(lambda q: wg.jvp(swing, (q,), (q,)), T).largest_buffer <= len(T)
