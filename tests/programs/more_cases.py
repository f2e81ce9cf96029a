"""More everyday programs, from many fields, in the form that `cases.py` describes."""

import collections
import copy
import functools
import itertools
import math
import numbers
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.programs import shared
from tests.programs.shared import (
    FEATURES,
    M3,
    N3,
    P3,
    Q3,
    SERIES,
    TARGET,
)

CASES, case = shared.collection()


@case(P3, Q3)
def sir_epidemic(theta):
    beta, gamma, seed = theta
    n_days = 20
    S, I, R = (np.zeros(n_days) for _ in range(3))  # noqa: E741
    S[0], I[0] = 1 - 0.01 * seed, 0.01 * seed
    for t in range(n_days - 1):
        new = beta * S[t] * I[t]
        S[t + 1] = S[t] - new
        I[t + 1] = I[t] + new - gamma * I[t]
        R[t + 1] = R[t] + gamma * I[t]
    return I.max() + R[-1] + np.interp(7.5, np.arange(n_days), I)


@case(P3, Q3)
def pharmacokinetics_with_doses(p):
    ka, ke, volume = p
    concentration = np.zeros_like(shared.DAYS)
    for when, dose in [(0.0, 10.0), (3.0, 5.0), (9.0, 5.0)]:
        after = shared.DAYS > when
        dt = shared.DAYS[after] - when
        concentration[after] += (
            dose * ka / (volume * (ka - ke)) * (np.exp(-ke * dt) - np.exp(-ka * dt))
        )
    return np.trapezoid(np.log(concentration), shared.DAYS)


@case({"spot": 100.0, "vol": 0.25, "rate": 0.03}, {"spot": 91.0, "vol": 0.4, "rate": 0.05})
def american_put_on_a_tree(market, strike=97.0, steps=8):
    dt = 1 / steps
    up = math.exp(market["vol"] * math.sqrt(dt))
    q = (math.exp(market["rate"] * dt) - 1 / up) / (up - 1 / up)
    prices = market["spot"] * up ** np.arange(-steps, steps + 1, 2)
    values = np.maximum(strike - prices, 0)
    for _ in reversed(range(steps)):
        prices = prices[1:] / up
        values = math.exp(-market["rate"] * dt) * (q * values[1:] + (1 - q) * values[:-1])
        np.maximum(values, strike - prices, out=values)
    return values.item()


def normal_cdf(x):
    return 0.5 * (1 + math.erf(x / math.sqrt(2)))


@case(0.2, 0.45)
def black_scholes(sigma):
    if not isinstance(sigma, numbers.Real) or sigma <= 0:
        raise ValueError("sigma must be a positive number")
    d1 = (math.log(100 / 95) + 0.5 * sigma**2) / sigma
    return 100 * normal_cdf(d1) - 95 * normal_cdf(d1 - sigma)


@case(P3, Q3)
def portfolio_drawdown_and_tail(weights):
    returns = 0.05 * FEATURES @ (weights / weights.sum())
    wealth = np.cumprod(1 + returns)
    drawdown = 1 - wealth / np.maximum.accumulate(wealth)
    tail = returns[returns <= np.quantile(returns, 0.3)]
    return drawdown.max() - tail.mean() + returns.mean() / returns.std(ddof=1)


