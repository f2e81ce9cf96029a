"""A linear model of classes within schools, with a sparse design matrix and 12 coefficients."""

import numpy as np
import scipy.sparse as sp
from scipy.stats import norm

RANDOM = ["u"]
BOUNDS = {"sd": (1e-3, 100), "sigma": (1e-3, 100)}


def joint(p, X, Z, level, school, room, y):
    residuals = y - X @ p["beta"] - Z @ p["u"]
    prior = norm.logpdf(p["u"], scale=p["sd"][level]).sum()
    return -prior - norm.logpdf(residuals, scale=p["sigma"]).sum()


def inputs(size, seed):
    schools, rng = {"small": 30, "large": 1500}[size], np.random.default_rng(seed)
    n, level = 80 * schools, np.repeat([0, 1], [schools, 6 * schools])
    school, room = np.divmod(rng.integers(6 * schools, size=n), 6)
    room = schools + 6 * school + room
    cells = np.tile(np.arange(n), 2), np.append(school, room)
    Z = sp.csr_array((np.ones(2 * n), cells), (n, len(level)))
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 11))])
    y = X @ np.linspace(3, -1, 12) + Z @ rng.normal(0, np.array([0.8, 0.5])[level])
    start = {"beta": np.zeros(12), "sd": np.ones(2), "sigma": 1.0, "u": np.zeros(len(level))}
    data = {"X": X, "Z": Z, "level": level, "school": school, "room": room}
    return start, data | {"y": y + rng.normal(0, 1.5, n)}


TMB = """
DATA_MATRIX(X); DATA_IVECTOR(level); DATA_IVECTOR(school); DATA_IVECTOR(room); DATA_VECTOR(y);
PARAMETER_VECTOR(beta); PARAMETER_VECTOR(sd); PARAMETER(sigma); PARAMETER_VECTOR(u);
vector<Type> mean = X * beta;
Type total = 0;
for (int k = 0; k < u.size(); k++) total -= dnorm(u(k), Type(0), sd(level(k)), true);
for (int i = 0; i < y.size(); i++)
  total -= dnorm(y(i), mean(i) + u(school(i)) + u(room(i)), sigma, true);
return total;
"""
