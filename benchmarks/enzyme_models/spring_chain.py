"""Stiffnesses along a chain of masses with cubic springs, by RK4, as in lattice dynamics."""

import numpy as np


def acceleration(x, stiffness):
    stretch = x[1:] - x[:-1]
    tension = stiffness * stretch + 0.3 * stretch**3
    a = np.zeros_like(x)
    a[1:-1] = tension[1:] - tension[:-1]
    return a


def simulate(stiffness, x, h, steps):
    v = np.zeros_like(x)
    for _ in range(steps):
        a1 = acceleration(x, stiffness)
        v2 = v + 0.5 * h * a1
        a2 = acceleration(x + 0.5 * h * v, stiffness)
        v3 = v + 0.5 * h * a2
        a3 = acceleration(x + 0.5 * h * v2, stiffness)
        v4 = v + h * a3
        a4 = acceleration(x + h * v3, stiffness)
        x = x + h / 6 * (v + 2 * v2 + 2 * v3 + v4)
        v = v + h / 6 * (a1 + 2 * a2 + 2 * a3 + a4)
    return x


def loss(stiffness, start, seen, h, steps):
    return np.sum((simulate(stiffness, start, h, steps) - seen) ** 2)


def inputs(size, seed):
    n, steps = {"small": (34, 40), "large": (5000, 200)}[size]
    rng = np.random.default_rng(seed)
    start = np.sin(np.linspace(0, n // 8 * np.pi, n))
    seen = simulate(rng.uniform(0.8, 1.2, n - 1), start, 0.1, steps)
    return rng.uniform(0.9, 1.1, n - 1), (start, seen, 0.1, steps)
