"""Roots and minima: SciPy's own, with the derivatives of closed forms."""

import signal
import threading

import numpy as np
import pytest
from scipy import integrate, optimize

import withgrad as wg
from tests.judge import slope
from tests.library.solvers.modes import MODES

P = np.array([2.5, 3.0])
TIMES = np.array([0.0, 1.0, 2.0, 4.0])


def wave(x, p):
    """It has many roots, so the search decides which."""
    return np.sin(x) - 1 / p[0]


def rise(x, p):
    return np.cos(x)


def bowl(x, p):
    return np.sum((x - p) ** 2) + x[0] * x[1]


def constrained(p):
    constraints = [
        {"type": "eq", "fun": lambda x: x.sum() - p[0]},
        {"type": "ineq", "fun": lambda x, c: c - 9 * x[0], "args": (p[1],)},
        {"type": "ineq", "fun": lambda x: 9 - x[1]},
    ]
    found = optimize.minimize(lambda x: x @ x, np.zeros(3), constraints=constraints, tol=1e-14)
    return found.fun + found.x[1]


def fitted(p):
    line, covariance = optimize.curve_fit(lambda t, a, b: a + b * t, TIMES, np.sin(p[0] * TIMES))
    return line[1] + covariance[0, 1]


def fitted_exactly(p):
    line, covariance = np.polyfit(TIMES, np.sin(p[0] * TIMES), 1, cov=True)
    return line[0] + covariance[0, 1]


def nested(p):
    fit = wg.minimize(lambda q: bowl(np.array([q["a"], q["b"][0]]), p), {"a": 1.0, "b": np.ones(1)})
    return fit.params["a"] + fit.value


ROOTS = {
    "brentq": lambda p: optimize.brentq(wave, 0, 14, args=(p,)),
    "brenth": lambda p: optimize.brenth(wave, 0, 14, args=(p,)),
    "bisect": lambda p: optimize.bisect(wave, 0, 14, args=(p,), xtol=1e-4),
    "ridder": lambda p: optimize.ridder(wave, 0, 14, args=(p,)),
    "toms748": lambda p: optimize.toms748(wave, 0, 14, args=(p,)),
    "secant": lambda p: optimize.newton(wave, 1.5, args=(p,)),
    "halley": lambda p: optimize.newton(wave, 1.5, rise, (p,), fprime2=lambda x, p: -np.sin(x)),
    "arrays": lambda p: optimize.newton(wave, np.array([0.1, 1.5]), rise, (p,))[1],
    "root_scalar": lambda p: optimize.root_scalar(wave, (p,), x0=1.5).root,
    "fsolve": lambda p: optimize.fsolve(wave, 1.55, (p,))[0],
    "fsolve, nearby": lambda p: optimize.fsolve(wave, 0.2, (p,))[0],
    "root": lambda p: optimize.root(lambda x: wave(x, p), [1.5], method="lm")["x"][0],
    "fixed_point": lambda p: optimize.fixed_point(lambda x: x - wave(x, p), 0.0),
}
MINIMA = {  # with what gives the derivative
    "BFGS": (lambda p: optimize.minimize(bowl, [0, 0], (p,)).x[0], lambda p: p @ [4, -2] / 3),
    "bound": (
        lambda p: optimize.minimize(bowl, [1, 4], p, "Nelder-Mead", bounds=[(0, 9), (p[1], 9)]).x[
            0
        ],
        lambda p: p[0] - p[1] / 2,
    ),
    "constraints": (
        constrained,
        lambda p: p[1] ** 2 / 81 + (p[0] - p[1] / 9) ** 2 / 2 + (p[0] - p[1] / 9) / 2,
    ),
    "scalar": (
        lambda p: optimize.minimize_scalar(lambda x: np.exp(x) - p[0] * x).fun,
        lambda p: p[0] - p[0] * np.log(p[0]),
    ),
    "least_squares": (
        lambda p: optimize.least_squares(lambda x: x - p, 0.0, bounds=(-1, p[0])).cost,
        lambda p: (p[1] - p[0]) ** 2 / 2,
    ),
    "curve_fit": (fitted, fitted_exactly),
    "nested": (nested, lambda p: p @ [4, -2] / 3 + bowl((4 * p - 2 * p[::-1]) / 3, p)),
}


@MODES
@pytest.mark.parametrize("name", ROOTS)
def test_roots(mode, name):
    root, gradient = mode(wg.value_and_grad(ROOTS[name]))(P)
    assert root == pytest.approx(ROOTS[name](P), 1e-8)
    exact = -np.sign(np.cos(root)) / np.sqrt(1 - P[0] ** -2) / P[0] ** 2
    np.testing.assert_allclose(gradient, [exact, 0], 1e-7)


