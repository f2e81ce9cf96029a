"""Topology optimisation of a conducting plate: assemble a sparse matrix, then `spsolve`."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

TOLERANCE = 1e-7
ELEMENT = np.array([[4, -1, -2, -1], [-1, 4, -1, -2], [-2, -1, 4, -1], [-1, -2, -1, 4]]) / 6


def loss(density, nodes, free, heat):
    conductivity = 1e-3 + density.ravel() ** 3
    rows, columns = np.repeat(nodes, 4, axis=1).ravel(), np.tile(nodes, 4).ravel()
    values = (conductivity[:, None] * ELEMENT.ravel()).ravel()
    stiffness = sp.coo_matrix((values, (rows, columns)), shape=(len(heat), len(heat))).tocsc()
    temperature = np.zeros(len(heat))
    temperature[free] = spsolve(stiffness[free, :][:, free], heat[free])
    return np.sum(temperature**2) / len(heat)


def inputs(size, seed):
    n = {"small": 16, "large": 250}[size]
    grid = np.arange((n + 1) ** 2).reshape(n + 1, n + 1)
    nodes = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], -1).reshape(
        -1, 4
    )
    free = np.setdiff1d(grid, grid[0, 2 * n // 5 : 3 * n // 5 + 1])
    density = np.random.default_rng(seed).uniform(0.2, 0.9, (n, n))
    return density, (nodes, free, np.full(grid.size, 1 / grid.size))


def by_hand(density, nodes, free, heat):
    """An expert's adjoint, with one factorisation. JAX has no faster sparse solve on a CPU."""
    from scipy.sparse.linalg import splu

    rows, columns = np.repeat(nodes, 4, axis=1).ravel(), np.tile(nodes, 4).ravel()
    values = ((1e-3 + density.ravel() ** 3)[:, None] * ELEMENT.ravel()).ravel()
    stiffness = sp.csc_matrix((values, (rows, columns)), shape=(len(heat), len(heat)))[free, :][
        :, free
    ]
    factor = splu(
        stiffness, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    )
    temperature, adjoint = np.zeros((2, len(heat)))
    temperature[free] = factor.solve(heat[free])
    adjoint[free] = factor.solve(2 * temperature[free] / len(heat))
    slope = -np.sum(adjoint[nodes] @ ELEMENT * temperature[nodes], axis=1)
    return np.sum(temperature**2) / len(heat), 3 * density**2 * slope.reshape(density.shape)
