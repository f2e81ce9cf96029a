"""Programs as people in a lab write them, in the form that `cases.py` describes."""

import bisect
import contextlib
import enum
import functools
import heapq
import itertools
import math
import operator
import statistics
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import asdict, astuple, dataclass, field, replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import scipy.linalg as sla
from scipy import special, stats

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
COUNTS = np.array([3, 0, 5, 2, 1, 4, 0, 2, 7, 1, 3, 2])


@case(P3, Q3)
def activation_chosen_by_match(p):
    def activate(kind, z):
        match kind:
            case "relu":
                return np.maximum(z, 0)
            case "tanh" | "sigmoid":
                return np.tanh(z)
            case ("leaky", slope):
                return np.where(z > 0, z, slope * z)
            case _:
                raise ValueError(kind)

    z = FEATURES @ p
    return sum(activate(kind, z).mean() for kind in ["relu", "tanh", ("leaky", p[1])])


@case(P3, Q3)
def regimes_matched_on_data(p):
    level = 0.0
    for y, label in zip(TARGET, shared.LABELS):
        match int(label):
            case 0:
                level += p[0] * y
            case 1 if level > 0:
                level *= p[1]
            case other:
                level -= other * np.sin(p[2])
    return level


@case(P3, Q3)
def smoothing_from_first_item(p):
    readings = iter(SERIES)
    level = next(readings)
    trend = next(readings) - level
    error = 0.0
    for y in readings:
        error += (y - level - trend) ** 2
        previous, level = level, p[0] / 2 * y + (1 - p[0] / 2) * (level + trend)
        trend = p[1] * (level - previous) + (1 - p[1]) * trend
    return error


@case(P3, Q3)
def first_crossing(p):
    path = np.cumsum(p[0] * np.abs(SERIES))
    k = next((i for i, v in enumerate(path) if v > 2.0), len(path) - 1)
    return k - (path[k] - 2.0) / (path[k] - path[k - 1]) + p[2]


@case(P3, Q3)
def totals_by_group(p):
    totals, sizes = {0: 0.0, 1: 0.0, 2: 0.0}, {0: 0, 1: 0, 2: 0}
    for label, r in zip(shared.LABELS, TARGET - FEATURES @ p):
        totals[label] += r
        sizes[label] += 1
    return sum((totals[k] / sizes[k]) ** 2 for k in totals)


@case(P3, Q3)
def groups_found_on_the_way(p):
    groups = defaultdict(list)
    for name, r in zip("abcabbacbaca", TARGET - FEATURES @ p):
        groups[name].append(r)
    return sum(np.var(rs) for rs in groups.values())


@case(P3, Q3)
def histogram_in_a_dict(p):
    mass = {}
    for label, r in zip(shared.LABELS, FEATURES @ p):
        mass[label] = mass.get(label, 0.0) + r * r
    return sum(math.log(m) for m in mass.values())