@MODES
@pytest.mark.parametrize("name", MINIMA)
def test_minima(mode, name):
    f, exact = MINIMA[name]
    value, gradient = mode(wg.value_and_grad(f))(P)
    assert value == pytest.approx(f(P), 1e-6)
    np.testing.assert_allclose(gradient, slope(exact, P), 1e-5, 1e-8)


def test_compiled():
    def both(p):
        return ROOTS["brentq"](p) + MINIMA["BFGS"][0](p)

    np.testing.assert_allclose(wg.jit(wg.grad(both))(P), wg.grad(both)(P), 1e-9)


@MODES
def test_higher_derivatives(mode):
    def product(p):
        return optimize.fsolve(lambda x: x**3 - p, [1.0, 1.0]).prod()

    exact = wg.hessian(lambda p: p.prod() ** (1 / 3))(P)
    np.testing.assert_allclose(mode(wg.hessian(product))(P), exact, 1e-8)
    third = wg.grad(wg.grad(wg.grad(lambda a: optimize.brentq(lambda x: np.exp(x) - a, 0, 3))))
    assert mode(third)(2.0) == pytest.approx(0.25)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "f",
    [
        lambda a: optimize.newton(lambda x: x * x - (a - 0.5), 1.0, lambda x: 2 * x),
        lambda a: optimize.fsolve(lambda x: (x.sum() - a) * np.array([1, 2]), [1, 1])[0],
        lambda a: optimize.fsolve(lambda x: x * x + a, 1.0)[0],
        lambda a: optimize.minimize(bowl, [9, 5], (a,), options={"maxiter": 1}).x[0],
    ],
    ids=["double root", "singular", "no root", "cut short"],
)
def test_no_quiet_gradient(f):
    assert np.isnan(wg.grad(f)(0.5))


@MODES
@pytest.mark.parametrize(
    "f",
    [
        lambda a: optimize.brentq(lambda x: x - 3 + (5 if x > a else 0), 0, 4),
        lambda a: optimize.minimize_scalar(lambda x: (x - 1) ** 2 + 3 * abs(x - a)).x,
    ],
    ids=["root", "minimum"],
)
def test_a_solution_that_only_a_switch_holds_in_place_is_refused(mode, f):
    with pytest.raises(TypeError, match="at a jump or a kink"):
        mode(wg.grad(f))(0.5)


@MODES
def test_failure_is_reported_as_scipy_reports_it(mode):
    with pytest.raises(ValueError, match="different signs"):
        mode(wg.grad(lambda a: optimize.brentq(lambda x: x - a, 0, 1)))(2.0)
    with pytest.raises(RuntimeError, match="Failed to converge after 50"):
        mode(wg.grad(lambda a: optimize.newton(lambda x: x * x + a, 0.3, lambda x: 2 * x)))(2.0)
    with pytest.warns(RuntimeWarning):
        assert np.isnan(mode(wg.grad(lambda a: optimize.fsolve(lambda x: x * x + a, 1)[0]))(2.0))


def test_coupled_equations_are_not_taken_for_independent_ones():
    with pytest.raises(TypeError, match="its own unknown"):
        wg.grad(lambda p: optimize.newton(lambda x: x + 0.1 * x[::-1] - p, np.ones(2))[0])(P)


def slowly(x, trips):
    total = x
    for _ in range(trips):
        total = np.cos(total)
    return x + 1e-9 * total


@pytest.mark.parametrize(
    "f",
    [
        lambda n: optimize.fixed_point(lambda x: 1.5 - x * x * 0.9, 0.3, (), 0, n + 1, "iteration"),
        lambda n: optimize.minimize(lambda x: slowly(x[0], n) ** 2, [1.0]).fun,
        lambda n: integrate.quad(slowly, 0, 1, (n,))[0],
        lambda n: integrate.solve_ivp(lambda t, y: np.cos(t), (0, n + 1), [0.0], t_eval=[0]).y,
    ],
    ids=["iteration", "SciPy's search", "quadrature", "ODE"],
)
def test_ctrl_c(f):
    compiled = wg.jit(f)
    try:
        compiled(1)
    except RuntimeError:  # the iteration never converges
        pass
    main = threading.main_thread().ident
    threading.Timer(0.05, signal.pthread_kill, (main, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(10**10)
