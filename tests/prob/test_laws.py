"""The monad laws, and the laws of kernels."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import withgrad as wg
from withgrad.prob import Dirac, Finite, Gamma, Kernel, Normal, Uniform

STATES = range(3)
laws = settings(max_examples=25, derandomize=True, deadline=None)
weights = st.lists(st.integers(0, 9), min_size=3, max_size=3).filter(any)
measures = weights.map(lambda w: Finite({x: w[x] / sum(w) for x in STATES}))
kernels = st.tuples(measures, measures, measures).map(lambda row: Kernel(row.__getitem__))
states = st.sampled_from(STATES)


def assert_same(m, n):
    def fingerprint(x):
        return np.ravel(x) @ 3 ** np.arange(np.size(x)) == np.arange(9)

    assert m.expect(fingerprint) == pytest.approx(n.expect(fingerprint), abs=1e-14)


@laws
@given(states, measures, kernels, kernels)
def test_monad_laws(x, m, k, h):
    assert_same(Dirac(x).bind(k), k(x))
    assert_same(m.bind(Dirac), m)
    assert_same(m.bind(k).bind(h), m.bind(lambda y: k(y).bind(h)))


@laws
@given(measures, kernels, kernels)
def test_map_and_join(m, k, h):
    assert_same(m.map(k).join(), m.bind(k))
    assert_same(m.map(lambda x: x + 1).map(lambda x: x % 2), m.map(lambda x: (x + 1) % 2))
    tower = m.map(lambda x: k(x).map(h))
    assert_same(tower.join().join(), tower.map(lambda inner: inner.join()).join())


@laws
@given(states, states, kernels, kernels, kernels)
def test_kernels_form_a_monoidal_category(x, y, f, g, h):
    assert_same(((f >> g) >> h)(x), (f >> (g >> h))(x))
    assert_same((Kernel(Dirac) >> f >> Kernel(Dirac))(x), f(x))
    assert_same(((f @ g) >> (h @ f))((x, y)), ((f >> h) @ (g >> f))((x, y)))
    assert_same((f**3)(x), (f >> f >> f)(x))


@settings(laws, max_examples=5)
@given(st.floats(-2, 2), st.floats(0.5, 3), st.integers(0, 100))
def test_associativity_holds_draw_for_draw(mean, shape, seed):
    m, k, h = Normal(mean, 1), lambda x: Gamma(shape, np.exp(x)), lambda y: Uniform(0, y)
    left, right = m.bind(k).bind(h), m.bind(lambda x: k(x).bind(h))
    assert left.sample(seed, 40) == pytest.approx(right.sample(seed, 40))


def flip(p, calls):
    def step(state):
        calls.append(state)
        return Finite({0: 1 - p, 1: p}) if state == 0 else Finite({0: 0.3, 1: 0.7})

    return step


@pytest.mark.parametrize("build", ["binds", "kernels leftwards", "kernels rightwards"])
def test_a_long_chain_does_linear_work_without_recursion(build):
    calls, count = [], 10_000 if build == "binds" else 2 * sys.getrecursionlimit()
    chain, kernel = Dirac(0), Kernel(Dirac)
    for _ in range(count):
        step = Kernel(flip(0.1, calls))
        chain = chain.bind(step)
        kernel = kernel >> step if build == "kernels leftwards" else step >> kernel
    assert (chain if build == "binds" else kernel(0)).mean() == pytest.approx(0.25)
    assert len(calls) == 2 * count - 1


def test_a_long_chain_can_be_sampled_and_differentiated():
    def chain(p):
        measure = Dirac(0)
        for _ in range(1100):
            measure = measure.bind(flip(p, []))
        return measure

    assert wg.grad(lambda p: chain(p).mean())(0.1) == pytest.approx(0.3 / 0.4**2)
    assert chain(0.1).sample(0) in (0, 1)
