"""Whatever is not known to be continuous may jump, and the gradient is right or refused."""

import math

import numpy as np
import pytest
from scipy import linalg, special, stats

import withgrad as wg
from withgrad.prob import Beta, Gamma, MultivariateNormal, Normal, Uniform

phi = stats.norm.pdf
GRID = np.arange(3.0)
OFFSET = 1.5
step = wg.custom_gradient(lambda g, ans, x: 0 * g)(lambda x: 1.0 * (x > 0))
sine = wg.custom_gradient(lambda g, ans, x: g * np.cos(x))(lambda x: np.sin(x))


def root_or_zero(x):
    try:
        return 1 + 0 * math.sqrt(x)
    except ValueError:
        return 0.0


def stored_as_integer(x):
    cell = np.zeros(1, int)
    cell[0] = 1 + 0.5 * np.tanh(x)
    return cell[0]


# Each is 0 below zero and 1 above.
STEPS = {
    "pairs": lambda x: max([(x, 1.0), (0.0, 0.0)])[1],
    "density": lambda x: 50 * np.exp(Uniform(0, 50).log_density(x)),
    "end of a table": lambda x: np.interp(x, [0.0, 1.0], [1.0, 1.0], left=0.0),
    "test for NaN": lambda x: 1.0 * np.isfinite(np.log(x)),
    "division": lambda x: 0.5 + 0.5 * x / abs(x),
    "logarithm": lambda x: 0.5 + 0.5 * x * np.exp(-np.log(abs(x))),
    "singular matrix": lambda x: 0.5 + 0.5 * np.linalg.solve([[abs(x)]], [x])[0],
    "inverse": lambda x: (np.arctan(x) + np.arctan(np.linalg.inv([[x]])[0, 0])) / np.pi + 0.5,
    "least squares": lambda x: 0.5 + 0.5 * np.linalg.lstsq([[abs(x)]], [x])[0][0],
    "bands": lambda x: 0.5 + 0.5 * linalg.solve_banded((0, 0), [[abs(x), 1]], [x, 1])[0],
    "matrix power": lambda x: 0.5 + 0.5 * x * np.linalg.matrix_power([[abs(x)]], -1)[0, 0],
    "box-cox": lambda x: 0.5 + 0.5 * x * (1 - special.boxcox(abs(x), -1.0)),
    "gamma": lambda x: 0.5 + 0.5 * np.tanh(special.gamma(1e-3 * np.tanh(x))),
    "log gamma": lambda x: 0.5 + 0.5 * np.tanh(1e3 * x * np.exp(special.gammaln(1e-3 * x))),
    "log beta": lambda x: 0.5 + 0.5 * np.tanh(1e3 * x * np.exp(special.betaln(1e-3 * x, 1.0))),
    "hinge": lambda x: special.softmax(np.log(np.maximum([x, -x], 0)))[0],
    "pole": lambda x: (np.arctan(x) + np.arctan(x**-1)) / np.pi + 0.5,
    "branch cut": lambda x: (np.arctan2(x, -1.0) + np.arctan(x)) / (2 * np.pi) + 0.5,
    "custom gradient": step,
    "exception": root_or_zero,
    "integer array": stored_as_integer,
}
NOT_INTEGRATED = {"exception", "integer array", "logarithm", "inverse", "gamma", "hinge"}
NOT_INTEGRATED |= {"least squares", "bands", "matrix power", "box-cox", "log gamma", "log beta"}


def mean(m, f, samples=None, rng=None):
    return Normal(m, 1).expect(f, samples, rng)


def shifted_mean(m, f, rng):
    """In three dimensions, where quadrature cannot help."""
    return Normal(np.zeros(3), 1).expect(lambda x: f(x[0] + m), 20, rng)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", STEPS)
def test_a_jump_is_noticed(name):
    f, gradient = STEPS[name], wg.grad(mean)
    expected = gradient(0.3, lambda x: x > 0, 30, 0)
    for function in (gradient, wg.jit(gradient)):
        assert function(0.3, f, 30, np.random.default_rng(0)) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", sorted(STEPS.keys() - NOT_INTEGRATED))
def test_quadrature_finds_how_a_jump_moves(name):
    assert wg.grad(mean)(0.3, STEPS[name]) == pytest.approx(phi(0.3), abs=1e-7)


@pytest.mark.parametrize("compile", [lambda f: f, wg.jit])
def test_a_possible_jump_that_moves_is_tested(compile):
    gradient, rng = compile(wg.grad(shifted_mean)), np.random.default_rng
    with pytest.raises(TypeError, match="moves with a tracked parameter"):
        gradient(0.3, STEPS["division"], rng(0))
    expected = wg.grad(shifted_mean)(0.3, np.sin, rng(0))
    assert gradient(0.3, sine, rng(0)) == pytest.approx(expected)


