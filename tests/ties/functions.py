"""Ordinary code at the points where it takes a special path, with the derivatives due there."""

import math

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rayleigh

import withgrad as wg

Y = np.array([1.0, 2.0, 3.5, 5.0])
L = np.log(Y)
X = np.random.default_rng(0).normal(size=(40, 3))
LABELS = np.random.default_rng(1).random(40) < 0.5
ZEROS = np.zeros(3)


def sigmoid(z):
    e = np.exp(-np.abs(z))
    return np.where(z >= 0, 1 / (1 + e), e / (1 + e))


def softplus(z):
    return max(z, 0) + math.log1p(math.exp(-abs(z)))


def box_cox(k):
    return np.sum(np.log(Y) if k == 0 else (Y**k - 1) / k)


def yeo_johnson(k):
    if abs(k - 2) < 1e-8:
        return -np.sum(np.log(Y))
    return -np.sum((Y ** (2 - k) - 1) / (2 - k))


def utility(gamma):
    return np.sum(np.log(Y) if np.isclose(gamma, 1) else (Y ** (1 - gamma) - 1) / (1 - gamma))


def extreme_value_cdf(xi):
    return math.exp(-((1 + xi * 0.7) ** (-1 / xi) if xi else math.exp(-0.7)))


def rotated(w):
    angle, v = np.linalg.norm(w), np.array([1.0, 2.0, 3.0])
    if angle < 1e-12:
        return v[0] + v[1]
    k = w / angle
    v = v * np.cos(angle) + np.cross(k, v) * np.sin(angle) + k * (k @ v) * (1 - np.cos(angle))
    return v[0] + v[1]


def matern(p):
    r = math.sqrt(3) * np.sqrt(np.sum((p - 1.0) ** 2))
    return (1 + r) * np.exp(-r)


def huber(r):
    return np.sum(np.where(np.abs(r) <= 1, 0.5 * r**2, np.abs(r) - 0.5))


def logsumexp(x):
    top = np.max(x)
    return top + np.log(np.sum(np.exp(x - top)))


def logistic_loss(w):
    return -np.sum(np.log(np.where(LABELS, sigmoid(X @ w), sigmoid(-X @ w))))


def newton(a, tolerance=1e-12):
    x = 1.0
    while abs(x * x - a) > tolerance:
        x = (x + a / x) / 2
    return x


def fixed_point(a):
    x = 0.3
    for _ in range(200):
        new = 0.5 * x + a * 0.1
        done, x = abs(new - x) < 1e-13, new
        if done:
            break
    return x


def secant(a):
    x, previous = 1.0, 2.0
    while abs(x**3 - a) > 1e-11:
        x, previous = x - (x**3 - a) * (x - previous) / (x**3 - previous**3), x
    return x


def growth(r):
    try:
        return math.expm1(r) / r
    except ZeroDivisionError:
        return 1.0


def unless_it_fails(formula, error, otherwise):
    def f(x):
        try:
            return formula(x)
        except error:
            return otherwise

    return f


def solved_growth(r):
    return np.linalg.solve(np.array([[r, 0.0], [0.0, 1.0]]), np.array([np.expm1(r), 1.0]))[0]


def between_whole_numbers(x):
    low, high = math.floor(x), math.ceil(x)
    return 2.0 * low if low == high else 2 * (low * (high - x) + high * (x - low))


def read_from_table(x):
    place = np.searchsorted(Y, x)
    if place < np.searchsorted(Y, x, "right"):
        return 3 * Y[place]
    return 3 * Y[place] + 3 * (x - Y[place])


def leading_vector(p):
    matrix, vector = np.array([[3.0, p], [p, 1.0]]), np.array([1.0, 0.0])
    while True:
        new = matrix @ vector / np.linalg.norm(matrix @ vector)
        if np.linalg.norm(new - vector) < 1e-13:
            return vector[1]
        vector = new


def many_kinks(x):
    before = max(x, 0) + abs(x) + max(2 * x, 0)
    return before + softplus(x) + max(3 * x, 0) + abs(2 * x) + max(4 * x, 0)


def median_of_three(x):
    low = min(x[0], x[1])
    high = max(x[0], x[1])
    return max(low, min(high, x[2]))


LOGISTIC_SLOPE = X.T @ (0.5 - LABELS)
ROTATION_CURVATURE = np.array([[-2, 1.5, 1.5], [1.5, -1, 1.5], [1.5, 1.5, -3]])
T = math.exp(-0.7)

