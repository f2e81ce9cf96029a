"""Programs from textbooks and coursework, in the form that `cases.py` describes."""

import logging
import math
import warnings
from collections import namedtuple
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import scipy.linalg
import scipy.special as sp
import scipy.stats as st
from numpy import linalg as LA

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
OUTCOMES = (TARGET > 0).astype(int)
SETTINGS = {"solver": {"tol": 1e-12, "max_iter": 50}, "verbose": False}
log = logging.getLogger(__name__)


@case(P3, Q3)
def newton_for_logistic_ridge(penalty):
    beta = np.zeros(FEATURES.shape[1])
    for iteration in range(SETTINGS["solver"]["max_iter"]):
        mu = 1 / (1 + np.exp(-FEATURES.dot(beta)))
        hessian = FEATURES.T @ np.diag(mu * (1 - mu)) @ FEATURES + np.diag(penalty)
        step = LA.solve(hessian, FEATURES.T @ (OUTCOMES - mu) - penalty * beta)
        beta = beta + step
        if SETTINGS["verbose"]:
            print(iteration, beta)
        if LA.norm(step) < SETTINGS["solver"]["tol"]:
            break
    else:
        warnings.warn("did not converge", stacklevel=2)
    return float(beta @ beta)


@case(P3, Q3)
def lasso_by_coordinates(p):
    w = np.zeros(3)
    for _ in range(15):
        for j, column in enumerate(FEATURES.T):
            rest = TARGET - np.delete(FEATURES, j, axis=1) @ np.delete(w, j)
            rho = column @ rest
            w[j] = np.sign(rho) * max(abs(rho) - p[j], 0) / (column**2).sum()
    return np.mean((TARGET - FEATURES @ w) ** 2)


@case(P3, Q3)
def cross_validated_ridge(p):
    errors = []
    for held in np.array_split(np.arange(12), 5):
        train = np.ones(12, dtype=bool)
        train[held] = False
        X, y = FEATURES[train], TARGET[train]
        w = scipy.linalg.solve(X.T @ X + np.diag(p), X.T @ y, assume_a="pos")
        errors.extend(TARGET[held] - FEATURES[held] @ w)
    return np.sqrt(np.mean(np.array(errors) ** 2))


def runge_kutta(f, y0, times, args=()):
    ys = np.zeros((len(times), len(y0)))
    ys[0] = y0
    for i, (t, h) in enumerate(zip(times, np.diff(times))):
        k1 = np.asarray(f(t, ys[i], *args))
        k2 = np.asarray(f(t + h / 2, ys[i] + h / 2 * k1, *args))
        ys[i + 1, :] = ys[i] + h * k2
    return ys


@case(P3, Q3)
def forced_pendulum(p):
    def rhs(t, state, damping, drive):
        angle, speed = state
        return [speed, -damping * speed - np.sin(angle) + (drive if t % 2 < 1 else 0)]

    angle, speed = runge_kutta(rhs, [p[0], 0], np.linspace(0, 4, 30), args=(p[1], p[2])).T
    return np.max(0.5 * speed**2 + 1 - np.cos(angle))


@case(P3, Q3)
def lyapunov_exponent(p):
    x, logs = 0.3 * p[1], []
    r = 2.4 + 0.3 * p[0]
    for n in range(60):
        x = r * x * (1 - x)
        if n >= 10:
            logs.append(math.log(abs(r - 2 * r * x)))
    return sum(logs) / len(logs)


@case(M3, N3)
def jacobi_rotations(m):
    a = m + m.T
    for _ in range(4):
        off = np.abs(np.triu(a, 1))
        i, j = np.unravel_index(off.argmax(), off.shape)
        angle = 0.5 * np.arctan(2 * a[i, j] / (a[j, j] - a[i, i]))
        rotation = np.eye(3)
        rotation[[i, j], [i, j]] = np.cos(angle)
        rotation[i, j], rotation[j, i] = np.sin(angle), -np.sin(angle)
        a = rotation.T @ a @ rotation
    return np.sort(a.diagonal())[::-1] @ [1, 2, 3]


