"""A correlated random walk in the plane, seen with heavy-tailed errors and gaps. Banded."""

import numpy as np
from scipy.stats import norm
from scipy.stats import t as student

RANDOM = ["path"]
BOUNDS = {"persistence": (0, 1)}


def joint(p, seen):
    path, total = p["path"], 0.0
    for i in range(len(path)):
        if i < 2:
            total -= norm.logpdf(path[i], 0, 10).sum()
        else:
            expected = path[i - 1] + p["persistence"] * (path[i - 1] - path[i - 2])
            total -= norm.logpdf(path[i], expected, np.exp(p["log_step"])).sum()
        if not np.isnan(seen[i, 0]):
            total -= student.logpdf(seen[i], 8, path[i], np.exp(p["log_error"])).sum()
    return total


def inputs(size, seed):
    n, rng = {"small": 500, "large": 30_000}[size], np.random.default_rng(seed)
    path = np.zeros((n, 2))
    for i in range(2, n):
        path[i] = path[i - 1] + 0.7 * (path[i - 1] - path[i - 2]) + rng.normal(0, [0.3, 0.2])
    seen = path + 0.2 * rng.standard_t(8, (n, 2))
    seen[2:][rng.random(n - 2) < 0.15] = np.nan
    known = np.flatnonzero(~np.isnan(seen[:, 0]))
    guess = np.column_stack([np.interp(np.arange(n), known, column) for column in seen[known].T])
    start = {"persistence": 0.5, "log_step": np.full(2, -1.0), "log_error": -1.0, "path": guess}
    return start, {"seen": seen}


TMB = """
DATA_MATRIX(seen); PARAMETER(persistence); PARAMETER_VECTOR(log_step); PARAMETER(log_error);
PARAMETER_MATRIX(path);
Type total = 0, error = exp(log_error);
Type constant = lgamma(4.5) - lgamma(4.0) - 0.5 * log(8 * M_PI);
vector<Type> step = exp(log_step);
for (int i = 0; i < path.rows(); i++) for (int k = 0; k < 2; k++) {
  if (i < 2) total -= dnorm(path(i, k), Type(0), Type(10), true);
  else total -= dnorm(path(i, k),
    path(i - 1, k) + persistence * (path(i - 1, k) - path(i - 2, k)), step(k), true);
  if (!std::isnan(asDouble(seen(i, 0)))) {
    Type z = (seen(i, k) - path(i, k)) / error;
    total -= constant - 4.5 * log(1 + z * z / 8) - log_error;
  }
}
return total;
"""
