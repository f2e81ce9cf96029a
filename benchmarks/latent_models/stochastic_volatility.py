"""Returns whose log variance is a hidden AR(1) process. The latent Hessian is tridiagonal."""

import numpy as np
from scipy.stats import norm

RANDOM = ["h"]
BOUNDS = {"phi": (-0.999, 0.999)}


def joint(p, y):
    sd, h = np.exp(p["log_sd"]), p["h"]
    total = -norm.logpdf(h[0], 0, sd / np.sqrt(1 - p["phi"] ** 2))
    for t in range(1, len(y)):
        total -= norm.logpdf(h[t], p["phi"] * h[t - 1], sd)
    return total - np.sum(norm.logpdf(y, 0, np.exp((p["mu"] + h) / 2)))


def inputs(size, seed):
    n, rng = {"small": 1000, "large": 100_000}.get(size, size), np.random.default_rng(seed)
    h = np.zeros(n)
    for t in range(1, n):
        h[t] = 0.95 * h[t - 1] + 0.25 * rng.normal()
    y = np.exp((h - 1) / 2) * rng.normal(size=n)
    return {"mu": 0.0, "phi": 0.5, "log_sd": -1.0, "h": np.zeros(n)}, {"y": y}


TMB = """
DATA_VECTOR(y); PARAMETER(mu); PARAMETER(phi); PARAMETER(log_sd); PARAMETER_VECTOR(h);
Type sd = exp(log_sd), total = -dnorm(h(0), Type(0), sd / sqrt(1 - phi * phi), true);
for (int t = 1; t < y.size(); t++) total -= dnorm(h(t), phi * h(t - 1), sd, true);
for (int t = 0; t < y.size(); t++) total -= dnorm(y(t), Type(0), exp((mu + h(t)) / 2), true);
return total;
"""