@case(shared.CLOUD, shared.OTHER_CLOUD)
def householder_qr(a):
    r = np.array(a, dtype=float)
    m, n = r.shape
    for k in range(n):
        v = r[k:, k].copy()
        v[0] += np.copysign(LA.norm(v), v[0])
        v /= LA.norm(v)
        r[k:, k:] -= 2.0 * np.outer(v, v @ r[k:, k:])
    return np.abs(np.diag(r)).prod() / m


@case(P3, Q3)
def romberg_table(p):
    f = partial(lambda a, b, x: np.exp(-a * x) * np.cos(b * x), p[0], p[1])
    rows = [[0.5 * p[2] * (f(0) + f(p[2]))]]
    for k in range(1, 5):
        h = p[2] / 2**k
        row = [0.5 * rows[-1][0] + h * sum(f((2 * i - 1) * h) for i in range(1, 2 ** (k - 1) + 1))]
        for m in range(1, k + 1):
            row.append(row[m - 1] + (row[m - 1] - rows[-1][m - 1]) / (4**m - 1))
        rows.append(row)
    return rows[-1][-1]


@case(P3, Q3)
def lagrange_interpolation(p):
    ys = p[0] * np.log(shared.DAYS) + p[1]
    total = 0
    for i in range(len(shared.DAYS)):
        others = [x for j, x in enumerate(shared.DAYS) if j != i]
        total += ys[i] * np.prod([(3 * p[2] - x) / (shared.DAYS[i] - x) for x in others])
    return total


@case(P3, Q3)
def knapsack_values(p):
    weights, capacity = [2, 3, 4], 9
    best = [0] * (capacity + 1)
    for weight, value in zip(weights, p):
        for c in range(capacity, weight - 1, -1):
            best[c] = max(best[c], best[c - weight] + value * weight)
    return best[capacity] * best[6]


@case(shared.CLOUD, shared.OTHER_CLOUD)
def greedy_tour(cities):
    distance = np.sqrt(((cities[:, None] - cities[None]) ** 2).sum(-1) + 1e-9)
    unvisited, here, length = list(range(1, len(cities))), 0, 0.0
    while unvisited:
        nearest = min(unvisited, key=lambda c: distance[here][c])
        length += distance[here, nearest]
        unvisited.remove(nearest)
        here = nearest
    return length


@case(shared.CLOUD, shared.OTHER_CLOUD)
def spanning_tree(points):
    inside, total = {0}, 0
    while len(inside) < len(points):
        d, j = min(
            (LA.norm(points[a] - points[b]), b)
            for a in inside
            for b in range(len(points))
            if b not in inside
        )
        inside.add(j)
        total += d
    return total


@case(M3, N3)
def floyd_warshall(m):
    d = np.abs(m) + 0.1
    np.fill_diagonal(d, 0)
    for k in range(len(d)):
        np.minimum(d, d[:, k, None] + d[k] + 1e-3, out=d)
    return d.sum()


@case(P3, Q3)
def upwind_advection(p):
    x = np.arange(0, 1, 0.05)
    u = np.where((x > 0.22) & (x < 0.52), p[2], 0.1)
    t = 0
    while t < 0.2:
        dt = min(0.4 * 0.05 / np.max(np.abs(u)), 0.2 - t + 1e-3)
        flux = 0.5 * p[0] * u**2
        u[1:] = u[1:] - dt / 0.05 * (flux[1:] - flux[:-1])
        u[0] = u[-1]
        t += dt
    return np.trapezoid(u * x, x)


@case(P3, Q3)
def poisson_by_kronecker(p):
    n = 4
    line = 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
    operator = p[0] * np.kron(np.eye(n), line) + p[1] * np.kron(line, np.eye(n))
    X, Y = np.meshgrid(np.linspace(0, 1, n), np.linspace(0, 1, n))
    u = LA.solve(operator, np.sin(p[2] * X + Y).flatten("F")).reshape((n, n), order="F")
    return u[1:-1, 1:-1].mean()


