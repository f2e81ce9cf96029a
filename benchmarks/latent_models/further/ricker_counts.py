"""Counts of a population under density dependence, in whole-array expressions. Tridiagonal."""

import numpy as np
from scipy.stats import norm, poisson

RANDOM = ["x"]
BOUNDS = {}


def joint(p, y):
    x = p["x"]
    growth = p["rate"] * (1 - np.exp(x[:-1] - p["log_capacity"]))
    process = norm.logpdf(np.diff(x), growth, np.exp(p["log_sd"])).sum()
    return -process - poisson.logpmf(y, np.exp(x)).sum()


def inputs(size, seed):
    n, rng = {"small": 400, "large": 50_000}[size], np.random.default_rng(seed)
    x = np.full(n, 2.0)
    for t in range(1, n):
        x[t] = x[t - 1] + 0.4 * (1 - np.exp(x[t - 1]) / 30) + 0.2 * rng.normal()
    y = rng.poisson(np.exp(x)).astype(float)
    return {"rate": 0.2, "log_capacity": 3.0, "log_sd": -1.0, "x": np.log(y + 1)}, {"y": y}


TMB = """
DATA_VECTOR(y); PARAMETER(rate); PARAMETER(log_capacity); PARAMETER(log_sd); PARAMETER_VECTOR(x);
Type total = 0, sd = exp(log_sd);
for (int t = 1; t < y.size(); t++)
  total -= dnorm(x(t), x(t - 1) + rate * (1 - exp(x(t - 1) - log_capacity)), sd, true);
for (int t = 0; t < y.size(); t++) total -= dpois(y(t), exp(x(t)), true);
return total;
"""
