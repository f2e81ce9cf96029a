"""A steady plume in a wind that varies from cell to cell. The matrix is not symmetric."""

import functools

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu, spsolve

TOLERANCE = 1e-8


def operators(n):
    second = sp.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(n, n))
    upwind = sp.diags([-1.0, 1.0], [-1, 0], shape=(n, n))
    return sp.kronsum(second, second), sp.kron(sp.identity(n), upwind, "csr")


def loss(wind, source):
    diffusion, advection = operators(len(wind))
    plume = spsolve((diffusion + sp.diags(wind.ravel()) @ advection).tocsc(), source)
    return np.sum(plume**2)


def inputs(size, seed):
    n, rng = {"small": 20, "large": 200}[size], np.random.default_rng(seed)
    return rng.uniform(0.5, 3, (n, n)), (rng.uniform(size=n * n),)


kept_operators = functools.cache(operators)


def by_hand(wind, source):
    diffusion, advection = kept_operators(len(wind))
    factor = splu((diffusion + sp.diags(wind.ravel()) @ advection).tocsc(), "MMD_AT_PLUS_A")
    plume = factor.solve(source)
    slope = -factor.solve(2 * plume, "T") * (advection @ plume)
    return np.sum(plume**2), slope.reshape(wind.shape)