@case(P3, Q3)
def lattice_boltzmann(p):
    moves, weights = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)], np.array([2, 1, 1, 1, 1]) / 6
    f = np.exp(0.1 * p[0] * shared.IMAGE)[..., None] * weights
    for _ in range(6):
        f += p[1] * (f.sum(axis=2)[:, :, None] * weights - f)
        for k, shift in enumerate(moves):
            f[:, :, k] = np.roll(f[:, :, k], shift, axis=(0, 1))
    return f.sum(2).var()


@case(P3, Q3)
def metropolis_energy(p):
    rng = np.random.default_rng(seed=2)
    x, samples = 0.0, np.empty(40)
    for i in range(samples.size):
        proposal = x + rng.normal(0, p[0])
        if np.log(rng.uniform()) < p[1] * (x**2 - proposal**2):
            x = proposal
        samples[i] = x
    return (samples[10::2] ** 2).mean()


@case(P3, Q3)
def particle_filter(p):
    rng, n = np.random.default_rng(4), 16
    particles, total = rng.normal(size=n), 0
    for y in SERIES[:6]:
        particles = p[0] * particles + p[1] * rng.standard_normal(n)
        w = st.norm(particles, p[2]).pdf(y)
        total += np.log(w.mean())
        particles = particles[np.searchsorted(np.cumsum(w / w.sum()), (np.arange(n) + 0.5) / n)]
    return total


@case(shared.CLOUD, shared.OTHER_CLOUD)
def discriminant_analysis(extra):
    data, labels = np.vstack((FEATURES, extra)), np.append(shared.LABELS, [0, 1, 2, 0, 1])
    scores = {}
    for c in range(3):
        members = data[labels == c]
        cov = np.cov(members.T) + 0.5 * np.eye(3)
        scores[c] = st.multivariate_normal.logpdf(data, members.mean(axis=0), cov)
    table = np.stack(list(scores.values()), axis=1)
    return sp.log_softmax(table, axis=1)[range(len(labels)), labels].mean()


@case(shared.CLOUD, shared.OTHER_CLOUD)
def explained_variance(x):
    z = (x - np.mean(x, axis=0)) / np.std(x, axis=0)
    values, vectors = LA.eigh(z.T @ z / (len(z) - 1))
    order = values.argsort()[::-1]
    values, vectors = values[order], vectors[:, order]
    k = int(np.argmax(np.cumsum(values) / values.sum() > 0.7)) + 1
    return LA.norm(z - z @ vectors[:, :k] @ vectors[:, :k].T, "fro") ** 2


@case(P3, Q3)
def welch_test(p):
    r = TARGET - FEATURES @ p
    a, b = r[shared.LABELS == 0], r[shared.LABELS != 0]
    va, vb = a.var(ddof=1) / a.size, b.var(ddof=1) / b.size
    df = (va + vb) ** 2 / (va**2 / (a.size - 1) + vb**2 / (b.size - 1))
    return 2 * st.t.sf(abs(a.mean() - b.mean()) / math.sqrt(va + vb), df)


@case(P3, Q3)
def variational_bound(p):
    a, b = np.exp(p[:2])
    counts = np.bincount(shared.LABELS) + p[2]
    entropy = sp.betaln(a, b) - (a - 1) * sp.psi(a) - (b - 1) * sp.digamma(b)
    return entropy + sp.gammaln(counts).sum() - sp.gammaln(counts.sum()) + sp.binom(5, 2) * a


class Dense:
    def __init__(self, weights, activation=None):
        self.weights, self.activation, self.inputs = weights, activation, None

    def forward(self, x, training=True):
        if training:
            self.inputs = x
        y = x @ self.weights
        return y if self.activation is None else getattr(np, self.activation)(y)


class Normalised(Dense):
    def forward(self, x, **options):
        y = super().forward(x, **options)
        return (y - y.mean(0, keepdims=True)) / np.sqrt(y.var(0) + 1e-5)


@case([M3, N3])
def network_of_objects(weights):
    layers, x = [Normalised(weights[0], "tanh"), Dense(weights[1])], FEATURES
    for layer in layers:
        x = layer.forward(x, training=True)
    one_hot = np.zeros_like(x)
    one_hot[np.arange(len(x)), shared.LABELS] = 1
    return np.mean((x - one_hot) ** 2) + sum(np.abs(k.inputs).mean() for k in layers)


