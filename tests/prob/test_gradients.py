"""Gradients of expectations against closed forms: exact, by Monte Carlo, and compiled."""

import math

import numpy as np
import pytest
from scipy import special, stats

import withgrad as wg
from withgrad.prob import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Dirac,
    Exponential,
    Finite,
    Gamma,
    Kernel,
    LogNormal,
    MultivariateNormal,
    Normal,
    Poisson,
    StudentT,
    Uniform,
)

phi, Phi = stats.norm.pdf, stats.norm.cdf
ROOT_2 = math.sqrt(2)


def same(x):
    return x


def coin_then_branch(t):
    return Bernoulli(t).bind(lambda heads: Dirac(0.0) if heads else Dirac(-t / 2)), same


def branching_kernel(t):
    return Normal(t, 1).bind(lambda x: Normal(2 * t, 1) if x > 0 else Exponential(1.0)), same


def labels(t):
    weather = Finite({"sun": t, "rain": 1 - t})
    return weather.bind(lambda w: Normal(t, 1) if w == "sun" else Dirac(5.0)), same


def nested_uniforms(t):
    return Uniform(0, t).bind(lambda x: Uniform(x, t)), lambda y: y > 1


# name: (measure and function, given the parameter; the parameter; the derivative)
CASES = {
    "discrete draw": (coin_then_branch, 0.4, -0.1),
    "branch": (lambda t: (Normal(t, 1), lambda x: 1.0 if x > 0 else 0.0), 0.3, phi(0.3)),
    "moving support": (lambda t: (Uniform(0, t), lambda x: x > 1), 3.0, 1 / 9),
    "moving low end": (lambda t: (Uniform(t, 3), lambda x: x * (x > 1)), 0.5, 4 / 2.5**2),
    "smooth": (
        lambda t: (Normal(1.0, t), lambda x: math.sin(x)),
        0.7,
        -0.7 * math.sin(1) * math.exp(-0.245),
    ),
    "kink": (lambda t: (Normal(0, 1), lambda x: max(x - t, 0.0)), 0.5, -Phi(-0.5)),
    "rounding": (lambda t: (Exponential(t), np.floor), 1.0, -math.e / (math.e - 1) ** 2),
    "argmax": (
        lambda t: (Normal(t, 1), lambda x: np.argmax(np.array([0.0, x]))),
        0.3,
        phi(0.3),
    ),
    "branching kernel": (branching_kernel, 0.7, 2 * Phi(0.7) + 0.4 * phi(0.7)),
    "labels": (labels, 0.3, 0.6 - 5),
    "product": (
        lambda t: (Normal(t, 1) @ Normal(0, 1), lambda p: p[0] > p[1]),
        0.4,
        phi(0.4 / ROOT_2) / ROOT_2,
    ),
    "nested uniforms": (nested_uniforms, 3.0, math.log(1.5) / 9),
    "gamma shape": (lambda t: (Gamma(t, 2.0), np.log), 1.5, special.polygamma(1, 1.5)),
    "beta": (lambda t: (Beta(t, 2.0), same), 1.5, 2 / 3.5**2),
    "student": (lambda t: (StudentT(t), lambda x: x * x), 12.0, -2 / 100),
    "lognormal": (lambda t: (LogNormal(0.1, t), same), 0.5, 0.5 * math.exp(0.225)),
    "poisson": (lambda t: (Poisson(t), lambda k: k * k), 2.0, 5.0),
    "binomial": (lambda t: (Binomial(5, t), lambda k: k * k), 0.3, 5 + 40 * 0.3),
    "categorical": (lambda t: (Categorical([t, 0.5, 0.5 - t]), lambda k: k * k), 0.2, -4.0),
    "multivariate": (
        lambda t: (MultivariateNormal([0, 1], [[1, t], [t, 2]]), lambda x: x[0] * x[1]),
        0.5,
        1.0,
    ),
    "posterior": (
        lambda t: (Normal(t, 1).condition(lambda x: np.exp(-0.5 * (x - 1) ** 2)), same),
        0.3,
        0.5,
    ),
}