@case(P3, Q3)
def thomas_algorithm(k):
    n = 6
    lower, upper = np.full(n - 1, -k[0]), np.full(n - 1, -k[1])
    diagonal, rhs = np.ones(n) * (2 + k[2]), SERIES[:n].copy()
    for i in range(1, n):
        w = lower[i - 1] / diagonal[i - 1]
        diagonal[i] -= w * upper[i - 1]
        rhs[i] -= w * rhs[i - 1]
    x = np.empty(n)
    x[-1] = rhs[-1] / diagonal[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (rhs[i] - upper[i] * x[i + 1]) / diagonal[i]
    return x @ x


@case(P3, Q3)
def finite_element_bar(stiffness):
    K = np.zeros((4, 4))
    for e, k in enumerate(stiffness):
        nodes = [e, e + 1]
        K[np.ix_(nodes, nodes)] += k * np.array([[1, -1], [-1, 1]])
    free = np.setdiff1d(np.arange(4), [0])
    u = np.zeros(4)
    u[free] = np.linalg.solve(K[free][:, free], np.array([0.0, 0.5, 1.0]))
    return 0.5 * u.dot(K).dot(u)


@case(M3, N3)
def softmax_regression(W):
    logits = FEATURES @ W
    logits -= logits.max(axis=1, keepdims=True)
    probabilities = np.exp(logits)
    probabilities /= probabilities.sum(axis=1)[:, np.newaxis]
    one_hot = np.eye(3)[shared.LABELS]
    return -np.mean(np.sum(one_hot * np.log(probabilities + 1e-12), axis=1)) + 0.01 * (W**2).sum()


@case(M3, N3)
def convolution_and_pooling(kernel):
    windows = sliding_window_view(np.pad(shared.IMAGE, 1), kernel.shape)
    feature = np.einsum("ijkl,kl->ij", windows, kernel).clip(0)
    return feature.reshape(3, 2, 3, 2).max(axis=(1, 3)).mean()


@case((M3, N3), (N3, M3.T))
def causal_attention(weights):
    x = FEATURES[:4]
    q, k = (x @ w for w in weights)
    scores = q @ k.T / np.sqrt(q.shape[-1])
    scores[np.triu_indices(4, k=1)] = -np.inf
    attention = np.exp(scores - scores.max(-1, keepdims=True))
    out = attention / attention.sum(-1, keepdims=True) @ x
    return np.sum((out - out.mean(-1, keepdims=True)) / np.sqrt(out.var(-1, keepdims=True) + 1) * x)


@case(M3, N3)
def k_means_inertia(centres):
    distances = np.linalg.norm(FEATURES[:, None] - centres[None], axis=2)
    nearest = distances.argmin(axis=1)
    return sum(np.sum((FEATURES[nearest == k] - c) ** 2) for k, c in enumerate(centres))


@case(shared.CLOUD, shared.OTHER_CLOUD)
def periodic_soft_spheres(positions, box=3.0):
    energy = 0.0
    for a, b in itertools.combinations(positions, 2):
        d = a - b
        d -= box * np.round(d / box)
        r = math.sqrt(d.dot(d))
        if r < 1.6:
            energy += (1.6 - r) ** 2.5
    return energy


@case(shared.CLOUD, shared.OTHER_CLOUD)
def dihedral_angles(atoms):
    bonds = np.diff(atoms, axis=0)
    normals = np.cross(bonds[:-1], bonds[1:])
    unit = bonds[1:-1] / np.linalg.norm(bonds[1:-1], axis=-1, keepdims=True)
    y = np.einsum("ij,ij->i", np.cross(normals[:-1], normals[1:]), unit)
    return np.sum(1 + np.cos(3 * np.arctan2(y, (normals[:-1] * normals[1:]).sum(1))))


@case(shared.CLOUD, shared.OTHER_CLOUD)
def coulomb_matrix(positions):
    r = np.sqrt(((positions[:, None] - positions) ** 2).sum(-1))
    np.fill_diagonal(r, np.inf)
    return 0.5 * np.sum(np.outer(shared.DAYS, shared.DAYS) / r)


def joint(angle, length):
    T = np.identity(3)
    T[:2, :2] = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
    T[:2, 2] = T[:2, 0] * length
    return T


@case(P3, Q3)
def robot_arm(angles):
    pose = functools.reduce(np.matmul, map(joint, angles, (1.0, 0.8, 0.5)))
    return math.dist(pose[:2, 2], (1.0, 1.0))


@case(P3, Q3)
def soft_time_warping(template):
    signal = SERIES[:5]
    cost = np.full((len(template) + 1, len(signal) + 1), np.inf)
    cost[0, 0] = 0
    for i, j in itertools.product(range(len(template)), range(len(signal))):
        previous = np.array([cost[i, j], cost[i, j + 1], cost[i + 1, j]])
        cost[i + 1, j + 1] = (template[i] - signal[j]) ** 2 - np.logaddexp.reduce(-previous)
    return cost[-1, -1]


@case(shared.CLOUD, shared.OTHER_CLOUD)
def sinkhorn(points):
    cost = np.square(points[:, None, :] - FEATURES[None, :4, :]).sum(axis=2)
    kernel = np.exp(-cost / 4)
    u, v = np.ones(5) / 5, np.ones(4) / 4
    for _ in range(50):
        previous = u
        u = 0.2 / kernel.dot(v)
        v = 0.25 / kernel.T.dot(u)
        if np.allclose(u, previous, rtol=1e-9):
            break
    return np.sum(np.diag(u) @ kernel @ np.diag(v) * cost)


@case(P3, Q3)
def cox_partial_likelihood(beta):
    order = np.argsort(-np.abs(TARGET))
    risk = FEATURES[order] @ beta
    return -np.sum((risk - np.log(np.exp(risk).cumsum()))[shared.LABELS[order] != 0])


@case(P3, Q3)
def group_demeaning(beta):
    residual = TARGET - FEATURES.dot(beta)
    means = np.bincount(shared.LABELS, weights=residual) / np.bincount(shared.LABELS)
    within = residual - means[shared.LABELS]
    scale = 1.4826 * np.median(np.abs(within))
    return (
        np.where(np.abs(within) < 0.5, within**2 / 2, 0.5 * (np.abs(within) - 0.25)).sum() / scale
    )


@case(0.3 * P3, 0.3 * Q3)
def arma_with_a_queue(p):
    phi, theta = p[:2], p[2]
    history = collections.deque([0.0, 0.0], maxlen=2)
    errors = [0.0]
    for y in SERIES:
        errors.append(y - np.dot(phi, list(history)) - theta * errors[-1])
        history.appendleft(y)
    return len(SERIES) / 2 * np.log(np.mean(np.square(errors[1:])))


@case(np.array([1.5, 0.8, 0.4]), np.array([0.4, 1.2, -0.3]))
def elo_ratings(initial):
    ratings = collections.defaultdict(float, zip("abc", initial))
    loss = 0
    for winner, loser in ["ab", "cd", "ba", "ac", "db"]:
        expected = 1 / (1 + 10 ** (ratings[loser] - ratings[winner]))
        loss -= math.log(expected)
        ratings[winner] += 0.1 * (1 - expected)
        ratings[loser] -= 0.1 * (1 - expected)
    return loss


@case(P3, Q3)
def leslie_growth_rate(fertility):
    L = np.diag([0.6, 0.4], k=-1)
    L[0, :] = fertility
    population = np.linalg.matrix_power(L, 12) @ np.ones(3)
    return np.log((L @ population).sum() / population.sum())


@case(0.1, 0.2)
def reaction_diffusion(diffusivity):
    u = np.tanh(shared.IMAGE)
    for _ in range(4):
        laplacian = sum(np.roll(u, shift, axis) for shift in (-1, 1) for axis in (0, 1)) - 4 * u
        u += diffusivity * laplacian + 0.1 * (u - u**3)
    gy, gx = np.gradient(u)
    return np.hypot(gx, gy).mean()


@case(P3, Q3)
def gauss_seidel(source):
    phi = np.zeros((5, 5))
    phi[0] = np.linspace(source[0], source[1], 5)
    for _ in range(3):
        for i, j in np.ndindex(3, 3):
            phi[i + 1, j + 1] = (
                phi[i, j + 1] + phi[i + 2, j + 1] + phi[i + 1, j] + phi[i + 1, j + 2]
            ) / 4
            phi[i + 1, j + 1] += 0.1 * source[2] ** 2
    return np.linalg.norm(phi, "fro")


@dataclass
class Kernel:
    scale: float
    noise: float
    points: np.ndarray = field(default_factory=lambda: shared.DAYS)

    def __post_init__(self):
        self.matrix = np.exp(-np.abs(np.subtract.outer(self.points, self.points)))
        self.matrix *= self.scale
        self.matrix.flat[:: len(self.points) + 1] += math.exp(self.noise)

    @functools.cached_property
    def log_determinant(self):
        return math.log(np.linalg.det(self.matrix))


@case((0.8, -1.0), (1.7, 0.3))
def kernel_object(p):
    kernel = Kernel(*p)
    return kernel.log_determinant + SERIES[:5] @ np.linalg.inv(kernel.matrix) @ SERIES[:5]


class Body(ABC):
    def __init__(self, position):
        self.position = np.array(position, dtype=float)
        self.velocity = np.zeros(2)

    @abstractmethod
    def force(self): ...

    def step(self, dt):
        self.velocity += dt * self.force()
        self.position += dt * self.velocity


class Planet(Body):
    def __init__(self, position, speed):
        super().__init__(position)
        self.velocity[1] = speed

    def force(self):
        return -self.position / math.hypot(*self.position) ** 3


@case(P3, Q3)
def orbit(p):
    planet = Planet([p[0] + 1, p[1]], speed=p[2])
    path = []
    for _ in range(10):
        planet.step(0.1)
        path.append(copy.deepcopy(planet.position))
    x, y = np.vstack(path).T
    return 0.5 * abs(np.dot(x, np.roll(y, 1)) - np.dot(y, np.roll(x, 1)))


@case(0.3, 0.65)
def keplers_equation(eccentricity):
    def anomaly(mean):
        E = mean
        for _ in range(20):
            step = (E - eccentricity * math.sin(E) - mean) / (1 - eccentricity * math.cos(E))
            E -= step
            if abs(step) < 1e-13:
                return E
        raise RuntimeError("no convergence")

    return np.sum(np.cos(np.vectorize(anomaly)(0.3 * shared.DAYS)))


@case(P3, Q3)
def spectrum_with_baseline(p):
    wavelength = np.linspace(-2, 2, 24)
    lorentzian = p[2] / (1 + ((wavelength - p[0]) / p[1]) ** 2)
    blurred = np.convolve(lorentzian, np.hanning(5) / np.hanning(5).sum(), mode="same")
    residual = SERIES - blurred
    residual -= np.polyval(np.polyfit(wavelength, residual, 1), wavelength)
    return np.sqrt(np.average(residual**2, weights=1 + wavelength**2))


@case(np.array([0.9, 0.35]), np.array([0.8, 0.6]))
def value_iteration(p):
    discount, share = p
    capital = np.linspace(0.2, 1.0, 6)
    consumption = capital[:, None] ** share - 0.9 * capital
    utility = np.full(consumption.shape, -1e10)
    np.log(consumption, out=utility, where=consumption > 0)
    value = np.zeros(len(capital))
    for _ in range(8):
        value = np.max(utility + discount * value, axis=1)
    return value.mean()


@case(P3, Q3)
def bucket_hydrology(p):
    capacity, recession, storage = p.tolist()
    flow = []
    for rain in np.clip(np.diff(SERIES), 0, None):
        storage += rain
        spill = max(0, storage - capacity)
        storage = min(storage, capacity) * (1 - recession)
        flow += [spill + recession * storage]
    flow = np.asarray(flow)
    return np.corrcoef(flow, SERIES[1:])[0, 1] + np.ptp(flow)


@case(np.array([0.5, 1.3]), np.array([0.9, 0.7]))
def progressive_tax(p):
    income = p[1] * shared.DAYS
    tax = np.select([income < 2, income < 6], [0, p[0] * (income - 2)], default=p[0] * income - 1)
    net = np.sort(income - tax)
    n = net.size
    return (2 * np.arange(1, n + 1) - n - 1) @ net / (n * net.sum())


@case(P3, Q3)
def lower_triangle_parameters(p):
    L = np.zeros((2, 2))
    L[np.tril_indices(2)] = p
    L[np.diag_indices_from(L)] = np.exp(np.diag(L))
    covariance = np.block([[L @ L.T, np.zeros((2, 1))], [np.zeros((1, 2)), np.ones((1, 1))]])
    return np.trace(np.linalg.solve(covariance, np.cov(FEATURES, rowvar=False)))


@case(P3, Q3)
def ordered_choice(p):
    cuts = np.r_[-np.inf, np.cumsum(p[:2]), np.inf]
    cdf = 1 / (1 + np.exp(p[2] * TARGET[:, None] - cuts))
    return -np.log(np.take_along_axis(np.diff(cdf), shared.LABELS[:, None], axis=1)).sum()


@case(P3, Q3)
def rows_filled_in_a_list(p):
    rows = [np.ones(3) for _ in range(3)]
    for k, row in enumerate(rows):
        for j, value in enumerate(row):
            if j + 1 < len(row):
                row[j + 1] = value * p[k] + j
    return np.prod(sum(rows)) + np.mean(rows, axis=0)[-1]


@case(0.7, -1.3)
def sign_from_comparisons(x):
    sign = (x > 0) - (x < 0)
    try:
        penalty = 1 / (x - x)
    except ZeroDivisionError:
        penalty = (x > -2) + (x > -3)
    return sign * x**2 + penalty * x + round(x, 0) * x


@case(P3, Q3)
def simpson_and_chebyshev(c):
    def integrand(x):
        T = [np.ones_like(x), x]
        while len(T) < len(c):
            T.append(2 * x * T[-1] - T[-2])
        return np.exp(np.column_stack(T) @ c)

    x, h = np.linspace(-1, c[0], 9, retstep=True)
    y = integrand(x)
    return h / 3 * (y[0] + y[-1] + 4 * y[1:-1:2].sum() + 2 * math.fsum(v for v in y[2:-1:2]))
