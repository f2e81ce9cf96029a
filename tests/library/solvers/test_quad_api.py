"""Integrals, against closed forms."""

import math

import numpy as np
import pytest
from scipy import integrate, special
from scipy.integrate import IntegrationWarning, quad
from scipy.optimize import brentq

import withgrad as wg
from tests.judge import slope
from tests.library.solvers.modes import MODES, cases


def beta(p):
    return quad(lambda x: x ** (p[0] - 1) * (1 - x) ** (p[1] - 1), 0, 1)[0]


def pendulum(p):
    return quad(lambda x: p[1] / np.sqrt(np.cos(x) - np.cos(p[0])), 0, p[0])[0]


def stepped(p, points=None):
    return quad(lambda x: 1.0 if x < p[0] else x, 0, 1, points=points)[0]


# The integral, its closed form, and a point.
CASES = {
    "singular": (beta, lambda p: np.exp(special.betaln(p[0], p[1])), [0.5, 0.3]),
    "fixed jump": (
        lambda p: quad(lambda x: p[0] if x < 1 else 3 * x * x, 0, p[1])[0],
        lambda p: p[0] + p[1] ** 3 - 1,
        [1.5, 2.0],
    ),
    "double": (
        lambda p: integrate.dblquad(
            lambda y, x, c: c * x * y, 0, p[1], 0, lambda x: p[0] * x, (p[0],)
        )[0],
        lambda p: p[0] ** 3 * p[1] ** 4 / 8,
        [0.5, 1.2],
    ),
    "moving singular end": (
        pendulum,
        lambda p: p[1] * np.sqrt(2) * special.ellipk(np.sin(p[0] / 2) ** 2),
        [1.2, 2.0],
    ),
    "heavy tail": (
        lambda p: quad(lambda x, a: x**-a, p[1], np.inf, args=p[0])[0],
        lambda p: p[1] ** (1 - p[0]) / (p[0] - 1),
        [1.2, 1.5],
    ),
    "whole line": (
        lambda p: quad(lambda x: x * math.exp(-p[1] * (x - p[0]) ** 2), np.inf, -np.inf)[0],
        lambda p: -p[0] * np.sqrt(np.pi / p[1]),
        [1.0, 2.0],
    ),
    "empty": (lambda p: quad(np.exp, *p)[0], lambda p: np.exp(p[1]) - np.exp(p[0]), [1.0, 1.0]),
    "zero integrand": (
        lambda p: quad(lambda x: p[0] * np.sin(40 * x), 0, 2)[0],
        lambda p: p[0] * (1 - np.cos(80)) / 40,
        [0.0],
    ),
    "moving point": (lambda p: stepped(p, [p[0]]), lambda p: p[0] + (1 - p[0] ** 2) / 2, [0.3]),
    "complex": (
        lambda p: quad(lambda x, z: np.exp(z * x), 0, 2, (1j * p[0],), complex_func=True)[0].imag,
        lambda p: (1 - np.cos(2 * p[0])) / p[0],
        [1.2],
    ),
    "wave": (
        lambda p: quad(lambda x: p[0], 0, 2, weight="cos", wvar=p[1])[0],
        lambda p: p[0] * np.sin(2 * p[1]) / p[1],
        [0.5, 30.0],
    ),
    "algebraic": (
        lambda p: quad(lambda x: 1.0, 0, p[0], weight="alg", wvar=(-0.5, p[1]))[0],
        lambda p: p[0] ** (0.5 + p[1]) * special.beta(0.5, p[1] + 1),
        [1.2, -0.3],
    ),
    "vector": (
        lambda p: integrate.quad_vec(lambda x: np.exp(-p * x), 0, np.inf)[0].sum(),
        lambda p: np.sum(1 / p),
        [0.5, 1.2],
    ),
}


def check(mode, name):
    f, exact, x = CASES[name]
    value, gradient = mode(wg.value_and_grad(f))(np.array(x))
    assert value == pytest.approx(exact(np.array(x)), rel=1e-7, abs=1e-12)
    np.testing.assert_allclose(gradient, slope(exact, np.array(x)), 1e-6)


@pytest.mark.parametrize("name", cases(CASES, set(CASES) - {"fixed jump", "double", "algebraic"}))
def test_eager(name):
    check(lambda f: f, name)


