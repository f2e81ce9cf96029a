"""Edge weights of a graph, learnt through conjugate gradients on its Laplacian."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import cg

TOLERANCE = 1e-7


def system(log_weights, ends, size):
    half = sp.coo_matrix((np.exp(log_weights), (ends[0], ends[1])), shape=(size, size))
    graph = half + half.T
    return sp.diags(0.1 + np.asarray(graph.sum(axis=1)).ravel()) - graph


def loss(log_weights, ends, labels):
    smooth, _ = cg(system(log_weights, ends, len(labels)), labels, rtol=1e-10)
    return np.sum(smooth**2)


def inputs(size, seed):
    n, rng = {"small": 300, "large": 50_000}[size], np.random.default_rng(seed)
    return rng.normal(0, 0.3, 3 * n), (rng.integers(n, size=(2, 3 * n)), rng.normal(size=n))


def by_hand(log_weights, ends, labels):
    matrix = system(log_weights, ends, len(labels))
    smooth, _ = cg(matrix, labels, rtol=1e-10)
    adjoint, _ = cg(matrix, 2 * smooth, rtol=1e-10)
    slope = -(adjoint[ends[0]] - adjoint[ends[1]]) * (smooth[ends[0]] - smooth[ends[1]])
    return np.sum(smooth**2), np.exp(log_weights) * slope