# name: the function, the point, its gradient, and its Hessian if that is to be tried
SMOOTH = {
    "sigmoid": (sigmoid, 0.0, 0.25, 0.0),
    "softplus": (softplus, 0.0, 0.5, 0.25),
    "softplus of arrays": (lambda z: np.maximum(z, 0) + np.log1p(np.exp(-abs(z))), 0.0, 0.5, 0.25),
    "signed log": (lambda z: np.sign(z) * np.log1p(np.abs(z)), 0.0, 1.0, None),
    "odd extension": (lambda z: np.copysign(np.expm1(abs(z)), z), 0.0, 1.0, None),
    "box cox": (box_cox, 0.0, np.sum(L**2) / 2, np.sum(L**3) / 3),
    "yeo johnson": (yeo_johnson, 2.0, np.sum(L**2) / 2, -np.sum(L**3) / 3),
    "utility": (utility, 1.0, -np.sum(L**2) / 2, np.sum(L**3) / 3),
    "annuity": (lambda r: 1e3 if r == 0 else 100 * (1 - (1 + r) ** -10) / r, 0.0, -5500, 44000),
    "extreme value": (extreme_value_cdf, 0.0, -math.exp(-T) * T * 0.245, None),
    "sinc": (lambda x: 1.0 if x == 0 else math.sin(x) / x, 0.0, 0.0, -1 / 3),
    "bernoulli": (lambda x: np.where(x == 0, 1.0, x / np.expm1(x + (x == 0))), 0.0, -0.5, 1 / 6),
    "versine": (lambda x: (1 - np.cos(x)) / x**2 if x * x > 0 else 0.5, 0.0, 0.0, -1 / 12),
    "squared norm": (lambda w: 5 * np.linalg.norm(w) ** 2, ZEROS, ZEROS, 10 * np.eye(3)),
    "squared size": (lambda x: abs(x) ** 2, 0.0, 0.0, 2.0),
    "hypot": (lambda p: np.cos(np.hypot(p[0], p[1])), np.zeros(2), np.zeros(2), -np.eye(2)),
    "kernel": (
        lambda p: np.exp(-(cdist(p.reshape(1, 3), np.zeros((1, 3))) ** 2)).sum(),
        *(ZEROS, ZEROS, -2 * np.eye(3)),
    ),
    "matern": (matern, np.ones(3), ZEROS, -3 * np.eye(3)),
    "rotation": (rotated, ZEROS, [-3.0, 3.0, -1.0], ROTATION_CURVATURE),
    "huber": (huber, np.array([0.0, 1.0, -3.0]), [0.0, 1.0, -1.0], None),
    "root squared": (lambda x: np.sqrt(x) ** 2, 0.0, 1.0, None),
    "cosine of a root": (lambda x: math.cos(math.sqrt(x)), 0.0, -0.5, 1 / 12),
    "root at a support's end": (lambda x: rayleigh.cdf(np.sqrt(x)), 0.0, 0.5, -0.25),
    "angle squared": (lambda c: np.arccos(c) ** 2, 1.0, -2.0, None),
    "two halves": (lambda x: max(x, 0) - max(-x, 0), 0.0, 1.0, 0.0),
    "three ways": (lambda x: x if x > 0 else math.sin(x) if x < 0 else 0.0, 0.0, 1.0, None),
    "logsumexp": (logsumexp, np.ones(3), np.ones(3) / 3, np.eye(3) / 3 - 1 / 9),
    "sorted sum": (lambda x: np.sum(np.sort(x) ** 2), np.ones(3), 2 * np.ones(3), 2 * np.eye(3)),
    "largest times least": (lambda x: x.max() * x.min(), np.ones(2), [1, 1], [[0, 1], [1, 0]]),
    "both ends": (lambda x: x[x.argmax()] * x[x.argmin()], np.ones(2), [1, 1], [[0, 1], [1, 0]]),
    "at an entry": (read_from_table, 2.0, 3.0, None),
    "logarithmic mean": (
        lambda p: p[0] if p[0] == p[1] else (p[0] - p[1]) / math.log(p[0] / p[1]),
        *(np.array([300.0, 300.0]), [0.5, 0.5], np.array([[-1, 1], [1, -1]]) / 1800),
    ),
    "logistic loss": (logistic_loss, ZEROS, LOGISTIC_SLOPE, X.T @ X / 4),
    "beside a kink": (lambda x: sigmoid(x) + abs(x - 1e-4), 0.0, -0.75, None),
    "newton at its answer": (newton, 1.0, 0.5, -0.25),
    "newton nearly at its answer": (newton, 1.0 + 1e-14, 0.5, None),
    "newton converged": (newton, 4.0, 0.25, -1 / 32),
    "fixed point at its answer": (fixed_point, 1.5, 0.2, None),
    "loose newton at its answer": (lambda a: newton(a, 1e-4), 1.0, 0.5, None),
    "small rate": (lambda r: 1.0 if -1e-9 < r < 1e-9 else math.expm1(r) / r, 0.0, 0.5, None),
    "caught division": (growth, 0.0, 0.5, 1 / 3),
    "caught power": (
        unless_it_fails(lambda r: math.expm1(r) * math.sin(r) ** -1, ZeroDivisionError, 1.0),
        *(0.0, 0.5, None),
    ),
    "caught logarithm": (
        unless_it_fails(lambda x: x + x**4 * math.log(x * x), ValueError, 0.0),
        *(0.0, 1.0, None),
    ),
    "caught singular matrix": (
        unless_it_fails(solved_growth, np.linalg.LinAlgError, 1.0),
        *(0.0, 0.5, None),
    ),
    "replaced nan": (lambda x: np.nan_to_num(np.expm1(x) / x, nan=1.0), np.float64(0), 0.5, None),
    "skipped nan": (lambda x: np.nansum(np.sin(x * Y) ** 2 / (x * Y)), 0.0, Y.sum(), None),
    "masked nan": (
        lambda x: np.ma.masked_invalid(np.expm1(x * Y) / (x * Y)).filled(1.0).sum(),
        *(0.0, Y.sum() / 2, None),
    ),
    "masked division": (
        lambda x: np.ma.divide(np.expm1(x * Y), x * Y).filled(1.0).sum(),
        *(0.0, Y.sum() / 2, None),
    ),
    "in a table": (lambda x: 1.0 if np.isin(x, Y) else x * x, 1.0, 2.0, None),
    "low rank": (
        lambda x: 1.0 if np.linalg.matrix_rank(np.diag([x, 1.0])) < 2 else np.expm1(x) / x,
        *(0.0, 0.5, None),
    ),
    "between whole numbers": (between_whole_numbers, 1.0, 2.0, None),
    "skipped zeros": (lambda w: sum(v * 2 for v in w if v != 0) + 0.0, ZEROS, ZEROS + 2, None),
    "far from zero": (lambda x: sigmoid(x - 2e6), 2e6, 0.25, None),
    "long decay": (lambda r: -math.expm1(-r * 3650) / r if r else 3650.0, 0.0, -6661250, None),
    "complex size": (lambda x: abs(x * (1 + 2j)) ** 2 + x, 0.0, 1.0, 10.0),
    "secant at its answer": (secant, 1.0, 1 / 3, None),
    "squared distance": (
        lambda p: np.linalg.norm(p - [1, 0, 0, 1]) ** 2,
        *(np.array([1.0, 0.0, 0.0, 1.0]), np.zeros(4), 2 * np.eye(4)),
    ),
    "finite": (lambda x: np.where(np.isfinite(r := np.expm1(x) / x), r, 1), ZEROS[0], 0.5, None),
    "as a condition": (lambda x: np.where(x, np.expm1(x) / x, 1.0), ZEROS[0], 0.5, None),
    "as a mask": (lambda x: np.sum(np.sin(x[x.astype(bool)])), ZEROS, ZEROS + 1, None),
    "nonzero": (lambda x: np.sum(np.sin(x[np.nonzero(x)])), ZEROS, ZEROS + 1, None),
    "whole": (lambda x: 2.0 * int(x) if x.is_integer() else 2 * x, 1.0, 2.0, None),
    "power iteration at its answer": (leading_vector, 0.0, 0.5, None),
}