def expectation(t, model, samples=None, rng=None):
    measure, f = model(t)
    return measure.expect(f, samples, rng)


slope = wg.grad(expectation)
NEEDS_SAMPLES = {"argmax"}


def repeated_slopes(function, t, model, samples, repeats):
    return np.array([function(t, model, samples, np.random.default_rng(k)) for k in range(repeats)])


@pytest.mark.parametrize("name", sorted(CASES.keys() - NEEDS_SAMPLES - {"nested uniforms"}))
def test_exact_gradient(name):
    model, t, expected = CASES[name]
    assert slope(t, model) == pytest.approx(expected, abs=3e-8)


@pytest.mark.parametrize("name", CASES)
def test_monte_carlo_gradient_is_unbiased_and_compiles_to_the_same(name):
    model, t, expected = CASES[name]
    # Few samples at a time, so that a bias of order 1 / samples would show; a ratio has one.
    samples, repeats = (2000, 40) if name == "posterior" else (50, 600)
    slopes = repeated_slopes(wg.jit(slope), t, model, samples, repeats)
    std_error = slopes.std() / math.sqrt(repeats)
    assert abs(slopes.mean() - expected) < 4 * std_error < 0.2 * abs(expected)
    assert repeated_slopes(slope, t, model, samples, 2) == pytest.approx(slopes[:2], rel=1e-8)


@pytest.mark.parametrize("name", ["discrete draw", "branch", "moving support"])
def test_a_bare_block_gives_the_same(name):
    model, t, expected = CASES[name]
    with wg.gradient(t) as T:
        exact = expectation(T, model)
        sampled = expectation(T, model, 200_000, np.random.default_rng(0))
    assert wg.gradient_of(exact, T) == pytest.approx(expected, abs=1e-8)
    assert wg.gradient_of(sampled, T) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("compile", [lambda f: f, wg.jit])
@pytest.mark.parametrize(
    "f",
    [
        lambda x, t: x,
        lambda x, t: x if t > 0 else -x,
        lambda x, t: max(x, -100.0) + 0 * math.exp(x) ** 2,
        lambda x, t: x + 0 * stats.gamma.logpdf(1.0, 2.0, scale=np.exp(x)),
    ],
)
def test_continuous_functions_are_differentiated_through(f, compile):
    def mean(t, rng):
        return Normal(t, 1).expect(lambda x: f(x, t), 100, rng)

    assert compile(wg.grad(mean))(0.5, np.random.default_rng(0)) == pytest.approx(1.0)


def threshold(t):
    return Normal(0, 1), lambda x: x > t


def shifted(t):
    return Normal(0, 1).map(lambda z: z - t), lambda x: 1.0 if x > 0 else 0.0


@pytest.mark.parametrize("model", [threshold, shifted])
def test_a_jump_that_moves_is_right_or_refused(model):
    assert slope(0.3, model) == pytest.approx(-phi(0.3), abs=1e-8)
    assert slope(0.3, model, 1000, 0) == pytest.approx(-phi(0.3), abs=1e-8)
    with pytest.raises(wg.CompileError, match="moves with a tracked parameter"):
        wg.jit(slope)(0.3, model, 1000, np.random.default_rng(0))


def test_a_moving_jump_in_many_dimensions_is_refused_unless_the_user_vouches():
    def price(strike, how):
        walk = (Kernel(lambda x: Normal(x, 0.5)) ** 4)(0.0)
        return walk.expect(lambda x: x - strike if x > strike else 0.0, 2000, 0, gradient=how)

    with pytest.raises(ValueError, match="moves with a tracked parameter"):
        wg.grad(price)(0.3, "auto")
    assert wg.grad(price)(0.3, "pathwise") == pytest.approx(-Phi(-0.3), abs=0.04)


