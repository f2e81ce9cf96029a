"""Drug concentrations after an oral dose, with three random effects a subject. Not convex."""

import numpy as np
from scipy.stats import norm

RANDOM = ["eta"]
BOUNDS = {}


def concentration(logs, t):
    absorption, clearance, volume = np.exp(logs)
    rate = clearance / volume
    return (
        300
        * absorption
        / (volume * (absorption - rate))
        * (np.exp(-rate * t) - np.exp(-absorption * t))
    )


def joint(p, t, y):
    total = 0.0
    for i in range(len(y)):
        total -= norm.logpdf(p["eta"][i], 0, np.exp(p["log_omega"])).sum()
        predicted = concentration(p["typical"] + p["eta"][i], t)
        total -= norm.logpdf(y[i], predicted, np.exp(p["log_sigma"])).sum()
    return total


def inputs(size, seed):
    subjects, rng = {"small": 40, "large": 4000}[size], np.random.default_rng(seed)
    t = np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])
    logs = np.log([1.5, 2.8, 32]) + rng.normal(size=(subjects, 3)) * [0.5, 0.25, 0.15]
    y = np.array([concentration(row, t) for row in logs]) + rng.normal(0, 0.5, (subjects, 10))
    start = {"typical": np.log([1.0, 2.0, 40.0]), "log_omega": np.full(3, -1.0), "log_sigma": 0.0}
    return start | {"eta": np.zeros((subjects, 3))}, {"t": t, "y": y}


TMB = """
DATA_VECTOR(t); DATA_MATRIX(y);
PARAMETER_VECTOR(typical); PARAMETER_VECTOR(log_omega); PARAMETER(log_sigma); PARAMETER_MATRIX(eta);
Type total = 0, sigma = exp(log_sigma);
vector<Type> omega = exp(log_omega);
for (int i = 0; i < y.rows(); i++) {
  for (int k = 0; k < 3; k++) total -= dnorm(eta(i, k), Type(0), omega(k), true);
  Type ka = exp(typical(0) + eta(i, 0)), volume = exp(typical(2) + eta(i, 2));
  Type rate = exp(typical(1) + eta(i, 1)) / volume, scale = 300 * ka / (volume * (ka - rate));
  for (int j = 0; j < t.size(); j++)
    total -= dnorm(y(i, j), scale * (exp(-rate * t(j)) - exp(-ka * t(j))), sigma, true);
}
return total;
"""
