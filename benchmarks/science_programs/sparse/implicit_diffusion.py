"""Backward Euler steps of a diffusion with a coefficient for each edge, and one factorisation."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

TOLERANCE = 1e-8
STEPS, STEP = 50, 0.5


def system(log_conductance, edges):
    stiffness = edges.T @ sp.diags_array(np.exp(log_conductance)) @ edges
    return (sp.eye_array(edges.shape[1]) + STEP * stiffness).tocsc()


def loss(log_conductance, edges, start):
    factor, u = splu(system(log_conductance, edges)), start
    for _ in range(STEPS):
        u = factor.solve(u)
    return np.sum(u**2)


def inputs(size, seed):
    n, rng = {"small": 20, "large": 150}[size], np.random.default_rng(seed)
    step = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n))
    edges = sp.vstack([sp.kron(step, sp.eye_array(n)), sp.kron(sp.eye_array(n), step)], "csr")
    return rng.normal(0, 0.3, edges.shape[0]), (edges, rng.normal(size=n * n))


def by_hand(log_conductance, edges, start):
    options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
    factor, states = splu(system(log_conductance, edges), diag_pivot_thresh=0, **options), [start]
    for _ in range(STEPS):
        states.append(factor.solve(states[-1]))
    adjoint, slope = 2 * states[-1], 0
    for u in states[:0:-1]:
        adjoint = factor.solve(adjoint)
        slope = slope - (edges @ adjoint) * (edges @ u)
    return np.sum(states[-1] ** 2), STEP * np.exp(log_conductance) * slope
