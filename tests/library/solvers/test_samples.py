"""The solvers under the library's own contract. Their other tests cover compiled code."""

import numpy as np
from scipy import integrate, optimize

import withgrad as wg
from tests.library.check import checks_of, sample

BRACKETING = optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748


def cubic(x, a):
    return x**3 + x - a


def bowl(x, a):
    return np.sum((x - a) ** 2) + a


def line(t, a, b):
    return a + b * t


SAMPLES = [
    solver.but(float32=False, compiles=False, order=1, rtol=1e-6, slope_tolerance=1e-4)
    for solver in [
        sample(lambda a: integrate.solve_ivp(lambda t, y: [a * t], (0, 1), [a]).y[0, -1], 0.7),
        sample(lambda a: integrate.odeint(lambda y, t: a, a, [0, 1]), 0.7),
        sample(lambda a: integrate.quad(cubic, 0, a, (a,))[0], 0.7),
        sample(lambda a: integrate.nquad(cubic, [(0, a)], (a,))[0], 0.7),
        sample(lambda a: integrate.quad_vec(cubic, 0, a, args=(a,))[0], 0.7),
        sample(lambda a: integrate.fixed_quad(cubic, 0, a, (a,))[0], 0.7),
        sample(lambda a: integrate.dblquad(cubic, 0, a, 0, 0)[0], 0.7).but(order=0),
        sample(lambda a: integrate.tplquad(line, a, a, 0, 0, 0, 1)[0], 0.7).but(order=0),
        *[sample(lambda a, f=f: f(cubic, -2, 2, (a,)), 0.7) for f in BRACKETING],
        sample(lambda a: optimize.newton(cubic, 1, args=(a,)), 0.7),
        sample(lambda a: optimize.root_scalar(cubic, (a,), bracket=(0, 2)).root, 0.7),
        sample(lambda a: optimize.root(cubic, [1, 2], (a,)).x, 0.7),
        sample(lambda a: optimize.fsolve(cubic, 1, (a,)), 0.7),
        sample(lambda a: optimize.fixed_point(lambda x: np.cos(a * x), np.ones(2)), 0.7),
        sample(lambda a: optimize.fixed_point(lambda x: np.cos(a * x), 1), np.array([0.5, 0.7])),
        sample(lambda a: optimize.minimize(bowl, [0], (a,)).fun, 0.7),
        sample(lambda a: optimize.minimize_scalar(bowl, args=(a,)).fun, 0.7),
        sample(lambda a: optimize.least_squares(cubic, 1, gtol=1e-14, args=(a,)).x, 0.7),
        sample(lambda y: optimize.curve_fit(line, [0, 1, 3], y)[0], [0.7, 2.0, 1.0]),
        sample(lambda a: wg.minimize(bowl, 0.0, (a,)).value, 0.7),
    ]
]
test_eager, _ = checks_of(SAMPLES)
