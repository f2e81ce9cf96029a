"""The category, monoidal, bimonoid and functor laws, on random composites."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.learn.reference import assert_close, behaviour, in_parallel, in_sequence
from withgrad.learn import (
    Layer,
    Learner,
    Network,
    Para,
    cross_entropy,
    half_squared_error,
    sigmoid,
    squared_error,
    to_learner,
    to_para,
)


def for_random_cases(test):
    return settings(max_examples=10, derandomize=True, deadline=None, database=None)(
        given(rng=st.integers(0, 2**32).map(np.random.default_rng))(test)
    )


def widths(rng, count):
    return rng.integers(1, 4, count).tolist()


def network(rng, dom, cod, depth=2):
    form = rng.integers(5) if depth else 0
    if form == 1:
        middle = int(rng.integers(1, 4))
        return network(rng, dom, middle, depth - 1) >> network(rng, middle, cod, depth - 1)
    if form == 2 and min(dom, cod) > 1:
        return network(rng, 1, 1, depth - 1) @ network(rng, dom - 1, cod - 1, depth - 1)
    if form == 3:
        return Network.swap(1, dom - 1) >> network(rng, dom, cod, depth - 1)
    return Layer(dom, cod, rng.random((dom, cod)) < 0.7 if rng.random() < 0.5 else None)


def para(rng, dom, cod):
    if rng.random() < 0.6:
        return to_para(network(rng, dom, cod), sigmoid)

    def looped(p, a):
        out = np.zeros(cod)
        for i in range(dom):
            out = np.sin(out + p[i] * a[i])
        return sigmoid(out)

    return Para(looped, dom, cod, lambda rng: rng.normal(size=(dom, cod)))


def learner(rng, dom, cod):
    if rng.random() < 0.6:
        error = [squared_error, half_squared_error][rng.integers(2)]
        return to_learner(para(rng, dom, cod), error, rng.uniform(0.01, 0.3))
    return Learner(
        lambda p, a: np.cos(a @ p),
        lambda p, a, b: 0.9 * p + np.outer(a, b),
        lambda p, a, b: a * np.sin(p @ b),
        dom,
        cod,
        lambda rng: rng.normal(size=(dom, cod)),
    )


def example(f, rng):
    return f.init(rng), rng.uniform(0.1, 0.9, f.dom), rng.uniform(0.1, 0.9, f.cod)


def observed(f, params, a, b):
    if isinstance(f, Learner):
        return behaviour(f, params, a, b)
    return (to_para(f, np.tanh) if isinstance(f, Network) else f)(params, a)


def assert_equal(f, g, rng, order=None):
    """`order` lists the entries of `f` as `g` has them."""
    assert (f.dom, f.cod, len(f.owners)) == (g.dom, g.cod, len(g.owners))
    params, a, b = example(f, rng)
    order = range(len(params)) if order is None else order
    expected = observed(f, params, a, b)
    if isinstance(f, Learner):
        expected = expected._replace(params=tuple(expected.params[k] for k in order))
    assert_close(observed(g, tuple(params[k] for k in order), a, b), expected, 1e-8)


def reordered(parts, positions):
    ends = np.cumsum([0, *(len(part.owners) for part in parts)])
    return [slot for k in positions for slot in range(ends[k], ends[k + 1])]


in_each_category = pytest.mark.parametrize(
    ("C", "arrow"), [(Network, network), (Para, para), (Learner, learner)]
)


@in_each_category
@for_random_cases
def test_category_laws(C, arrow, rng):
    k, m, n, o = widths(rng, 4)
    f, g, h = arrow(rng, k, m), arrow(rng, m, n), arrow(rng, n, o)
    assert_equal((f >> g) >> h, f >> (g >> h), rng)
    assert_equal(C.identity(k) >> f, f, rng)
    assert_equal(f >> C.identity(m), f, rng)


@in_each_category
@for_random_cases
def test_monoidal_laws(C, arrow, rng):
    a, b, c, x, y, z = widths(rng, 6)
    f, g, h, k = parts = arrow(rng, a, b), arrow(rng, b, c), arrow(rng, x, y), arrow(rng, y, z)
    assert_equal((f @ g) @ h, f @ (g @ h), rng)
    assert_equal(C.identity(0) @ f @ C.identity(0), f, rng)
    assert_equal((f >> g) @ (h >> k), f @ h >> g @ k, rng, reordered(parts, [0, 2, 1, 3]))
    assert_equal(f @ h >> C.swap(b, y), C.swap(a, x) >> h @ f, rng, reordered([f, h], [1, 0]))
    assert_equal(C.swap(a, b) >> C.swap(b, a), C.identity(a + b), rng)
    one_by_one = C.swap(a, b) @ C.identity(c) >> C.identity(b) @ C.swap(a, c)
    assert_equal(C.swap(a, b + c), one_by_one, rng)


@pytest.mark.parametrize("C", [Network, Para, Learner])
@for_random_cases
def test_bimonoid_laws(C, rng):
    (n,) = widths(rng, 1)
    one, swap = C.identity(n), C.swap(n, n)
    add, zero, copy, discard = C.add(n), C.zero(n), C.copy(n), C.discard(n)
    for left, right in [
        (add @ one >> add, one @ add >> add),
        (zero @ one >> add, one),
        (swap >> add, add),
        (copy >> copy @ one, copy >> one @ copy),
        (copy >> discard @ one, one),
        (copy >> swap, copy),
        (add >> copy, copy @ copy >> one @ swap @ one >> add @ add),
        (zero >> copy, zero @ zero),
        (add >> discard, discard @ discard),
        (zero >> discard, C.identity(0)),
    ]:
        assert_equal(left, right, rng)


def test_structural_requests():
    assert Learner.identity(2).request((), [1, 2], [3, 4]).tolist() == [3, 4]
    assert Learner.swap(1, 2).request((), [0, 0, 0], [1, 2, 3]).tolist() == [3, 1, 2]
    assert Learner.add(1).request((), [1, 2], [10]).tolist() == [8, 9]
    assert Learner.copy(1).request((), [1], [10, 20]).tolist() == [29]
    assert Learner.discard(1).request((), [7], []).tolist() == [7]


@for_random_cases
def test_learners_compose_by_the_definition(rng):
    k, m, n = widths(rng, 3)
    f, g = learner(rng, k, m), learner(rng, m, m) >> learner(rng, m, n)
    for composite, definition in [(f >> g, in_sequence), (f @ g, in_parallel)]:
        case = example(composite, rng)
        assert_close(behaviour(composite, *case), definition(f, g, *case))


@for_random_cases
def test_to_para_is_a_functor(rng):
    k, m, n = widths(rng, 3)
    f, g = network(rng, k, m), network(rng, m, n)
    F, G, p, q = to_para(f, np.tanh), to_para(g, np.tanh), f.init(rng), g.init(rng)
    a, b = rng.normal(size=k), rng.normal(size=m)
    assert_close(to_para(Network.identity(k), np.tanh)((), a), a)
    assert_close(to_para(f >> g, np.tanh)(p + q, a), G(q, F(p, a)))
    assert_close(to_para(f @ g, np.tanh)(p + q, [*a, *b]), np.concatenate([F(p, a), G(q, b)]))


def cubic_slope(x, y):
    return (x - y) ** 2 + (x - y) ** 4


@pytest.mark.parametrize("error", [squared_error, half_squared_error, cross_entropy, cubic_slope])
@for_random_cases
def test_to_learner_is_a_functor(error, rng):
    def L(f):
        return to_learner(f, error, 0.1)

    k, m, n = widths(rng, 3)
    f, g = para(rng, k, m), para(rng, m, n)
    assert_equal(L(Para.identity(k)), Learner.identity(k), rng)
    for whole, parts, definition in [
        (f >> g, L(f) >> L(g), in_sequence),
        (f @ g, L(f) @ L(g), in_parallel),
    ]:
        case = example(whole, rng)
        expected = definition(L(f), L(g), *case)
        assert_close(behaviour(L(whole), *case), expected, 1e-8)
        assert_close(behaviour(parts, *case), expected, 1e-8)