@pytest.mark.parametrize("compile", [lambda f: f, wg.jit])
def test_a_table_that_moves_beside_a_certain_jump_is_refused(compile):
    def payoff(t, rng):
        points = np.array([-9.0, 0.0, 0.0, 9.0]) + t
        cloud = Normal(np.full(3, t), 1)
        return cloud.expect(lambda x: (x[1] > 0) + np.interp(x[0], points, [0, 0, 1, 1]), 20, rng)

    with pytest.raises(TypeError, match="moves with a tracked parameter"):
        compile(wg.grad(payoff))(0.3, np.random.default_rng(0))


@pytest.mark.parametrize("compile", [lambda f: f, wg.jit])
def test_an_event_after_a_division_that_moves(compile):
    def chance(p, f, rng):
        return (
            Normal(np.zeros(3), 1)
            .bind(lambda x: Normal(0, 2 + f(x[0], p[0])))
            .probability(lambda y: y > 1, 20, rng)
        )

    def by_score(p, f, rng):
        process = Normal(np.zeros(3), 1).bind(lambda x: Normal(0, 2 + f(x[0], p[0])))
        return process.expect(lambda y: y > 1, 20, rng, "score")

    def saturating(x, k):
        return 1 / (k + x * x)

    gradient, p, rng = compile(wg.grad(chance)), np.ones(1), np.random.default_rng
    expected = wg.grad(by_score)(p, saturating, rng(0))
    assert gradient(p, saturating, rng(0)) == pytest.approx(expected)
    with pytest.raises(TypeError, match="moves with a tracked parameter"):
        gradient(p, lambda x, k: (x - k) / abs(x - k), rng(0))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: 1 / (1 + np.exp(-x)) + x / (OFFSET + x * x) + (2 + np.sin(x)) ** -0.5,
        lambda x: np.exp(x) / np.sum(np.exp(x * GRID)) + special.logsumexp(x * GRID),
        lambda x: np.interp(x, GRID, GRID**2) + np.max(x * GRID) + np.sinc(x),
        lambda x: stats.gamma.logpdf(np.exp(x), 2.0) + math.log(1 + math.exp(x)),
        lambda x: np.log(9 + x) + np.linalg.solve([[9, 1], [1, 9]], [abs(x), 1])[0],
    ],
)
def test_what_is_provably_continuous_is_differentiated_through(f):
    gradient = wg.grad(lambda m, rng: mean(m, lambda x: x + 0 * f(x), 10, rng))
    for function in (gradient, wg.jit(gradient)):
        assert function(0.3, np.random.default_rng(0)) == pytest.approx(1.0)


def test_a_proof_that_rests_on_a_sign_is_made_again_when_it_changes():
    gradient = wg.grad(lambda m, c, rng: mean(m, lambda x: np.arctan(1 / (c + x * x)), 30, rng))
    compiled = wg.jit(gradient)
    for c in (1.0, -1.0):
        assert compiled(0.3, c, np.random.default_rng(0)) == pytest.approx(gradient(0.3, c, 0))


def test_a_jump_at_the_median():
    def posterior(a):
        return Beta(a, 2).condition(lambda p: p**7 * (1 - p) ** 3).probability(lambda p: p > 0.5)

    def slope(f):
        return (f(2 + 1e-5) - f(2 - 1e-5)) / 2e-5

    median = stats.gamma.median(2)
    assert wg.grad(posterior)(2.0) == pytest.approx(slope(lambda a: stats.beta.sf(0.5, a + 7, 5)))
    found = wg.grad(lambda a: Gamma(a).probability(lambda x: x > median))(2.0)
    assert found == pytest.approx(slope(lambda a: stats.gamma.sf(median, a)))


def test_quadrature_refuses_what_it_would_count_wrongly():
    straight_through = wg.custom_gradient(lambda g, ans, x: g)(lambda x: 1.0 * (x > 0))
    with pytest.raises(ValueError, match="not its slope"):
        wg.grad(mean)(0.3, straight_through)
    with pytest.raises(ValueError, match="two jumps"):
        wg.grad(lambda t: mean(0.3, lambda x: 1.0 * (x > 0) + (x > t)))(0.0)


def test_a_kink_that_no_outcome_reaches_allows_second_derivatives():
    second = wg.grad(wg.grad(lambda v: mean(0.0, lambda z: (np.sqrt(abs(v)) * z) ** 4)))
    assert second(2.0) == pytest.approx(6.0)


def test_an_orthant_takes_few_evaluations():
    calls = []

    def is_inside(x):
        calls.append(None)
        return x[0] > 0 and x[1] > 0

    found = MultivariateNormal([0, 0], [[1, 0.5], [0.5, 1]]).probability(is_inside)
    assert found == pytest.approx(1 / 3, rel=1e-9)
    assert len(calls) < 300_000


def test_closing_in_on_a_jump_may_hit_it_exactly():
    outcomes, runs = [], []

    def tail(t):
        def is_beyond(x):
            outcomes.extend(np.ravel(wg.value_of(x)))
            return x > t

        runs.append(None)
        return Normal(0, 1).probability(is_beyond)

    wg.grad(tail)(0.3)
    for t in sorted(set(outcomes) - {0.3}, key=lambda x: abs(x - 0.3))[:6]:
        runs.clear()
        assert wg.grad(tail)(t) == pytest.approx(-phi(t), rel=1e-8)
        assert len(runs) == 1