KINKS = {
    "abs": (lambda x: abs(x), 0.0, 0.0, 0.0),
    "maximum": (lambda x: np.maximum(x, 0.0), 0.0, 0.5, 0.0),
    "max": (lambda x: max(x, 0.0), 0.0, 1.0, None),
    "if": (lambda x: x if x > 0 else 0.0, 0.0, 0.0, None),
    "floor": (lambda x: np.floor(x) + x, 1.0, 1.0, None),
    "sign": (lambda x: np.sign(x) * (1 + x), 0.0, 0.0, None),
    "lone point": (lambda x: 5.0 if x == 0 else x, 0.0, 0.0, None),
    "norm": (lambda w: np.linalg.norm(w), ZEROS, ZEROS, None),
    "root": (lambda x: np.sqrt(x), 0.0, np.inf, None),
    "power": (lambda x: abs(x) ** 1.5, 0.0, 0.0, None),
    "largest": (lambda x: np.max(x) + np.sum(abs(x)), ZEROS, np.ones(3) / 3, None),
    "first largest": (lambda x: x[np.argmax(x)], np.ones(3), [1.0, 0.0, 0.0], None),
    "median": (median_of_three, np.ones(3), [1.0, 0.0, 0.0], None),
    "two layers": (lambda x: np.maximum(np.maximum(x, 0), 0), 0.0, 0.25, None),
    "entropy": (lambda p: -p * math.log(p) if p > 0 else 0.0, 0.0, 0.0, None),
    "no gradient": (lambda x: x + wg.no_gradient(abs(x) + 3 * x), 0.0, 1.0, None),
}

