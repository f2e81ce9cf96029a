"""Forward Euler steps of a diffusion, whose time is nearly all in products with one matrix."""

import numpy as np
import scipy.sparse as sp

TOLERANCE = 1e-9
STEPS, STEP = 100, 0.1


def loss(rate, laplacian, u):
    for _ in range(STEPS):
        u = u + STEP * rate * (laplacian @ u)
    return np.sum(u**2)


def inputs(size, seed):
    n, rng = {"small": 20, "large": 150}[size], np.random.default_rng(seed)
    second = sp.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n))
    return rng.uniform(0.5, 1, n * n), (sp.kronsum(second, second, "csr"), rng.normal(size=n * n))


def by_hand(rate, laplacian, u):
    flows, transpose = [], laplacian.T.tocsr()
    for _ in range(STEPS):
        flows.append(laplacian @ u)
        u = u + STEP * rate * flows[-1]
    adjoint, slope = 2 * u, 0
    for flow in reversed(flows):
        slope = slope + STEP * adjoint * flow
        adjoint = adjoint + transpose @ (STEP * rate * adjoint)
    return np.sum(u**2), slope