@case(P3, Q3)
def adam_on_minibatches(p):
    state = dict(w=np.zeros(3), m=0, v=0)
    t = 0
    for _ in range(3):
        for start in range(0, 12, 5):
            X, y = FEATURES[start : start + 5], TARGET[start : start + 5]
            g = X.T @ (X @ state["w"] - y) / len(y)
            t += 1
            state["m"] = 0.9 * state["m"] + 0.1 * g
            state["v"] = p[1] * state["v"] + (1 - p[1]) * g**2
            state["w"] -= 0.1 * p[0] * state["m"] / (1 - 0.9**t) / (np.sqrt(state["v"]) + 1e-8)
    return np.sum((FEATURES @ state["w"] - TARGET) ** 2)


@case(P3, Q3)
def best_split(p):
    r, best = TARGET - FEATURES @ p, {"loss": np.inf, "feature": None}
    for feature in range(3):
        for threshold in np.sort(FEATURES[:, feature])[2:-2]:
            left = FEATURES[:, feature] <= threshold
            loss = r[left].var() * left.sum() + r[~left].var() * np.count_nonzero(~left)
            if loss < best["loss"]:
                best = {"loss": loss, "feature": feature}
    return best["loss"] * p[best["feature"]]


@dataclass
class Controller:
    gains: tuple
    integral: float = 0
    previous: float | None = None
    history: list = field(default_factory=list)

    def update(self, error, dt=0.1):
        kp, ki, kd = self.gains
        self.integral += error * dt
        slope = 0 if self.previous is None else (error - self.previous) / dt
        self.previous = error
        self.history.append(error)
        return np.clip(kp * error + ki * self.integral + 0.05 * kd * slope, -1, 1)


@case(P3, Q3)
def pid_tuning(p):
    controller, y = Controller(tuple(p)), 0.0
    for _ in range(50):
        y += 0.1 * (controller.update(1 - y) - 0.3 * y)
    return sum(abs(e) for e in controller.history)


Bond = namedtuple("Bond", ["coupon", "years"])


@case(P3, Q3)
def internal_rate_of_return(p):
    bond = Bond(coupon=5 * p[0], years=6)
    flows = [-90 * p[2] ** 0.1] + [bond.coupon] * (bond.years - 1) + [100 + bond.coupon]
    rate = 0.1
    for _ in range(50):
        value = sum(c / (1 + rate) ** t for t, c in enumerate(flows))
        if math.isclose(value, 0, abs_tol=1e-11):
            return rate
        rate -= value / sum(-t * c / (1 + rate) ** (t + 1) for t, c in enumerate(flows))
    raise RuntimeError(f"no rate found; the last was {rate:.3f}")


@case(P3, Q3)
def rolling_sharpe_ratio(p):
    returns = 0.1 * np.diff(SERIES)
    signal = np.array([returns[max(0, i - 4) : i].mean() if i else 0 for i in range(len(returns))])
    profit = np.tanh(10 * p[0] * signal) * returns - 0.01 * p[1]
    wealth = np.cumprod(1 + profit)
    return profit.mean() / profit.std() - (1 - wealth / np.maximum.accumulate(wealth)).max()


@case(P3, Q3)
def great_circle_route(p):
    def haversine(a, b):
        lat1, lon1, lat2, lon2 = map(math.radians, [*a, *b])
        h = math.sin((lat2 - lat1) / 2) ** 2
        h += math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
        return 2 * math.asin(math.sqrt(h))

    stops = [(51.5, 0), (40 * p[0], -70 * p[1]), (34, -118 * p[2])]
    return sum(haversine(*leg) for leg in zip(stops, stops[1:]))


@case(P3, Q3)
def layered_atmosphere(p):
    z = np.linspace(0.3, 30, 9)
    temperature = np.select([z < 11, z < 20], [288 - 6.5 * p[0] * z, 216 + p[1]], 196 + p[2] * z)
    pressure = np.empty_like(z)
    pressure[0] = 1
    for i in range(1, z.size):
        pressure[i] = pressure[i - 1] * np.e ** (-34 * (z[i] - z[i - 1]) / temperature[i])
    return np.log10(pressure[-1])