MIXED = {
    "on one line": (lambda x: np.sign(x) * np.log1p(abs(x)) + abs(x), 0.0, 1.0, None),
    "sigmoid times a step": (lambda x: sigmoid(x) * (2.0 if x >= 0 else 1.0), 0.0, 0.5, None),
    "many kinks": (many_kinks, 0.0, 10.5, None),
    "sigmoid and abs": (lambda x: sigmoid(x) + abs(x), 0.0, 0.25, None),
    "sigmoid and max": (lambda x: sigmoid(x) + max(x, 0), 0.0, 1.25, None),
    "softplus and if": (lambda x: softplus(x) + (3 * x if x > 0 else 0.0), 0.0, 0.5, 0.25),
    "sigmoid and floor": (lambda x: sigmoid(x) + np.floor(x), 0.0, 0.25, None),
    "sigmoid and sign": (lambda x: sigmoid(x) + np.sign(x), 0.0, 0.25, None),
    "sigmoid and root": (
        lambda x: sigmoid(x[0]) + np.sqrt(x[1]),
        np.zeros(2),
        [0.25, np.inf],
        None,
    ),
    "sigmoid and largest": (lambda x: np.sum(sigmoid(x)) + x.max(), ZEROS, ZEROS + 7 / 12, None),
    "lasso": (lambda w: logistic_loss(w) + np.sum(np.abs(w)), ZEROS, LOGISTIC_SLOPE, X.T @ X / 4),
}


def bisection(a):
    low, high = 0.0, a
    for _ in range(60):
        middle = (low + high) / 2
        if middle * middle < a:
            low = middle
        else:
            high = middle
    return middle


def loose_bisection(a):
    low, high = 0.0, 10.0
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (low, middle) if (low**3 - a) * (middle**3 - a) <= 0 else (middle, high)
    return a + 0.01 * low


def bisections(a):
    low, high = np.zeros(40), np.full(40, 9.0)
    for _ in range(50):
        middle = (low + high) / 2
        is_low = np.exp(middle) < a + X[:, 0] ** 2
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return np.sum(low)


def golden_section(a):
    low, high, share = 0.0, 5.0, (math.sqrt(5) - 1) / 2
    while high - low > 1e-7:
        left, right = high - share * (high - low), low + share * (high - low)
        if math.exp(left) - a * left < math.exp(right) - a * right:
            high = right
        else:
            low = left
    return low


def signed_bisection(a):
    low, high = 0.0, 4.0
    while high - low > 1e-3:
        middle = (low + high) / 2
        if np.sign(middle**3 - a) == np.sign(low**3 - a):
            low = middle
        else:
            high = middle
    return low


def lucky_bisection(a):
    low, high = 0.0, 4.0
    for _ in range(50):
        middle = (low + high) / 2
        miss = middle * middle - 2 * a
        if miss == 0:
            break
        low, high = (middle, high) if miss < 0 else (low, middle)
    return middle


def recursive_bisection(a, low=0.0, high=4.0):
    middle = (low + high) / 2
    if high - low < 1e-9:
        return middle
    if middle**3 < a:
        return recursive_bisection(a, middle, high)
    return recursive_bisection(a, low, middle)


def coarse_bisection(a):
    low, high = 0.0, 3.0
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if middle**3 < a else (low, middle)
    return a + middle


def halving(a):
    x, step = 1.0, 0.5
    for _ in range(45):
        middle = x**3 - a
        x, step = x - step * np.sign(middle), step / 2
    return x


def cordic(a):
    x, y, angle = 1.0, a, 0.0
    for k in range(40):
        middle = 2.0**-k if y > 0 else -(2.0**-k)
        x, y, angle = x + y * middle, y - x * middle, angle + math.atan(middle)
    return angle


def finer_grids(a):
    low, high = 0.0, 4.0
    for _ in range(12):
        grid = np.linspace(low, high, 21)
        middle = grid[np.argmin((grid * grid - 2 * a) ** 2)]
        low, high = middle - (high - low) / 20, middle + (high - low) / 20
    return middle


def finer_tables(a):
    low, high = 0.0, 4.0
    for _ in range(12):
        grid = np.linspace(low, high, 11)
        middle = np.searchsorted(grid * grid, a)
        low, high = grid[middle - 1], grid[middle]
    return low


SEARCHES = [
    finer_grids,
    finer_tables,
    cordic,
    coarse_bisection,
    halving,
    signed_bisection,
    lucky_bisection,
    recursive_bisection,
    bisection,
    loose_bisection,
    bisections,
    golden_section,
]
