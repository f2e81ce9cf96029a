"""What Jacobians, sparse Hessians and the gradient of a long `while` loop cost.

python -m benchmarks.derivatives [memory] [jacobian] [sparse]
"""

import math
import resource
import sys
import time

import numpy as np

import withgrad as wg

TIMES = np.linspace(0, 10, 50_000)
PARAMETERS = np.array([2.0, 0.3, 0.5, 3.0, 0.1])


def seconds(f, *args, budget=0.5):
    """The best time of one call."""
    f(*args)
    best, end = math.inf, time.perf_counter() + budget
    while best == math.inf or time.perf_counter() < end:
        start = time.perf_counter()
        f(*args)
        best = min(best, time.perf_counter() - start)
    return best


def report(name, cost, unit, unit_name):
    print(f"{name:<34}{1e3 * cost:9.2f} ms {cost / unit:7.1f} {unit_name}")


def curve(p, t):
    return p[0] * np.exp(-p[1] * t) + p[2] * np.sin(p[3] * t + p[4])


def curve_by_point(p, t):
    out = np.empty(len(t))
    for i in range(len(t)):
        out[i] = p[0] * math.exp(-p[1] * t[i]) + p[2] * math.sin(p[3] * t[i] + p[4])
    return out


def oscillator(p, t):
    out, x, v = np.empty(len(t)), p[0], 0.0
    for i in range(len(t)):
        v += 0.001 * (p[2] * math.cos(p[3] * t[i]) - p[1] * v - math.sin(x) + p[4])
        x += 0.001 * v
        out[i] = x
    return out


def jacobian():
    """50,000 outputs in 5 inputs."""
    for f in curve, curve_by_point, oscillator:
        for mode, run in ("compiled", wg.jit), ("eager", lambda f: f):
            cost, unit = (seconds(run(g), PARAMETERS, TIMES) for g in (wg.jacobian(f), f))
            report(f"Jacobian, {f.__name__}, {mode}", cost, unit, "evaluations")


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def chain_by_link(x):
    energy = 0.0
    for i in range(len(x) - 1):
        energy += math.log(1 + (x[i + 1] - x[i]) ** 2) + math.cos(x[i])
    return energy


def arrowhead(x):
    return np.sum(np.exp(x[0]) * np.diff(x[1:]) ** 2) + np.sum(x**4)


def sparse():
    """Hessians in 200,000 variables: tridiagonal, and that with one dense row and column."""
    x = np.random.default_rng(0).normal(size=200_000)
    for f in rosenbrock, chain_by_link, arrowhead:
        hessian, start = wg.sparse_hessian(f), time.perf_counter()
        hessian(x)
        first = time.perf_counter() - start
        unit = f"gradients, after {first:.1f} s for the first"
        report(f"Hessian, {f.__name__}", seconds(hessian, x), seconds(wg.jit(wg.grad(f)), x), unit)


def front_by_while(rate, cells=20_000, end=10.0, dt=1e-3):
    u, t = np.exp(-(np.linspace(-5, 5, cells) ** 2)), 0.0
    while t < end:
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) + dt * rate * u[1:-1] * (1 - u[1:-1])
        t += dt
    return np.sum(u**2)


def memory():
    """10,000 steps over 20,000 cells. It runs first, since the peak is the whole process's."""
    cost = seconds(wg.jit(wg.grad(front_by_while)), 0.7, budget=0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (sys.platform == "darwin" or 1024)
    print(f"{'Gradient of a while loop':<34}{1e3 * cost:9.2f} ms {peak / 1e6:7.0f} MB at the peak")


if __name__ == "__main__":
    for part in memory, jacobian, sparse:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
