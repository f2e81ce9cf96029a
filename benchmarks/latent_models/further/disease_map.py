"""Overdispersed counts by region, with a conditional autoregression held in a sparse matrix."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial import Delaunay
from scipy.stats import nbinom

RANDOM = ["risk"]
BOUNDS = {}


def joint(p, laplacian, left, right, X, y):
    u, n = p["risk"], len(y)
    precision = np.exp(-2 * p["log_sd"])
    total = 0.5 * precision * (u @ (laplacian @ u) + 0.05 * u @ u) + n * p["log_sd"]
    mean, size = np.exp(X @ p["beta"] + u), np.exp(p["log_size"])
    return total - nbinom.logpmf(y, size, size / (size + mean)).sum()


def inputs(size, seed):
    n, rng = {"small": 600, "large": 15_000}[size], np.random.default_rng(seed)
    places = np.random.default_rng(0).random((n, 2))
    starts, neighbours = Delaunay(places).vertex_neighbor_vertices
    adjacent = sp.csr_array((np.ones(len(neighbours)), neighbours, starts))
    laplacian = sp.csr_array(sp.csgraph.laplacian(adjacent))
    left, right = sp.triu(adjacent).tocoo().coords
    pushes = np.zeros(n)
    np.add.at(pushes, left, noise := rng.normal(size=len(left)))
    np.add.at(pushes, right, -noise)
    precision = sp.csc_array(laplacian + 0.05 * sp.eye_array(n))
    risk = sp.linalg.spsolve(precision, pushes + np.sqrt(0.05) * rng.normal(size=n))
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    y = rng.negative_binomial(5, 5 / (5 + np.exp(X @ [2.5, 0.3, -0.2] + risk))).astype(float)
    start = {"beta": np.array([2.0, 0, 0]), "log_sd": -0.5, "log_size": 1.0, "risk": np.zeros(n)}
    return start, {"laplacian": laplacian, "left": left, "right": right, "X": X, "y": y}


TMB = """
DATA_IVECTOR(left); DATA_IVECTOR(right); DATA_MATRIX(X); DATA_VECTOR(y);
PARAMETER_VECTOR(beta); PARAMETER(log_sd); PARAMETER(log_size); PARAMETER_VECTOR(risk);
Type form = Type(0.05) * (risk * risk).sum(), size = exp(log_size);
for (int k = 0; k < left.size(); k++) {
  Type gap = risk(left(k)) - risk(right(k));
  form += gap * gap;
}
Type total = 0.5 * exp(-2 * log_sd) * form + y.size() * log_sd;
vector<Type> eta = X * beta;
for (int i = 0; i < y.size(); i++)
  total -= dnbinom(y(i), size, size / (size + exp(eta(i) + risk(i))), true);
return total;
"""