@pytest.mark.parametrize("name", cases(CASES, ["fixed jump"]))
def test_compiled(name):
    check(wg.jit, name)


def test_second_derivatives():
    x = np.array([0.5, 0.7])
    np.testing.assert_allclose(wg.hessian(beta)(x), wg.hessian(CASES["singular"][1])(x), 1e-6)


@MODES
def test_a_jump_may_not_move(mode):
    """At one half it is on the edge between two panels, and no node shows it."""
    gradient = mode(wg.grad(stepped))
    for place in 0.3, 0.5:
        with pytest.raises(TypeError, match="integrand jumps"):
            gradient(np.array([place]))


HIDDEN_JUMPS = {
    "searchsorted": lambda x, c: np.searchsorted(np.array([-1.0, c]), x),
    "argmax": lambda x, c: np.argmax([x, c]),
    "argsort": lambda x, c: np.argsort(np.array([x, c]))[0],
    "copysign": lambda x, c: math.copysign(x, x - c),
    "arctan2": lambda x, c: np.arctan2(x - c, -1.0),
    "pole": lambda x, c: np.arctan(1 / (x - c)),
    "quotient": lambda x, c: (x - c) / abs(x - c),
    "root of a square": lambda x, c: (x - c) / np.sqrt((x - c) ** 2),
    "negative power": lambda x, c: (x - c) * ((x - c) ** 2) ** -0.5,
    "logarithm": lambda x, c: (x - c) * np.exp(-np.log((x - c) ** 2) / 2),
    "tangent": lambda x, c: np.arctan(np.tan((x - c + np.pi) / 2)),
    "logarithm's cut": lambda x, c: np.log(1j * (x - c) - 1).imag,
    "root's cut": lambda x, c: np.sqrt(1j * (x - c) - 1).imag,
    "inner gradient": lambda x, c: wg.grad(lambda y: y if y > c else 0 * y)(x),
}


@MODES
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", cases(HIDDEN_JUMPS, ["argmax", "root of a square"]))
def test_a_jump_needs_no_comparison_of_the_users(mode, name):
    def total(place):
        return quad(HIDDEN_JUMPS[name], 0, 5, (place,), epsabs=1e-3)[0]

    with pytest.raises(TypeError, match="integrand jumps"):
        mode(wg.grad(total))(2.4)


@MODES
@pytest.mark.long
def test_a_pole_may_make_a_jump_that_stays_or_is_among_the_points(mode):
    def total(p):
        def sign(v):
            return v / np.sqrt(v**2)

        still = quad(lambda x: p[0] * sign(p[1] * (x - 1.3)), 0, 5)[0]
        return still + quad(lambda x: sign(x - p[1]), 0, 5, points=[p[1]])[0]

    np.testing.assert_allclose(mode(wg.grad(total))(np.array([0.7, 2.4])), [2.4, -2], 1e-6)


@pytest.mark.long
def test_an_integral_that_a_search_keeps_has_its_derivative():
    def root(rate):
        kept = np.zeros(1)

        def excess(x):
            if kept[0] == 0:
                kept[0] = quad(lambda t: np.exp(-rate * t), 0, np.inf)[0]
            return x - kept[0]

        return brentq(excess, 0, 9)

    assert wg.jit(wg.grad(root))(2.0) == pytest.approx(-0.25)


@pytest.mark.long
def test_a_kink_is_no_jump_however_narrow_its_panel():
    def price(strike):
        return quad(lambda x: max(x - strike, 0) * np.exp(-x), 0, np.inf, (), 0, 1e-12, 1e-12)[0]

    assert wg.jit(wg.grad(price))(2.4) == pytest.approx(-np.exp(-2.4), 1e-9)


@MODES
def test_a_kink_that_moves_has_only_a_first_derivative(mode):
    def payoff(strike):
        return quad(lambda x: np.maximum(x - strike, 0), 0, 1)[0]

    assert wg.grad(payoff)(0.3) == pytest.approx(-0.7)
    with pytest.raises(TypeError, match="kink that moves"):
        mode(wg.grad(wg.grad(payoff)))(0.3)


@pytest.mark.long
def test_a_divergent_integral_warns_and_has_no_gradient():
    with pytest.warns(IntegrationWarning):
        assert np.isnan(wg.jit(wg.grad(lambda a: quad(lambda x: a / x**2, 0, 1)[0]))(0.5))