def test_quadrature_resolves_a_derivative_that_is_rougher_than_the_value():
    found = wg.grad(lambda t: Normal(0, 1).expect(lambda x: 1 + t * (x > 0.4)))(0.0)
    assert found == pytest.approx(Phi(-0.4), abs=1e-8)


@pytest.mark.parametrize("samples", [None, 20_000])
def test_second_derivatives_are_right_or_refused(samples):
    def moment(p, f):
        return Bernoulli(p).bind(lambda b: Normal(b * p, 1)).expect(f, samples, 0)

    second = wg.grad(wg.grad(moment))
    assert second(0.5, lambda x: x * x) == pytest.approx(3.0, abs=0.2 if samples else 1e-8)
    with pytest.raises(TypeError, match="second derivative"):
        second(0.5, lambda x: np.maximum(x, 0.0))


def test_forward_mode_passes_a_jump():
    _, tangent = wg.jvp(lambda t: expectation(t, CASES["moving support"][0]), (3.0,), (2.0,))
    assert tangent == pytest.approx(2 / 9)


@pytest.mark.parametrize(
    "measure, expected",
    [(Bernoulli, 1.0), (lambda p: Binomial(6, p), 6.0), (Poisson, 1.0)],
)
def test_exact_gradient_at_probability_zero(measure, expected):
    assert wg.grad(lambda p: measure(p).expect(same))(0.0) == pytest.approx(expected)


def test_equal_tracked_outcomes_keep_their_own_derivatives():
    def mean(t):
        return Bernoulli(0.25).map(lambda b: t if b else 2 - t).mean()

    assert wg.grad(mean)(1.0) == pytest.approx(-0.5)
    assert wg.grad(lambda t: mean(t)[0])(np.ones(1)) == pytest.approx([-0.5])


def test_a_discrete_sample_refuses_a_derivative():
    with pytest.raises(TypeError, match="discrete"):
        wg.grad(lambda p: 1.0 * Bernoulli(p).sample(np.random.default_rng(0)))(0.5)


@pytest.mark.parametrize(
    "f",
    [
        round,
        lambda x: round(x, 0),
        lambda x: round(math.exp(x), 0),
        lambda x: int(x + 10),
        lambda x: x - x % 1,
        lambda x: (x + 10).astype(int),
        lambda x: math.copysign(1.0, x),
        lambda x: max([0, 1], key=lambda k: k * x),
        lambda x: np.searchsorted([0.0, 1.0], x),
        lambda x: np.sum(np.digitize(x + np.arange(9.0), [0.0, 1.0])),
        lambda x: stats.poisson.cdf(x, 1.0),
        lambda x: stats.uniform.pdf(x),
    ],
)
def test_every_kind_of_jump_is_noticed(f):
    def mean(t, rng, how):
        return Normal(t, 1).expect(f, 60, rng, gradient=how)

    expected = wg.grad(mean)(0.3, 0, "score")
    assert expected != 0
    for function in (wg.grad(mean), wg.jit(wg.grad(mean))):
        assert function(0.3, np.random.default_rng(0), "auto") == pytest.approx(expected)


@pytest.mark.parametrize("units", [(), (7,)])
@pytest.mark.parametrize(
    "logistic", [lambda z: 1 / (1 + np.exp(-z)), lambda z: np.exp(z) / (1 + np.exp(z))]
)
def test_a_logistic_that_rounds_to_one_keeps_its_compiled_gradient(logistic, units):
    def mean(t, rng):
        chances = Normal(t + np.zeros(units), 20.0).map(logistic)
        return chances.bind(Bernoulli).expect(np.sum, samples=2000, rng=rng)

    found = wg.jit(wg.grad(mean))(1.0, np.random.default_rng(0))
    assert found == pytest.approx(wg.grad(mean)(1.0, np.random.default_rng(0)), rel=1e-9)