@case(P3, Q3)
def biquad_filter(p):
    b, a = [p[0], 0.2, -p[1]], [1.0, -0.4 * p[2], 0.2]
    y = np.zeros(len(SERIES))
    for n in range(len(SERIES)):
        y[n] = sum(b[k] * SERIES[n - k] for k in range(3) if n - k >= 0)
        y[n] -= sum(a[k] * y[n - k] for k in range(1, min(n, 2) + 1))
    peaks = np.where((y[1:-1] > y[:-2]) & (y[1:-1] > y[2:]))[0] + 1
    return y[peaks].sum()


@case(P3, Q3)
def total_variation_denoising(p):
    u = shared.IMAGE.copy()
    for _ in range(5):
        dy, dx = np.gradient(u)
        size = np.sqrt(dx**2 + dy**2 + p[0])
        curvature = np.gradient(dx / size, axis=1) + np.gradient(dy / size, axis=0)
        u += 0.2 * (curvature - p[1] * (u - shared.IMAGE))
    return np.flipud(u).trace() + u.reshape(3, 2, 3, 2).max(axis=(1, 3)).sum()


@case(P3, Q3)
def wright_fisher_chain(p):
    n = 5
    share = np.arange(n + 1) / n
    share = (share * (1 + p[0]) + 0.1 * p[1]) / (1 + p[0] * share + 0.3)
    T = np.array(
        [[math.comb(n, j) * q**j * (1 - q) ** (n - j) for j in range(n + 1)] for q in share]
    )
    A = np.vstack([T.T - np.identity(n + 1), np.ones(n + 1)])
    stationary, *_ = LA.lstsq(A, np.r_[np.zeros(n + 1), 1], rcond=None)
    return stationary @ share


@case(P3, Q3)
def queue_with_two_servers(p):
    free_at, waits = [0.0, 0.0], []
    for arrival, job in zip(np.cumsum(np.abs(SERIES)) * 0.2, 1 + np.cos(SERIES) ** 2):
        server = free_at.index(min(free_at))
        start = max(arrival, free_at[server])
        free_at[server] = start + job * p[server]
        waits.append(start - arrival)
    return np.mean(waits) + max(free_at)


@case(P3, Q3)
def titration_with_logging(p):
    total = 0.0
    for name, ka in {"acetic": 1.8, "formic": 0.9}.items():
        roots = (-ka + np.array([1, -1]) * np.sqrt(ka**2 + 4 * ka * p[0])) / 2
        log.debug("%s has the roots %s", name, roots)
        total -= np.log10(roots[roots > 0][0])
    return total


@case(P3, Q3)
def missing_values_filled_forward(p):
    data = np.where(np.arange(24) % 5 == 2, np.nan, SERIES * p[0])
    filled, last = [], None
    for value in data:
        if not np.isnan(value):
            last = value
        elif last is not None:
            last = last * p[1]
        filled.append(last if last is not None else 0.0)
    return np.var(filled) + np.nanmean(data) + np.nanmax(data)


@case(P3, Q3)
def structure_factor(p):
    sites = np.array([[i, j, k] for i in range(2) for j in range(2) for k in range(2)]) * p
    total = 0
    for q in np.eye(3) + 0.3:
        phases = np.inner(sites, q)
        total += np.cos(phases).sum() ** 2 + np.sin(phases).sum() ** 2
    return total / len(sites)


@case(M3, N3)
def von_mises_stress(deformation):
    F = np.eye(3) + 0.1 * deformation
    strain = 0.5 * (np.einsum("ki,kj->ij", F, F) - np.eye(3))
    stress = 1.2 * np.trace(strain) * np.eye(3) + 2 * strain
    deviator = stress - stress.trace() / 3 * np.eye(3)
    principal = LA.eigvalsh(stress)
    return np.sqrt(1.5 * np.tensordot(deviator, deviator)) / LA.det(F) + principal[-1]