@case(P3, Q3)
def alignment_table(p):
    a, b = "GATTACA", "GCATGC"
    table = [[0.0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            pair = p[0] if a[i - 1] == b[j - 1] else -p[1]
            table[i][j] = np.logaddexp(
                table[i - 1][j - 1] + pair, max(table[i - 1][j], table[i][j - 1]) - p[2]
            )
    return table[-1][-1]


@case(M3, N3)
def product_of_nested_lists(m):
    a, n = m.tolist(), len(m)
    c = [[0] * n for _ in range(n)]
    for i in range(n):
        for j in range(n):
            for k in range(n):
                c[i][j] += a[i][k] * a[k][j]
    return sum(map(sum, c)) + c[0][1] ** 2


@case(P3, Q3)
def heat_on_a_list_grid(p):
    n = 20
    grid = [[math.sin(p[0] * i + p[1] * j) for j in range(n)] for i in range(n)]
    for _ in range(3):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                around = grid[i - 1][j] + grid[i + 1][j] + grid[i][j - 1] + grid[i][j + 1]
                grid[i][j] += 0.1 * p[2] * (around - 4 * grid[i][j])
    return np.array(grid).std()


@case(P3, np.array([0.7, -2.0, 1.2]))
def cholesky_with_jitter(p):
    cov = np.exp(-(np.subtract.outer(shared.DAYS, shared.DAYS) ** 2) / (8 * p[0])) + p[1] * np.eye(
        5
    )
    try:
        factor = np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        factor = np.linalg.cholesky(cov + 3 * np.eye(5))
    return np.log(np.diag(factor)).sum() * p[2]


@case(P3, Q3)
def rates_that_may_divide_by_zero(p):
    total = 0.0
    for count in COUNTS.tolist():
        try:
            total += p[0] * (1 / count)
        except ZeroDivisionError:
            total += p[1] ** 2
    return total


@case(P3, np.array([0.2, 0.9, 1.2]))
def penalty_on_a_domain_error(p):
    try:
        value = math.log(p[0] - p[1]) + math.sqrt(p[2])
    except ValueError:
        return 1e3 * (p[1] - p[0])
    return value**2


class Vec:
    __slots__ = ("x", "y")

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vec(self.x + other.x, self.y + other.y)

    def __sub__(self, other):
        return self + -other

    def __neg__(self):
        return Vec(-self.x, -self.y)

    def __mul__(self, k):
        return Vec(self.x * k, self.y * k)

    __rmul__ = __mul__

    def __abs__(self):
        return math.hypot(self.x, self.y)


@case(P3, Q3)
def projectile_with_drag(p):
    position, velocity = Vec(0.0, 1.0), Vec(math.cos(p[0]), math.sin(p[0])) * (5 * p[2])
    while position.y > 0:
        velocity = velocity + 0.05 * (Vec(0, -9.8) - velocity * (p[1] * abs(velocity)))
        position = position + velocity * 0.05
    return abs(position - Vec(2.0, 0.5))


class Quaternion:
    def __init__(self, w, v):
        self.w, self.v = w, v

    def __mul__(self, other):
        product = np.zeros(4)
        product[0] = self.w * other.w - self.v @ other.v
        product[1:] = self.w * other.v + other.w * self.v + np.cross(self.v, other.v)
        return Quaternion(product[0], product[1:])

    @classmethod
    def about(cls, axis, angle):
        return cls(math.cos(angle / 2), math.sin(angle / 2) * axis)


@case(P3, Q3)
def euler_angles(p):
    q = functools.reduce(operator.mul, map(Quaternion.about, np.eye(3), p))
    return q.w + (q * q).v[1]


class Boundary(enum.Enum):
    FIXED = 0
    PERIODIC = 1


@case(P3, Q3)
def wave_with_a_boundary_option(p, boundary=Boundary.PERIODIC):
    u = np.exp(-p[0] * np.linspace(-3, 3, 16) ** 2)
    before = u.copy()
    for _ in range(10):
        padded = np.pad(u, 1, mode="wrap" if boundary is Boundary.PERIODIC else "constant")
        u, before = 2 * u - before + 0.3 * p[1] * np.diff(padded, 2), u
    return np.abs(np.gradient(u)).sum()


@case(P3, Q3)
def moving_average_in_a_deque(p):
    window, error = deque(maxlen=4), 0.0
    for y in SERIES:
        if len(window) == window.maxlen:
            error += (y - p[0] * sum(window) / 4 - p[1] * window[-1]) ** 2
        window.append(y * p[2])
    return error


@case(P3, Q3)
def shortest_path(p):
    edges = {0: [(1, p[0]), (2, p[2])], 1: [(2, p[1]), (3, 2.0)], 2: [(3, p[0] ** 2)], 3: []}
    distance, queue = [math.inf] * 4, [(0.0, 0)]
    while queue:
        d, node = heapq.heappop(queue)
        if d < distance[node]:
            distance[node] = d
            for other, length in edges[node]:
                heapq.heappush(queue, (d + length, other))
    return distance[3] * distance[2]


@case(P3, Q3)
def yield_curve_lookup(p):
    knots, total = [0.0, 3.0, 12.0], 0.0
    for t in shared.DAYS:
        k = bisect.bisect_right(knots, t) - 1
        share = (t - knots[k]) / (knots[k + 1] - knots[k])
        total += math.exp(-t * ((1 - share) * p[k] + share * p[k + 1]) / 10)
    return total


@case(P3, Q3)
def summary_statistics(p):
    values = [p[0] * d + math.sin(p[1] * d) for d in shared.DAYS]
    return statistics.fmean(values) + statistics.median(values) * p[2]


@case(P3, Q3)
def composition_of_a_sequence(p):
    weights = dict(zip("ACG", special.softmax(p)))
    return -sum(n * np.log(weights[base]) for base, n in Counter("GACCAGGACG").items())


@case(P3, Q3)
def kalman_filter(p):
    F, H = np.array([[1.0, 1.0], [0.0, p[0] / 2]]), np.array([[1.0, 0.0]])
    x, P, total = np.zeros((2, 1)), np.identity(2), 0
    for y in SERIES:
        x, P = F @ x, F @ P @ F.T + np.diag([p[1], 0.1])
        S = H @ P @ H.T + p[2]
        gain, surprise = P @ H.T @ np.linalg.inv(S), y - H @ x
        x += gain @ surprise
        P = (np.eye(2) - gain @ H) @ P
        total += (np.log(S) + surprise**2 / S).item()
    return total


@case(M3, N3)
def viterbi_path_score(logits):
    transition = logits - special.logsumexp(logits, axis=1, keepdims=True)
    scores, pointers = np.zeros(3), []
    for y in SERIES[:10]:
        candidates = scores[:, None] + transition
        pointers.append(candidates.argmax(axis=0))
        scores = candidates.max(axis=0) + stats.norm.logpdf(y, [-1, 0, 1])
    path = [int(np.argmax(scores))]
    for back in reversed(pointers):
        path.insert(0, int(back[path[0]]))
    return scores.max() + sum(transition[a, b] for a, b in itertools.pairwise(path))


@case(P3, Q3)
def mixture_by_em(means):
    weights, spread = np.full(3, 1 / 3), np.ones(3)
    for _ in range(4):
        joint = weights * stats.norm.pdf(SERIES[:, None], means, spread)
        share = joint / joint.sum(1)[:, np.newaxis]
        weights = share.mean(0)
        means = share.T.dot(SERIES) / share.sum(0)
        spread = np.sqrt(np.average((SERIES[:, None] - means) ** 2, 0, share))
    return np.log(joint.sum(axis=-1)).sum()


@case(P3, Q3)
def adaptive_heun(p):
    def rate(y):
        prey, predator = y
        return np.array([p[0] * prey - prey * predator, p[1] * prey * predator - predator])

    t, h, y = 0.0, 0.5, np.array([2.0, p[2]])
    while t < 2:
        h = min(h, 2 - t)
        k1 = rate(y)
        k2 = rate(y + h * k1)
        if (error := np.linalg.norm(k2 - k1, np.inf) * h / 2) > 0.01:
            h /= 2
            continue
        t, y = t + h, y + h * (k1 + k2) / 2
        h *= 1.5 if error < 0.002 else 1
    return y.prod()


@case(P3, Q3)
def conjugate_gradients(p):
    A = FEATURES.T @ FEATURES + np.diag(p)
    x, r = np.zeros(3), FEATURES.T @ TARGET
    d, size = r.copy(), r @ r
    for _ in range(3):
        step = size / (d @ A @ d)
        x += step * d
        r -= step * (A @ d)
        if np.allclose(r, 0):
            break
        d, size = r + (r @ r) / size * d, r @ r
    return x @ x


@case(shared.CLOUD, shared.OTHER_CLOUD)
def gram_schmidt(vectors):
    basis = []
    for v in vectors.T:
        w = v - sum(np.dot(v, b) * b for b in basis)
        basis.append(w / np.sqrt(w.dot(w)))
    return np.vstack(basis)[:, 0].sum()


@case(shared.CLOUD, shared.OTHER_CLOUD)
def kabsch_alignment(points):
    moving, fixed = points - points.mean(0), FEATURES[:5] - FEATURES[:5].mean(0)
    u, _, vt = np.linalg.svd(moving.T @ fixed)
    if np.linalg.det(u @ vt) < 0:
        vt[-1, :] *= -1
    return np.sqrt(np.mean(np.sum((moving @ u @ vt - fixed) ** 2, axis=1)))


@case(shared.CLOUD, shared.OTHER_CLOUD)
def nearest_neighbours(points):
    total = 0.0
    for i, a in enumerate(points):
        others = [(np.linalg.norm(a - b), j) for j, b in enumerate(points) if j != i]
        others.sort()
        total += sum(d * (j + 1) for d, j in others[:2])
    return total


@case(shared.CLOUD, shared.OTHER_CLOUD)
def polygon_area(points):
    flat = points[:, :2] - points[:, :2].mean(axis=0)
    corners = sorted(flat, key=lambda c: math.atan2(c[1], c[0]))
    return 0.5 * sum(a[0] * b[1] - b[0] * a[1] for a, b in zip(corners, corners[1:] + corners[:1]))


@dataclass
class Particle:
    position: np.ndarray
    mass: float = 1.0
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(3))


@case(shared.CLOUD, shared.OTHER_CLOUD)
def gravitating_objects(points):
    bodies = [Particle(x.copy(), mass=k + 1) for k, x in enumerate(points[:3])]
    for _ in range(20):
        for a, b in itertools.permutations(bodies, 2):
            gap = b.position - a.position
            a.velocity += 0.01 * b.mass * gap / (gap @ gap + 0.1) ** 1.5
        for body in bodies:
            body.position = body.position + 0.01 * body.velocity
    return max(bodies, key=operator.attrgetter("mass")).velocity[0]


@dataclass(frozen=True)
class Gas:
    pressure: float
    volume: float
    temperature: float


@case(P3, Q3)
def engine_cycle(p):
    gas = Gas(*p)
    for ratio in (0.5, 1.6):
        gas = replace(gas, volume=gas.volume * ratio, pressure=gas.pressure * ratio**-1.4)
    return math.prod(astuple(gas)) + asdict(gas)["pressure"]


class Moments(NamedTuple):
    n: int
    mean: float
    square: float

    def including(self, x):
        mean = self.mean + (x - self.mean) / (self.n + 1)
        return Moments(self.n + 1, mean, self.square + (x - self.mean) * (x - mean))


@case(P3, Q3)
def welford(p):
    moments = Moments(0, 0, 0)
    for x in np.tanh(FEATURES @ p):
        moments = moments.including(x)
    return moments.square / (moments.n - 1)


@case(P3, Q3)
def neuron_with_spikes(p):
    cell, spikes = SimpleNamespace(v=0.0, adaptation=0.0), []
    for step in range(200):
        cell.v += 0.05 * (2 * p[0] - cell.v - cell.adaptation)
        cell.adaptation *= 0.98
        if cell.v >= 1:
            spikes.append(step * 0.05 - (cell.v - 1))
            cell.v, cell.adaptation = 0, cell.adaptation + 0.2 * p[1]
    return np.diff(spikes).mean() if len(spikes) > 1 else 0.0


@case(P3, Q3)
def zero_inflated_counts(p):
    rate, extra = np.exp(0.3 * FEATURES @ p), special.expit(p[0])
    terms = np.log1p(-extra) + stats.poisson.logpmf(COUNTS, rate)
    terms[COUNTS == 0] = np.logaddexp(np.log(extra), terms[COUNTS == 0])
    return -terms.sum()


@case(P3, Q3)
def censored_lifetimes(p):
    lifetime = stats.weibull_min(p[0] + 1, scale=5 * p[2])
    failed = np.array([True, False, True, True, False])
    return lifetime.logpdf(shared.DAYS[failed]).sum() + lifetime.logsf(shared.DAYS[~failed]).sum()


@case(P3, Q3)
def garch_volatility(p):
    returns = np.diff(SERIES)
    variance = [returns.var(ddof=1)]
    for r in returns[:-1]:
        variance += [0.1 * p[0] + p[1] * r**2 + 0.4 * p[2] * variance[-1]]
    return -stats.t.logpdf(returns, df=5, scale=np.sqrt(variance)).sum()


@case(P3, Q3)
def asian_option(p):
    rng = np.random.default_rng(3)
    shocks = rng.standard_normal((40, 6))
    paths = p[2] * np.exp(np.cumsum(p[1] * 0.3 * np.concatenate([shocks, -shocks]), axis=1))
    return np.mean((paths.mean(axis=1) - p[0]).clip(min=0))


@case(P3, Q3)
def bootstrap_spread(p):
    rng, residuals = np.random.default_rng(5), TARGET - FEATURES @ p
    means = [rng.choice(residuals, size=len(residuals)).mean() for _ in range(15)]
    low, high = np.percentile(means, [10, 90])
    return high - low


@case(P3, Q3)
def gillespie_decay(p):
    rng, t, n = np.random.default_rng(1), 0.0, 12
    while n > 0 and t < 50:
        birth, death = 0.2 * p[1], p[0] * n
        t += rng.exponential(1 / (birth + death))
        n += 1 if rng.random() < birth / (birth + death) else -1
    return t


@case(P3, Q3)
def anharmonic_levels(p):
    x, dx = np.linspace(-3, 3, 14, retstep=True)
    hop = -0.5 / dx**2 * np.ones(13)
    H = np.diag(1 / dx**2 + p[0] * x**2 + p[1] * x**4) + np.diag(hop, 1) + np.diag(hop, k=-1)
    energies, states = sla.eigh(H)
    return energies[1] - energies[0] + states[:, 0] ** 2 @ np.cosh(p[2] * x)


@case(P3, Q3)
def ising_by_enumeration(p):
    weights = []
    for spins in itertools.product([-1, 1], repeat=4):
        s = np.array(spins)
        weights.append(np.exp(p[0] * np.sum(s * np.roll(s, 1)) + p[1] * sum(spins)))
    return -np.log(sum(weights)) * p[2]


@case(P3, Q3)
def truss_assembly(areas):
    nodes = np.array([[0, 0], [1, 0], [0.4, 0.9]])
    K = np.zeros((6, 6))
    for area, (i, j) in zip(areas, [(0, 1), (1, 2), (0, 2)]):
        d = nodes[j] - nodes[i]
        direction = np.hstack((-d, d))
        dofs = [2 * i, 2 * i + 1, 2 * j, 2 * j + 1]
        K[np.ix_(dofs, dofs)] += area * np.outer(direction, direction) / np.hypot(*d) ** 3
    free = np.setdiff1d(np.arange(6), [0, 1, 3])
    return np.linalg.solve(K[free][:, free], [0, 1, -1]).sum()


@case(P3, Q3)
def riccati_controller(p):
    A, B = np.array([[1, 0.1], [-p[0], 1]]), np.array([[0], [p[1]]])
    P = Q = np.eye(2)
    for _ in range(200):
        gain = np.linalg.solve(p[2] + B.T @ P @ B, B.T @ P @ A)
        updated = Q + A.T @ P @ (A - B @ gain)
        if np.abs(updated - P).max() < 1e-13:
            break
        P = updated
    return np.trace(P)


@case(P3, Q3)
def ray_through_lenses(p):
    def gap(d):
        return np.array([[1, d], [0, 1]])

    parts = OrderedDict(before=gap(p[0]), lens=np.array([[1, 0], [-1 / p[2], 1]]), after=gap(p[1]))
    (a, b), (c, d) = np.linalg.multi_dot(list(reversed(parts.values())))
    return b / d + np.linalg.matrix_power(parts["lens"], 3)[1, 0] * a * c


@case(P3, Q3)
def cosmic_distance(p):
    nodes, weights = np.polynomial.legendre.leggauss(8)
    z = 0.5 * p[2] * (nodes + 1)
    return np.sum(weights / np.sqrt(p[1] * (1 + z) ** 3 + 1 - p[1])) * p[2] / (2 * p[0])


@case(P3, Q3)
def detrended_spectrum_line(p):
    t = np.arange(len(SERIES)) / 10
    signal = SERIES + p[0] * np.sin(p[2] * t)
    signal = (signal - np.poly1d(np.polyfit(t, signal, 2))(t)) * np.hanning(len(t))
    return np.correlate(signal, signal, mode="full")[len(t) :].max()


@case(P3, Q3)
def recursive_bezier(p):
    def point(controls, t):
        if len(controls) == 1:
            return controls[0]
        return (1 - t) * point(controls[:-1], t) + t * point(controls[1:], t)

    return sum(point([0, *p], t) ** 2 for t in np.arange(0.1, 1, 0.2))


@case(P3, Q3)
def memoised_recurrence(p):
    @functools.cache
    def hermite(n):
        return p[0] ** n if n < 2 else p[0] * hermite(n - 1) - (n - 1) * hermite(n - 2)

    return sum(hermite(n) * p[1] ** n / math.factorial(n) for n in range(8))


@case(P3, Q3)
def series_from_a_generator(p):
    def terms(x):
        term = 1.0
        for n in itertools.count(1):
            yield term
            term *= -x / n

    head = sum(itertools.islice(terms(p[0]), 5))
    return head + sum(itertools.takewhile(lambda t: abs(t) > 1e-12, terms(p[2])))


@case(P3, Q3)
def golden_section(p):
    f = lambda x: (x - p[0]) ** 2 + p[1] * math.cos(x)  # noqa: E731
    low, high, ratio = -p[2], 3, (5**0.5 - 1) / 2
    for _ in range(8):
        c, d = high - ratio * (high - low), low + ratio * (high - low)
        low, high = (low, d) if f(c) < f(d) else (c, high)
    return f((low + high) / 2)


@case(P3, Q3)
def reaction_network(k):
    reactions = [({"A": 2}, {"B": 1}), ({"B": 1}, {"A": 2}), ({"A": 1, "B": 1}, {"C": 1})]
    amount = dict.fromkeys("ABC", 0.0) | {"A": 1.0}
    for _ in range(30):
        change = {name: 0 for name in amount}
        for constant, (used, made) in zip(k, reactions):
            rate = constant * np.prod([amount[s] ** n for s, n in used.items()])
            for name in sorted(used.keys() | made.keys()):
                change[name] += rate * (made.get(name, 0) - used.get(name, 0))
        amount.update({name: amount[name] + 0.05 * change[name] for name in amount})
    return amount["C"]


@case(P3, Q3)
def inventory_with_a_pipeline(p):
    stock, on_order, cost = 2 * p[2], [0.0, 0.0], 0
    for demand in COUNTS / 3:
        stock += on_order.pop(0) - demand
        on_order.append(max(0, 4 * p[0] - stock - sum(on_order)))
        cost += p[1] * stock if stock > 0 else -3 * stock
    return cost


@case(P3, Q3)
def isotonic_blocks(p):
    blocks = []
    for y in FEATURES @ p:
        blocks.append([y, 1])
        while len(blocks) > 1 and blocks[-2][0] > blocks[-1][0]:
            (b, m), (a, n) = blocks.pop(), blocks.pop()
            blocks.append([(a * n + b * m) / (n + m), n + m])
    return sum(n * level**2 for level, n in blocks)


@case(P3, Q3)
def sigma_clipping(p):
    data = TARGET - FEATURES @ p
    while True:
        keep = abs(data - np.median(data)) < 1.7 * data.std()
        if keep.all() or keep.sum() < 5:
            return data.mean() + np.ptp(data)
        data = data[keep]


@case(P3, Q3)
def binned_profile(p):
    y, x = np.indices(shared.IMAGE.shape)
    radius = np.hypot(x - 2.4, y - 2.7)
    model = p[0] * np.exp(-((radius / (2 * p[2])) ** (1 + p[1]))) - shared.IMAGE
    ring = np.digitize(radius.ravel(), [1, 2, 3])
    return np.sum((np.bincount(ring, weights=model.flatten()) / np.bincount(ring)) ** 2)


@case(P3, Q3)
def fixed_effects_by_unique(p):
    residuals = TARGET - FEATURES @ p
    return sum(np.std(residuals[shared.LABELS == g]) * (g + 1) for g in np.unique(shared.LABELS))


@case(P3, Q3)
def bilinear_warp(p):
    rows, columns = np.mgrid[1:4, 1:4]
    y, x = rows + 0.4 * p[0] * np.sin(columns), columns * (1 + 0.1 * p[1])
    i, j = np.floor(y).astype(int), x.astype(np.int64)
    u, v = y - i, x % 1
    top = (1 - v) * shared.IMAGE[i, j] + v * shared.IMAGE[i, j + 1]
    return np.square((1 - u) * top + u * shared.IMAGE[i + 1, j]).sum()


@case(M3, N3)
def gated_recurrent_cell(w):
    h, outputs = np.zeros(3), np.empty((0, 3))
    for x in FEATURES[:6]:
        gate, candidate = np.split(np.concatenate([w @ x, w.T @ h + x]), 2)
        h += special.expit(gate) * (np.tanh(candidate) - h)
        outputs = np.vstack([outputs, h])
    return np.corrcoef(outputs, rowvar=False)[np.triu_indices(3, k=1)].sum()


Node = namedtuple("Node", "length children state", defaults=((), None))


@case(P3, Q3)
def pruning_on_a_phylogeny(p):
    def partial(node):
        if not node.children:
            return np.eye(2)[node.state]
        rates = np.array([[-1, 1], [p[2], -p[2]]])
        return np.prod([sla.expm(rates * c.length) @ partial(c) for c in node.children], axis=0)

    tree = Node(0, [Node(p[0], state=0), Node(0.2, [Node(p[1], state=1), Node(0.3, state=0)])])
    return np.log(partial(tree).mean())


@case(P3, Q3)
def pagerank_from_sets(p):
    links = {"a": {"b", "c"}, "b": {"c"}, "c": {"a"}}
    rank = {page: share for page, share in zip(links, p / p.sum())}
    for _ in range(25):
        rank = {
            page: 0.05 + p[1] * sum(rank[q] / len(out) for q, out in links.items() if page in out)
            for page in rank
        }
    return rank[max(rank, key=rank.get)]


def counted(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        wrapper.calls += 1
        return function(*args, **kwargs)

    wrapper.calls = 0
    return wrapper


@case(P3, Q3)
def secant_with_a_call_counter(p):
    @counted
    def excess(price):
        return p[0] * np.exp(-price) - p[1] * price

    a, b = 0.0, 1.0
    while abs(excess(b)) > 1e-13:
        a, b = b, b - excess(b) * (b - a) / (excess(b) - excess(a))
    return b if excess.calls < 500 else math.nan


@case(P3, Q3)
def entropy_with_silenced_warnings(p):
    table = np.zeros((3, 3))
    np.fill_diagonal(table, p)
    table[0, 1:] = 0.2
    table /= table.sum()
    with np.errstate(divide="ignore", invalid="ignore"), contextlib.suppress(KeyError):
        terms = table * np.log2(table / table.sum(0) / table.sum(1, keepdims=True))
    return np.nansum(terms)


@case(P3, Q3)
def a_class_made_inside(p):
    class Spring:
        rest = 0.5

        def __init__(self, stiffness):
            self.stiffness = stiffness

        def __call__(self, x):
            return self.stiffness * (x - self.rest) ** 2 / 2

    return sum(Spring(k)(k * k) for k in p)


@case({"k_0": 0.4, "k_1": 0.9, "offset": 0.1})
def keys_built_from_text(p):
    total = p["offset"]
    for i in range(2):
        total = total + p[f"k_{i}"] * shared.DAYS[i]
    return total + sum(v**2 for name, v in p.items() if name.startswith("k_"))
