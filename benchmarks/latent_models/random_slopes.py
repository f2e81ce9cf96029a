"""Counts per patient over time, with a correlated random intercept and slope. Block diagonal."""

import numpy as np
from scipy.stats import multivariate_normal, poisson

RANDOM = ["b"]
BOUNDS = {"rho": (-0.99, 0.99)}


def joint(p, patient, time, treated, y):
    sd = np.exp(p["log_sd"])
    cov = np.outer(sd, sd) * np.array([[1, p["rho"]], [p["rho"], 1]])
    total = -multivariate_normal.logpdf(p["b"], np.zeros(2), cov).sum()
    for i in range(len(y)):
        b = p["b"][patient[i]]
        eta = p["beta"][0] + b[0] + (p["beta"][1] + b[1]) * time[i] + p["beta"][2] * treated[i]
        total -= poisson.logpmf(y[i], np.exp(eta))
    return total


def inputs(size, seed):
    patients, rng = {"small": 100, "large": 20_000}[size], np.random.default_rng(seed)
    patient, time = np.repeat(np.arange(patients), 8), np.tile(np.linspace(-1, 1, 8), patients)
    treated = (patient % 2).astype(float)
    b = rng.multivariate_normal([0, 0], [[0.36, 0.07], [0.07, 0.09]], patients)[patient]
    y = rng.poisson(np.exp(1 + b[:, 0] + (b[:, 1] - 0.3) * time - 0.4 * treated)).astype(float)
    start = {"beta": np.zeros(3), "log_sd": np.zeros(2), "rho": 0.0, "b": np.zeros((patients, 2))}
    return start, {"patient": patient, "time": time, "treated": treated, "y": y}


TMB = """
DATA_IVECTOR(patient); DATA_VECTOR(time); DATA_VECTOR(treated); DATA_VECTOR(y);
PARAMETER_VECTOR(beta); PARAMETER_VECTOR(log_sd); PARAMETER(rho); PARAMETER_MATRIX(b);
Type s0 = exp(log_sd(0)), s1 = exp(log_sd(1)), total = 0;
for (int k = 0; k < b.rows(); k++)
  total -= dnorm(b(k, 0), Type(0), s0, true)
    + dnorm(b(k, 1), rho * s1 / s0 * b(k, 0), s1 * sqrt(1 - rho * rho), true);
for (int i = 0; i < y.size(); i++) {
  int k = patient(i);
  total -= dpois(y(i), exp(beta(0) + b(k, 0) + (beta(1) + b(k, 1)) * time(i)
    + beta(2) * treated(i)), true);
}
return total;
"""
