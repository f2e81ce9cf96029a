import numpy as np
import pytest
from scipy.sparse import csr_array

import withgrad as wg
from withgrad.sparsity import colouring, compression, sparse_hessian, sparse_jacobian

RNG = np.random.default_rng(0)
N = 30


def stored(matrix):
    return (
        csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape).toarray() > 0
    )


def band(*offsets):
    return sum(np.eye(N, k=k) for k in offsets) > 0


def by_branch(x):
    y = np.zeros(N)
    for i in range(N):
        if x[i] > 0 and i + 1 < N:
            y[i] = x[i] * x[i + 1]
        else:
            y[i] = np.maximum(x[i], 0)
    return y


def by_where(x):
    return np.where(x > 0, np.append(0, x[:-1]), x * x)


def by_iteration(x):
    y = np.zeros(N)
    for i in range(N - 2):
        a, b, c = x[i], x[i + 1], x[i + 2]
        while a < 3.3:
            a, b, c = a * a + 1 + 0.01 * np.sin(b), c, 1.0
        y[i] = a
    return y


@wg.custom_gradient(lambda g, ans, x: g * (1 - np.exp(-ans)))
def softplus(x):
    return np.log1p(np.exp(x))


def by_a_rule(x):
    return softplus(x)


@pytest.mark.parametrize(
    "f, pattern",
    [
        (by_branch, band(0, 1)),
        (by_where, band(-1, 0)),
        (by_iteration, band(0, 1, 2) & (np.arange(N) < N - 2)[:, None]),
        (by_a_rule, band(0)),
        (np.cumsum, np.tri(N) > 0),
    ],
)
def test_a_pattern_holds_at_every_point(f, pattern):
    sparse = sparse_jacobian(f)
    for x in np.zeros(N), np.full(N, 5.0), RNG.normal(size=N):
        found = sparse(x)
        assert type(found) is csr_array and np.array_equal(stored(found), pattern)
        np.testing.assert_allclose(found.toarray(), wg.jacobian(f)(x), 1e-12)


def test_an_index_from_the_values_reaches_its_whole_axis():
    def f(x):
        return np.array([row[np.argmax(row)] ** 2 for row in x])

    x = RNG.normal(size=(6, 5))
    found = sparse_jacobian(f)(x)
    assert np.array_equal(stored(found), np.kron(np.eye(6), np.ones(5)))
    np.testing.assert_allclose(found.toarray(), wg.jacobian(f)(x).reshape(6, 30))


def test_a_result_whose_size_follows_the_values_is_refused():
    with pytest.raises(wg.CompileError, match="no pattern"):
        sparse_jacobian(lambda x: x[x > 0])(RNG.normal(size=N))


def test_an_arm_that_would_stray_out_of_bounds_is_safe():
    def f(x):
        total = 0.0
        for i in range(N):
            if x[i] > 100:
                total += x[i] * x[1000 * i] ** 2
        return total + np.sum(x**2)

    np.testing.assert_allclose(sparse_hessian(f)(np.ones(N)).toarray(), 2 * np.eye(N))


def test_a_pattern_is_kept_until_the_data_that_decide_it_change(monkeypatch):
    def f(x, pairs, weights):
        return np.sum(weights * np.sin(x[pairs[:, 0]] * x[pairs[:, 1]]))

    searches, search = [], compression.pattern_of
    monkeypatch.setattr(compression, "pattern_of", lambda *a: searches.append(1) or search(*a))
    sparse, pairs = sparse_hessian(f), RNG.integers(N, size=(40, 2))
    for step, expected in enumerate([1, 1, 2, 2]):
        x, weights = RNG.normal(size=N), step * RNG.normal(size=40)
        pairs[0] = (0, 1) if step < 2 else (0, 2)
        found = sparse(x, pairs, weights)
        np.testing.assert_allclose(found.toarray(), wg.hessian(f)(x, pairs, weights), 1e-9, 1e-12)
        assert len(searches) == expected
        found.indices[:] = 0  # which is the caller's to spoil


def hierarchy(p):
    groups = np.repeat(p["groups"], 40)
    return np.sum((p["u"] - groups) ** 2 * np.exp(p["scale"])) + np.sum(p["groups"] ** 4)


def test_dense_rows_and_columns_take_few_colours(monkeypatch):
    counts, plan = [], compression.Plan.__init__

    def counting(self, *args):
        plan(self, *args)
        counts.append(self.count + self.row_count)

    monkeypatch.setattr(compression.Plan, "__init__", counting)
    p = {"groups": RNG.normal(size=6), "scale": 0.3, "u": RNG.normal(size=240)}
    x = np.hstack(list(p.values()))
    want = wg.hessian(lambda x: hierarchy({"groups": x[:6], "scale": x[6], "u": x[7:]}))(x)
    np.testing.assert_allclose(sparse_hessian(hierarchy)(p).toarray(), want, 1e-9)

    def arrow(x):
        return x[0] * np.sin(x), np.sum(x**2)

    np.testing.assert_allclose(
        sparse_jacobian(arrow)(x).toarray(), np.vstack(wg.jacobian(arrow)(x))
    )
    assert counts == [3, 3]


def test_small_hubs_take_two_colours():
    star = np.eye(7, dtype=bool)
    star[0] = star[:, 0] = True
    assert colouring.colour_hessian(csr_array(np.kron(np.eye(5), star))).of_columns.max() == 1


def test_a_sum_of_sparse_matrices_with_a_constant_part():
    def form(x, a, b):
        return x @ ((a + x[0] * b) @ x)

    x, a, b = RNG.normal(size=N), csr_array(1.0 * band(0, 2)), csr_array(1.0 * band(1))
    want = wg.hessian(form)(x, a, b)
    np.testing.assert_allclose(sparse_hessian(form)(x, a, b).toarray(), want, 1e-9)


def test_a_hessian_that_is_not_symmetric_is_not_mirrored():
    lopsided = wg.custom_gradient(lambda g, ans, a, x: (3 * g @ x, g * a))(lambda a, x: a * x)
    with pytest.raises(wg.CompileError, match="not symmetric"):
        sparse_hessian(lambda x: np.sum(lopsided(x[0], x) + x**2))(np.ones(N))


def test_they_compose_with_jit_and_have_their_effects_once(capsys):
    def f(x, rng):
        print("ran")
        return np.sum(rng.normal(size=N - 1) * np.diff(x) ** 4)

    x = RNG.normal(size=N)
    want = wg.hessian(f)(x, np.random.default_rng(1))
    inside = wg.jit(lambda x, rng: sparse_hessian(f)(x, rng))
    for sparse in wg.jit(sparse_hessian(f)), sparse_hessian(wg.jit(f)), inside:
        np.testing.assert_allclose(sparse(x, np.random.default_rng(1)).toarray(), want, 1e-9)
    assert capsys.readouterr().out == "ran\n" * 4


@pytest.mark.parametrize("density", [0.02, 0.6])
def test_no_row_has_a_colour_twice(density):
    pattern = csr_array(RNG.random((80, 120)) < density)
    colours, _, others = colouring.colour_jacobian(pattern)
    pairs = np.c_[colouring.rows_of(pattern), colours[pattern.indices]][~others]
    assert len(np.unique(pairs, axis=0)) == len(pairs) > 0 and pairs.min() >= 0
